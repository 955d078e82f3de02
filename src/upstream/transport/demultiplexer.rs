//! Tracks the pending requests of one connection, and routes each incoming frame to its request.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::launch::LaunchConfig;
use crate::logs::LogFile;
use crate::protocol::meta::{PROGRESS_TOKEN, SUBSCRIPTION_ACKNOWLEDGED, SUBSCRIPTION_ID};
use crate::protocol::{BoundedQueue, Frame, Json, MalformedMessage, Notification, ProtocolGeneration};
use crate::text::truncate_bytes;
use crate::upstream::error::{DeliveryStatus, UpstreamError};

const MAX_LOG_LINE_BYTES: usize = 4 << 10;
/// Longer than a log line, so that a secret at the end of the line is masked before it is truncated.
const MAX_STRAY_OUTPUT_BYTES: usize = 64 << 10;

/// The frames for one pending request.
pub(super) type ReceiveQueue = BoundedQueue<Result<Frame, UpstreamError>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CallerIds {
    /// An identity's callers without a session share one client id.
    pub client: u64,
    pub identity: u64,
}

pub struct Demultiplexer {
    state: Mutex<RoutingState>,
    /// The frames that belong to no request.
    pub background_frames: BoundedQueue<Frame>,
    /// Counts the changes of tools and prompts. It is incremented before any later reply is routed.
    pub list_change_count: watch::Sender<u64>,
    pub closed: CancellationToken,
    /// Set after the handshake.
    pub generation: OnceLock<ProtocolGeneration>,
    pub launch: Arc<LaunchConfig>,
    log: Arc<LogFile>,
}

#[derive(Default)]
struct RoutingState {
    /// By the id that was sent to the server, which is also the request's progress token.
    requests: HashMap<u64, RequestRoute>,
    last_request_id: u64,
    /// The cancellation tokens of the server's own requests, by canonical id. A server may reuse an id.
    server_requests: HashMap<Json, Vec<CancellationToken>>,
    first_identity: Option<u64>,
    has_multiple_identities: bool,
    close_error: Option<UpstreamError>,
}

struct RequestRoute {
    queue: Arc<ReceiveQueue>,
    /// `None` for mcphub's own requests.
    caller: Option<CallerIds>,
}

impl Demultiplexer {
    pub(super) fn new(log: Arc<LogFile>, launch: Arc<LaunchConfig>) -> Self {
        Self {
            state: Mutex::default(),
            background_frames: BoundedQueue::default(),
            list_change_count: watch::Sender::new(0),
            closed: CancellationToken::new(),
            generation: OnceLock::new(),
            launch,
            log,
        }
    }

    /// Allocates a request id and its queue. `caller` is `None` for mcphub's own requests.
    pub(super) fn register_request(
        &self,
        caller: Option<CallerIds>,
    ) -> Result<(u64, Arc<ReceiveQueue>), UpstreamError> {
        let queue = Arc::<ReceiveQueue>::default();
        let mut state = self.state.lock();
        if let Some(error) = &state.close_error {
            return Err(error.with_delivery(DeliveryStatus::InstanceClosed));
        }
        if let Some(caller) = caller {
            let first_identity = *state.first_identity.get_or_insert(caller.identity);
            state.has_multiple_identities |= first_identity != caller.identity;
        }
        state.last_request_id += 1;
        let id = state.last_request_id;
        state.requests.insert(id, RequestRoute { queue: queue.clone(), caller });
        Ok((id, queue))
    }

    pub(super) fn unregister_request(&self, id: u64) {
        self.state.lock().requests.remove(&id);
    }

    /// Routes a frame from a stream that all requests share.
    pub(super) fn route_frame(&self, frame: Frame) {
        let Some(frame) = self.handle_connection_frame(frame) else { return };
        // A frame that names a request is dropped if that request has finished.
        let queue = match &frame {
            Frame::Response(response) => self.get_receive_queue(&response.id),
            Frame::Notification(notification)
                if matches!(&*notification.method, "notifications/progress" | SUBSCRIPTION_ACKNOWLEDGED) =>
            {
                get_related_request_id(notification).and_then(|id| self.get_receive_queue(&id))
            }
            _ => match self.get_sole_caller_queue() {
                Some(queue) => Some(queue),
                None => return self.queue_background_frame(frame),
            },
        };
        if let Some(queue) = queue {
            queue.push_frame(frame, Ok);
        }
    }

    /// If `bytes` is a malformed reply, fails its request. Anything else is written to the server's log.
    pub(super) fn route_malformed_message(&self, malformed: MalformedMessage, bytes: &Bytes) {
        let find_text = |text: &str| memchr::memmem::find(bytes, text.as_bytes());
        let is_reply = find_text("\"jsonrpc\"").is_some()
            && (find_text("\"method\"").is_none() || find_text("\"result\"").is_some());
        if !is_reply {
            return self.log_stray_output(bytes);
        }
        // Text that the server prints without a newline precedes its next reply on the same line.
        if let Some(offset @ 1..) = find_text("{\"")
            && let Ok(reply @ Frame::Response(_)) = Frame::parse_frame(bytes.slice(offset..))
        {
            self.route_frame(reply);
            self.log_stray_output(&bytes[..offset]);
        } else if self.get_receive_queue(&malformed.id).is_some() {
            self.fail_request(&malformed.id, build_malformed_reply_error(&malformed));
        } else {
            self.log_stray_output(bytes);
        }
    }

