//! What the stdio proxy tracks in order to survive the hub's exit: the pending requests, which then
//! fail, and the requests that set up the client's state, which are replayed to the next hub.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::digest::Digest;
use crate::protocol::{
    Capabilities, Frame, Json, MAX_BATCH_LENGTH, Notification, Object, Request, Response, RpcError, meta,
};
use crate::proxy::tool_result::build_error_result;

/// The id of replayed requests, whose responses are not forwarded.
const REPLAY_ID: &[u8] = b"\"mcphub-replay\"";
/// The id of the `tools/list` that detects whether the tools changed between two hubs.
const RELIST_ID: &[u8] = b"\"mcphub-relist\"";
const MAX_CALLED_TOOLS: usize = 1024;
const MAX_TOOL_NAME_BYTES: usize = 128;

/// One line, with the valid frames in it. The hub responds to any invalid ones.
pub struct ParsedMessage {
    pub bytes: Bytes,
    frames: Vec<Frame>,
    is_batch: bool,
}

impl ParsedMessage {
    pub fn parse_message(bytes: Bytes) -> Self {
        let Some(items) = Frame::split_batch(&bytes) else {
            return Self {
                frames: Vec::from_iter(Frame::parse_frame(bytes.clone())),
                bytes,
                is_batch: false,
            };
        };
        // The hub rejects a longer batch as a whole.
        let frames =
            items.take(MAX_BATCH_LENGTH).filter_map(|item| Frame::parse_frame(item.as_bytes().clone()).ok());
        Self { frames: frames.collect(), bytes, is_batch: true }
    }

    pub fn iter_requests(&self) -> impl Iterator<Item = &Request> {
        self.frames.iter().filter_map(Frame::as_request)
    }

    /// An error response for each request.
    pub fn build_error_responses(&self, reason: &str) -> impl Iterator<Item = Bytes> {
        self.iter_requests()
            .map(move |request| PendingRequest::new(request).build_error_response(&request.id, reason))
    }
}

/// Everything that it retains is copied, since a slice would keep a whole message in memory.
#[derive(Default)]
pub struct ReplayState {
    pub is_connected: bool,
    /// By id. A client may use one id for several requests at once.
    pending_requests: HashMap<Json, Vec<PendingRequest>>,
    /// If the last batch is rejected as a whole, one error with a null id completes all of these.
    last_batch_ids: Vec<Json>,
    replay_requests: HashMap<ReplayKey, ReplayRequest>,
    last_sequence_number: u64,
    /// The number of replayed `subscriptions/listen` requests whose second acknowledgement is yet to be dropped.
    duplicate_acknowledgement_count: usize,
    /// The hash of the last `tools/list` result that a client of the legacy protocol received.
    tool_list_digest: Option<Digest>,
    /// The next hub tells the client that the servers of these tools lost their state.
    called_tools: HashSet<String>,
}

/// The state that a request sets. A later request with the same key replaces the earlier one.
#[derive(PartialEq, Eq, Hash)]
enum ReplayKey {
    Handshake,
    LogLevel,
    ResourceSubscription { uri: String },
    Listen { request_id: Json },
}

struct ReplayRequest {
    sequence_number: u64,
    encoded: Bytes,
}

impl ReplayState {
    pub fn has_pending_requests(&self) -> bool {
        !self.pending_requests.is_empty()
    }

    pub fn list_called_tools(&self) -> Vec<String> {
        self.called_tools.iter().cloned().collect()
    }

    pub fn record_client_message(&mut self, message: &ParsedMessage) {
        if message.is_batch {
            self.last_batch_ids = message.iter_requests().map(|request| request.id.to_detached()).collect();
        }
        for frame in &message.frames {
            match frame {
                Frame::Request(request) => self.record_request(request),
                Frame::Notification(Notification { method, params })
                    if method == "notifications/cancelled" =>
                {
                    let request_id = params.get_member("requestId").unwrap_or(Json::NULL);
                    self.complete_request(&request_id);
                    self.replay_requests.remove(&ReplayKey::Listen { request_id });
                }
                _ => {}
            }
        }
    }

    /// For a recorded `message` that could not be written to the hub.
    pub fn remove_unsent_requests(&mut self, message: &ParsedMessage) {
        for request in message.iter_requests() {
            self.complete_request(&request.id);
        }
    }

