//! One request of one client: its protocol generation, the client's capabilities, and where its notifications go.

use std::sync::Arc;

use http::HeaderMap;
use rmcp::model::ErrorCode;
use serde_json::json;

use super::byte_budget::BytePermit;
use super::client_connection::{ClientConnection, is_below_log_level};
use super::state::ProxyState;
use crate::actor::ActorUnavailable;
use crate::protocol::{
    Capabilities, Json, LogLevel, McpVersion, Notification, Object, ProtocolGeneration, Request, RpcError,
    SendQueue, meta,
};
use crate::text::truncate_bytes;
use crate::upstream::RequestCaller;
use crate::view::{ServerBinding, View, roots};

#[derive(Clone)]
pub struct RequestContext {
    pub client: Arc<ClientConnection>,
    pub generation: ProtocolGeneration,
    pub capabilities: Capabilities,
    pub(super) log_level: Option<LogLevel>,
    progress_token: Option<Json>,
    /// Takes the notifications and server requests that belong to this request.
    pub send_queue: Arc<SendQueue>,
    /// The headers of a 2026-07-28 request over HTTP, which must agree with its body.
    pub(super) headers: Option<Box<HeaderMap>>,
    /// Set if the listener admitted the request's bytes before it read them.
    pub(super) admitted_bytes: Option<Arc<BytePermit>>,
}

impl RequestContext {
    /// A request has protocol version 2026-07-28 if its `_meta` says so, whatever came before it on the connection.
    pub fn from_request(
        client: &Arc<ClientConnection>,
        request: &Request,
        send_queue: &Arc<SendQueue>,
        headers: Option<HeaderMap>,
        admitted_bytes: Option<Arc<BytePermit>>,
    ) -> Result<Self, RpcError> {
        let request_meta = request.params.get_object("_meta").unwrap_or_default();
        let generation = match request_meta.get_str(meta::PROTOCOL_VERSION) {
            Some(version) => McpVersion::parse_version(&version)
                .ok_or_else(|| build_unsupported_version_error(&version))?
                .get_generation(),
            None => ProtocolGeneration::Legacy,
        };
        let (capabilities, log_level) = match generation {
            ProtocolGeneration::Legacy if headers.is_some() || request.method == "server/discover" => {
                return Err(build_missing_meta_error(meta::PROTOCOL_VERSION));
            }
            ProtocolGeneration::Legacy => {
                let state = client.state.lock();
                (
                    state
                        .handshake
                        .as_ref()
                        .map_or(Capabilities::NONE, |(_, capabilities)| capabilities.clone()),
                    state.log_level,
                )
            }
            ProtocolGeneration::Modern => {
                client.set_client_name(|| request_meta.get_object(meta::CLIENT_INFO));
                read_client_settings(&request_meta)?
            }
        };
        Ok(Self {
            client: client.clone(),
            generation,
            capabilities,
            log_level,
            progress_token: request_meta.get_member(meta::PROGRESS_TOKEN),
            send_queue: send_queue.clone(),
            headers: headers.map(Box::new),
            admitted_bytes,
        })
    }

    /// For what mcphub does on a client's behalf outside any request.
    pub fn new_background(
        client: &Arc<ClientConnection>,
        capabilities: Capabilities,
        send_queue: Arc<SendQueue>,
    ) -> Self {
        Self {
            client: client.clone(),
            generation: ProtocolGeneration::Legacy,
            capabilities,
            log_level: None,
            progress_token: None,
            send_queue,
            headers: None,
            admitted_bytes: None,
        }
    }

    /// For work that outlives this request. It has no stream, so it gets no progress, and server requests reach the
    /// client only through its notification queue. The capabilities still select the instance.
    pub fn to_detached(&self) -> Self {
        let closed_queue = Arc::new(SendQueue::default());
        closed_queue.close_queue();
        let capabilities =
            Capabilities::from_handshake(&self.capabilities.as_json().as_object().unwrap_or_default());
        Self { log_level: self.log_level, ..Self::new_background(&self.client, capabilities, closed_queue) }
    }

    pub fn get_proxy(&self) -> &Arc<ProxyState> {
        &self.client.proxy
    }

    /// The caller's current view. It may lack the catalogs of servers that have never been started.
    pub async fn get_view(&self) -> Result<Arc<View>, ActorUnavailable> {
        self.client.get_view(self.generation, self.capabilities.get_flags()).await
    }

    /// The client's capabilities as they are declared to the server of `binding`.
    pub(super) fn get_upstream_capabilities(&self, view: &View, binding: &ServerBinding) -> Capabilities {
        if self.capabilities.supports_method(roots::LIST_METHOD) && !self.can_supply_roots(view, binding) {
            self.capabilities.without_capability(roots::CAPABILITY)
        } else {
            self.capabilities.clone()
        }
    }

    pub(super) fn can_supply_roots(&self, view: &View, binding: &ServerBinding) -> bool {
        binding
            .launch
            .as_ref()
            .is_ok_and(|launch| roots::can_supply_roots(launch, &view.scope, self.client.is_http_caller()))
    }

    pub(super) fn describe_caller<'a>(&self, upstream_capabilities: &'a Capabilities) -> RequestCaller<'a> {
        // A client that uses the handshake expects log messages without asking for them.
        let default_level = (self.generation == ProtocolGeneration::Legacy).then_some(LogLevel::Info);
        RequestCaller {
            ids: self.client.caller_info.ids,
            capabilities: upstream_capabilities,
            log_level: self.log_level.or(default_level),
        }
    }

    /// Sends progress or a log message to the client, unless it did not ask for that or is far behind.
    pub(super) fn relay_notification(&self, mut notification: Notification) {
        match notification.method.as_str() {
            "notifications/progress" => {
                let Some(token) = &self.progress_token else { return };
                notification.params = notification.params.with_member(meta::PROGRESS_TOKEN, token);
            }
            "notifications/message"
                if self.generation == ProtocolGeneration::Modern && self.log_level.is_none() =>
            {
                return;
            }
            _ => {}
        }
        if !is_below_log_level(&notification, self.log_level) && !self.send_queue.is_backed_up() {
            self.send_queue.send_message(notification.to_bytes());
        }
    }
}

pub fn parse_log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.deserialize_as().map_err(|_| {
        RpcError::invalid_params("the log level must be one of RFC 5424's, from debug to emergency")
    })
}

pub fn build_unsupported_version_error(requested_version: &str) -> RpcError {
    let data = json!({"supported": McpVersion::ALL.map(McpVersion::as_str), "requested": truncate_bytes(requested_version, 64)});
    RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
        .with_member("data", &Json::from_value(&data))
}

/// The capabilities and the log level in the `_meta` of a 2026-07-28 request.
fn read_client_settings(request_meta: &Object) -> Result<(Capabilities, Option<LogLevel>), RpcError> {
    let capabilities = request_meta
        .get_object(meta::CLIENT_CAPABILITIES)
        .ok_or_else(|| build_missing_meta_error(meta::CLIENT_CAPABILITIES))?;
    let log_level =
        request_meta.get_member(meta::LOG_LEVEL).map(|level| parse_log_level(&level)).transpose()?;
    Ok((Capabilities::new(&capabilities), log_level))
}

fn build_missing_meta_error(key: &str) -> RpcError {
    RpcError::invalid_params(format!(
        "a request of protocol version 2026-07-28 needs `{key}` in `params._meta`"
    ))
}