    pub(super) fn fail_request(&self, id: &Json, error: UpstreamError) {
        if let Some(queue) = self.get_receive_queue(id) {
            queue.push_item(Err(error), 0);
        }
    }

    /// Consumes a frame that concerns the whole connection. Returns one that may belong to a request.
    pub(super) fn handle_connection_frame(&self, frame: Frame) -> Option<Frame> {
        let method = match &frame {
            Frame::Response(_) => return Some(frame),
            Frame::Request(request) => &request.method,
            Frame::Notification(notification) => &notification.method,
        };
        match (method.as_str(), &frame) {
            ("notifications/tools/list_changed" | "notifications/prompts/list_changed", _) => {
                self.record_list_change();
            }
            ("notifications/cancelled", Frame::Notification(notification)) => {
                self.cancel_server_request(&notification.params.get_member("requestId")?);
            }
            (
                "ping"
                | "notifications/resources/list_changed"
                | "notifications/resources/updated"
                | "notifications/tasks",
                _,
            ) => self.queue_background_frame(frame),
            _ => return Some(frame),
        }
        None
    }

    pub(super) fn queue_background_frame(&self, frame: Frame) {
        self.background_frames.push_frame(frame, std::convert::identity);
    }

    pub fn record_list_change(&self) {
        self.list_change_count.send_modify(|count| *count += 1);
    }

    /// The token is cancelled when the server cancels its request `id`, or the connection closes.
    pub(super) fn register_server_request(&self, id: &Json) -> CancellationToken {
        let cancellation = self.closed.child_token();
        self.state.lock().server_requests.entry(id.to_canonical_id()).or_default().push(cancellation.clone());
        cancellation
    }

    pub(super) fn cancel_server_request(&self, id: &Json) {
        let tokens = self.state.lock().server_requests.remove(&id.to_canonical_id());
        tokens.iter().flatten().for_each(CancellationToken::cancel);
    }

    /// Fails every pending request with `error`. Returns false if the connection was already closed.
    pub(super) fn close_with_error(&self, error: UpstreamError) -> bool {
        let mut state = self.state.lock();
        if state.close_error.is_some() {
            return false;
        }
        // When an HTTP session expires, only each request's own response shows whether it was executed.
        if error.delivery != DeliveryStatus::InstanceClosed {
            for route in state.requests.values() {
                route.queue.push_item(Err(error.clone()), 0);
            }
        }
        state.close_error = Some(error);
        self.background_frames.close_queue();
        self.closed.cancel();
        true
    }

    /// Why the connection closed, or `None` while it is open.
    pub fn get_close_error(&self) -> Option<UpstreamError> {
        self.state.lock().close_error.clone()
    }

    /// Appends `line` to the server's log, and returns it as written: masked and truncated.
    pub fn log_line(&self, line: &str) -> String {
        let line = truncate_bytes(&self.launch.mask.mask_text(line), MAX_LOG_LINE_BYTES).into_owned();
        self.log.write_line(&line);
        line
    }

    fn log_stray_output(&self, bytes: &[u8]) {
        let prefix = &bytes[..bytes.len().min(MAX_STRAY_OUTPUT_BYTES)];
        self.log_line(&format!("(not MCP) {}", String::from_utf8_lossy(prefix)));
    }

    fn get_receive_queue(&self, id: &Json) -> Option<Arc<ReceiveQueue>> {
        let id = parse_request_id(id)?;
        self.state.lock().requests.get(&id).map(|route| route.queue.clone())
    }

    /// The queue of the newest call, if all pending calls come from one client. Returns `None` once the
    /// connection has served several identities, since a frame could concern any earlier call of theirs.
    fn get_sole_caller_queue(&self) -> Option<Arc<ReceiveQueue>> {
        let state = self.state.lock();
        if state.has_multiple_identities {
            return None;
        }
        let iter_calls = || state.requests.iter().filter(|(_, route)| route.caller.is_some());
        let (_, newest) = iter_calls().max_by_key(|(id, _)| **id)?;
        iter_calls().all(|(_, route)| route.caller == newest.caller).then(|| newest.queue.clone())
    }
}

/// Accepts `7`, `"7"` and `7.0`, since servers convert ids between these forms.
fn parse_request_id(id: &Json) -> Option<u64> {
    let text = str::from_utf8(id.as_escaped_str().unwrap_or(id.as_bytes())).ok()?;
    text.trim_end_matches(".0").parse().ok()
}

/// The progress token or subscription id of `notification`. Both equal the id of its request.
fn get_related_request_id(notification: &Notification) -> Option<Json> {
    let params = &notification.params;
    params.get_member(PROGRESS_TOKEN).or_else(|| params.get_object("_meta")?.get_member(SUBSCRIPTION_ID))
}

pub(super) fn build_malformed_reply_error(malformed: &MalformedMessage) -> UpstreamError {
    UpstreamError::outcome_unknown(format!("sent a reply that cannot be read: {}", malformed.error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_id_may_be_a_string_or_a_float() {
        let ids = ["70", "\"70\"", "70.0", "70.5", "null"];
        let parsed_ids = ids.map(|id| parse_request_id(&Json::parse_bytes(id).unwrap()));
        assert_eq!(parsed_ids, [Some(70), Some(70), Some(70), None, None]);
    }
}