    /// Returns what to send to the client. That is `message` itself, unless a replayed request caused it.
    pub fn handle_hub_message(&mut self, message: ParsedMessage) -> Option<Bytes> {
        for frame in &message.frames {
            match frame {
                Frame::Response(response) if response.id.as_bytes() == REPLAY_ID => return None,
                Frame::Response(response) if response.id.as_bytes() == RELIST_ID => {
                    let has_changed = hash_result(response) != self.tool_list_digest;
                    let notification =
                        Notification::new("notifications/tools/list_changed", Object::default());
                    return has_changed.then(|| notification.to_bytes());
                }
                Frame::Response(response) if response.id.is_null() && !message.is_batch => {
                    for id in std::mem::take(&mut self.last_batch_ids) {
                        self.complete_request(&id);
                    }
                }
                Frame::Response(response) => self.record_response(response),
                Frame::Notification(Notification { method, .. })
                    if method == meta::SUBSCRIPTION_ACKNOWLEDGED
                        && self.duplicate_acknowledgement_count > 0 =>
                {
                    self.duplicate_acknowledgement_count -= 1;
                    return None;
                }
                _ => {}
            }
        }
        Some(message.bytes)
    }

    /// Removes every pending request, and returns an error response for each.
    pub fn handle_disconnect(&mut self) -> Vec<Bytes> {
        const REASON: &str = "the mcphub hub stopped during this request, so its outcome is unknown; the next request starts a new one";
        self.is_connected = false;
        let mut responses = Vec::new();
        for (id, requests) in self.pending_requests.drain() {
            responses.extend(requests.iter().map(|request| request.build_error_response(&id, REASON)));
        }
        responses
    }

    /// Returns the requests to send to a new hub, in their original order.
    pub fn start_replay(&mut self) -> Vec<Bytes> {
        self.duplicate_acknowledgement_count =
            self.replay_requests.keys().filter(|key| matches!(key, ReplayKey::Listen { .. })).count();
        let mut requests = Vec::from_iter(self.replay_requests.values());
        requests.sort_unstable_by_key(|request| request.sequence_number);
        let mut messages = Vec::from_iter(requests.iter().map(|request| request.encoded.clone()));
        if self.tool_list_digest.is_some() {
            messages.push(Request::encode_parts(RELIST_ID, "tools/list", &Object::default()));
        }
        messages
    }

    fn record_request(&mut self, request: &Request) {
        let Request { id, method, params } = request;
        let get_subscription_key =
            || ReplayKey::ResourceSubscription { uri: params.get_str("uri").unwrap_or_default().into() };
        match method.as_str() {
            "initialize" => {
                let capabilities = Capabilities::new(&params.get_object("capabilities").unwrap_or_default());
                let params = params.with_member("capabilities", capabilities.as_json());
                self.save_for_replay(ReplayKey::Handshake, method, &params);
            }
            "logging/setLevel" => self.save_for_replay(ReplayKey::LogLevel, method, params),
            "resources/subscribe" => self.save_for_replay(get_subscription_key(), method, params),
            "resources/unsubscribe" => drop(self.replay_requests.remove(&get_subscription_key())),
            "tools/call" => self.record_called_tool(params),
            // A subscription continues in the next hub, so it is not failed as a pending request.
            "subscriptions/listen" => {
                return self.save_for_replay(
                    ReplayKey::Listen { request_id: id.to_detached() },
                    method,
                    params,
                );
            }
            _ => {}
        }
        self.pending_requests.entry(id.to_detached()).or_default().push(PendingRequest::new(request));
    }

    fn record_called_tool(&mut self, params: &Object) {
        let Some(name) = params.get_str("name") else { return };
        // The meta-tool `call_tool`, which may have a prefix, names its target in the argument `tool`.
        let meta_arguments = if name.ends_with("call_tool") { params.get_object("arguments") } else { None };
        let name = meta_arguments.as_ref().and_then(|arguments| arguments.get_str("tool")).unwrap_or(name);
        if name.len() < MAX_TOOL_NAME_BYTES && self.called_tools.len() < MAX_CALLED_TOOLS {
            self.called_tools.insert(name.into_owned());
        }
    }

    fn record_response(&mut self, response: &Response) {
        match self.complete_request(&response.id) {
            Some(request) if request.method == "tools/list" && !request.is_modern => {
                self.tool_list_digest = hash_result(response);
            }
            Some(_) => {}
            None => drop(self.replay_requests.remove(&ReplayKey::Listen { request_id: response.id.clone() })),
        }
    }

    fn complete_request(&mut self, id: &Json) -> Option<PendingRequest> {
        let requests = self.pending_requests.get_mut(id)?;
        let request = requests.pop();
        if requests.is_empty() {
            self.pending_requests.remove(id);
        }
        request
    }

    fn save_for_replay(&mut self, key: ReplayKey, method: &str, params: &Object) {
        // The notifications of a subscription carry its request id, so that must stay the same.
        let id = if let ReplayKey::Listen { request_id } = &key { request_id.as_bytes() } else { REPLAY_ID };
        let encoded = Request::encode_parts(id, method, params);
        self.last_sequence_number += 1;
        self.replay_requests
            .insert(key, ReplayRequest { sequence_number: self.last_sequence_number, encoded });
    }
}

/// Returns `None` for an error response.
fn hash_result(response: &Response) -> Option<Digest> {
    response.outcome.as_ref().ok().map(|result| Digest::from_bytes(result.as_json().as_bytes()))
}

/// A request that has had no response.
struct PendingRequest {
    method: String,
    /// Whether it uses protocol version 2026-07-28.
    is_modern: bool,
}

impl PendingRequest {
    fn new(request: &Request) -> Self {
        let request_meta = request.params.get_object("_meta");
        let is_modern =
            request_meta.is_some_and(|request_meta| request_meta.contains_key(meta::PROTOCOL_VERSION));
        Self { method: request.method.clone(), is_modern }
    }

    /// Some clients repeat a tool call after a JSON-RPC error, so a tool call fails as a result.
    fn build_error_response(&self, id: &Json, reason: &str) -> Bytes {
        let outcome = match self.method.as_str() {
            "tools/call" if self.is_modern => {
                Ok(build_error_result(reason).with_member("resultType", &Json::from_value("complete")))
            }
            "tools/call" => Ok(build_error_result(reason)),
            _ => Err(RpcError::new_internal(reason.to_owned())),
        };
        Response { id: id.clone(), outcome }.to_bytes()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build_request(id: u64, method: &str, params: Value) -> ParsedMessage {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        ParsedMessage::parse_message(request.to_string().into())
    }

    fn decode_messages(messages: Vec<Bytes>) -> Vec<Value> {
        messages.iter().map(|message| serde_json::from_slice(message).unwrap()).collect()
    }

    #[test]
    fn replays_only_the_current_state_in_its_original_order() {
        let mut state = ReplayState::default();
        for (method, params) in [
            ("initialize", json!({"capabilities": {"roots": {"padding": "x".repeat(1 << 20)}}})),
            ("logging/setLevel", json!({"level": "debug"})),
            ("resources/subscribe", json!({"uri": "a"})),
            ("resources/subscribe", json!({"uri": "b"})),
            ("resources/unsubscribe", json!({"uri": "a"})),
            ("logging/setLevel", json!({"level": "error"})),
        ] {
            state.record_client_message(&build_request(1, method, params));
        }
        let requests = decode_messages(state.start_replay());
        assert_eq!(
            Value::from_iter(requests.iter().map(|request| request["params"].clone())),
            json!([{"capabilities": {"roots": {}}}, {"uri": "b"}, {"level": "error"}])
        );
    }

    #[test]
    fn disconnect_fails_unanswered_calls_and_keeps_subscriptions() {
        let mut state = ReplayState::default();
        state.record_client_message(&build_request(1, "ping", json!({})));
        state.record_client_message(&build_request(2, "subscriptions/listen", json!({})));
        let params = json!({"name": "call_tool", "arguments": {"tool": "s__echo"}});
        state.record_client_message(&build_request(3, "tools/call", params));
        assert!(
            state
                .handle_hub_message(ParsedMessage::parse_message(r#"{"id":1,"result":{}}"#.into()))
                .is_some()
        );

        let [response] = &decode_messages(state.handle_disconnect())[..] else {
            panic!("expected one response")
        };
        assert_eq!((&response["id"], &response["result"]["isError"]), (&json!(3), &json!(true)));
        assert_eq!(state.list_called_tools(), ["s__echo"]);
        assert_eq!(decode_messages(state.start_replay())[0]["id"], 2);
    }

    #[test]
    fn retains_no_reference_to_a_recorded_message() {
        let mut state = ReplayState::default();
        for method in ["tools/call", "resources/subscribe", "subscriptions/listen"] {
            let request = build_request(1, method, json!({"name": "t", "uri": "u"}));
            let batch = Bytes::from([b"[", &request.bytes[..], b"]"].concat());
            state.record_client_message(&ParsedMessage::parse_message(batch.clone()));
            assert!(batch.is_unique(), "{method}");
        }
    }
}
