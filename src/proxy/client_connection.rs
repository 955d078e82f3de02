//! What the pipeline knows of one client: a stdio agent, an HTTP session, or sessionless HTTP requests on one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::identity_state::IdentityState;
use super::lease_cache::{LaunchHistory, LeaseCache};
use super::server_requests::{ServerRequestSender, ServerRequestTable};
use super::session_handle::SessionHandle;
use super::state::ProxyState;
use crate::actor::ActorUnavailable;
use crate::launch::LaunchEnvironment;
use crate::policy::{Grant, Identity};
use crate::protocol::{
    Capabilities, LogLevel, McpVersion, Notification, Object, ProtocolGeneration, Response, SendQueue,
};
use crate::text::truncate_bytes;
use crate::upstream::{CallerIds, CallerInfo, ClientHandle, ConnectionKind, ServerRequest};
use crate::view::{View, ViewHandle, ViewParams};

const MAX_CLIENT_NAME_BYTES: usize = 64;

pub struct ClientConnection {
    pub proxy: Arc<ProxyState>,
    pub identity: Arc<IdentityState>,
    pub(super) session: Arc<dyn SessionHandle>,
    pub grant: Arc<Grant>,
    environment: Arc<LaunchEnvironment>,
    pub(super) caller_info: CallerInfo,
    /// Whether the client's views may differ from those of the identity's other clients.
    has_private_views: AtomicBool,
    pub(super) state: Mutex<ConnectionState>,
    launch_history: Mutex<LaunchHistory>,
}

#[derive(Default)]
pub(super) struct ConnectionState {
    /// From `initialize`.
    pub handshake: Option<(McpVersion, Capabilities)>,
    pub log_level: Option<LogLevel>,
    /// The identity's label, or the client's own name if the identity has none.
    label: Option<Arc<str>>,
    /// Carries the messages that belong to no request.
    notification_queue: Option<Arc<SendQueue>>,
    /// Created on first use.
    server_requests: Option<Arc<ServerRequestTable>>,
    cached_view: Option<CachedView>,
    pub leases: LeaseCache,
}

struct CachedView {
    generation: ProtocolGeneration,
    capability_flags: u8,
    handle: Arc<ViewHandle>,
}

impl ClientConnection {
    pub fn new(
        proxy: Arc<ProxyState>,
        identity: Arc<IdentityState>,
        session: Arc<dyn SessionHandle>,
        environment: Arc<LaunchEnvironment>,
        grant: Arc<Grant>,
        connection_kind: ConnectionKind,
    ) -> Self {
        let client_id = if connection_kind == ConnectionKind::HttpRequest {
            identity.id
        } else {
            proxy.generate_caller_id()
        };
        Self {
            caller_info: CallerInfo {
                ids: CallerIds { client: client_id, identity: identity.id },
                connection_kind,
            },
            has_private_views: (connection_kind == ConnectionKind::Stdio).into(),
            state: Mutex::default(),
            launch_history: Mutex::default(),
            proxy,
            identity,
            session,
            grant,
            environment,
        }
    }

    /// False for a stdio agent, which runs as the hub's user.
    pub fn is_http_caller(&self) -> bool {
        self.caller_info.connection_kind != ConnectionKind::Stdio
    }

    /// The name of the client in reports.
    pub fn get_label(&self) -> Arc<str> {
        self.state.lock().label.get_or_insert_with(|| self.identity.identity.get_label().into()).clone()
    }

    /// Takes the label from the client's `clientInfo`, if the identity has no name of its own.
    pub fn set_client_name(&self, get_client_info: impl FnOnce() -> Option<Object>) {
        if matches!(self.identity.identity, Identity::Local)
            && let Some(client_info) = get_client_info()
            && let Some(name) = client_info.get_str("name").filter(|name| !name.is_empty())
        {
            self.state.lock().label = Some(truncate_bytes(&name, MAX_CLIENT_NAME_BYTES).into());
        }
    }

    pub fn get_handshake(&self) -> Option<(McpVersion, Capabilities)> {
        self.state.lock().handshake.clone()
    }

    pub fn set_handshake(&self, version: McpVersion, capabilities: Capabilities) {
        self.state.lock().handshake = Some((version, capabilities));
    }

    /// Continues a session that another replica opened.
    pub fn restore_handshake(&self, version: McpVersion, capabilities: Capabilities) {
        let mut state = self.state.lock();
        state.handshake = Some((version, capabilities));
        state.server_requests = Some(Arc::new(ServerRequestTable::with_random_ids()));
    }

    pub fn set_log_level(&self, level: LogLevel) {
        self.state.lock().log_level = Some(level);
    }

    pub fn get_notification_queue(&self) -> Option<Arc<SendQueue>> {
        self.state.lock().notification_queue.clone()
    }

    /// An earlier queue is closed.
    pub fn set_notification_queue(&self, queue: Arc<SendQueue>) {
        if let Some(previous_queue) = self.state.lock().notification_queue.replace(queue) {
            previous_queue.close_queue();
        }
    }

    /// Notes that the client called `tool_names` through an earlier hub, so that it learns of lost state.
    pub fn restore_called_tools(&self, tool_names: &[String]) {
        let config = self.proxy.config.load();
        let servers = tool_names
            .iter()
            .filter_map(|name| config.split_tool_name(name))
            .map(|(server, _)| server.clone());
        self.state.lock().leases.set_previously_used_servers(servers.collect());
    }

    /// Delivers the client's `response` to a request of a server.
    pub fn complete_server_request(&self, response: Response) {
        let table = self.state.lock().server_requests.clone();
        if let Some(table) = table {
            table.complete_request(response);
        }
    }

    /// Closes the notification queue, fails the open server requests, and forgets the view and the leases.
    pub fn close_connection(&self) {
        let mut state = self.state.lock();
        let remaining_state = ConnectionState { label: state.label.clone(), ..ConnectionState::default() };
        let closed_state = std::mem::replace(&mut *state, remaining_state);
        drop(state);
        closed_state.notification_queue.inspect(|queue| queue.close_queue());
        closed_state.server_requests.inspect(|table| table.fail_all_requests());
    }

    /// The session actor is asked only if the cached view is outdated.
    pub(super) async fn get_view(
        &self,
        generation: ProtocolGeneration,
        capability_flags: u8,
    ) -> Result<Arc<View>, ActorUnavailable> {
        if let Some(cached) = &self.state.lock().cached_view
            && (cached.generation, cached.capability_flags) == (generation, capability_flags)
            && let Some(view) = cached.handle.get_current_view()
        {
            return Ok(view);
        }
        let params = ViewParams {
            environment: self.environment.clone(),
            grant: self.grant.clone(),
            generation,
            capability_flags,
            is_http_caller: self.is_http_caller(),
            identity_id: self.identity.id,
            client_id: self.has_private_views.load(Relaxed).then_some(self.caller_info.ids.client),
        };
        let (view, handle) = self.session.fetch_view(params, self.caller_info.connection_kind).await?;
        self.state.lock().cached_view = Some(CachedView { generation, capability_flags, handle });
        Ok(view)
    }

    pub(super) fn get_launch_history(&self) -> &Mutex<LaunchHistory> {
        match self.caller_info.connection_kind {
            ConnectionKind::HttpRequest => &self.identity.launch_history,
            ConnectionKind::HttpSession | ConnectionKind::Stdio => &self.launch_history,
        }
    }

    /// Sends server requests to `queue`. If that is closed, as in a detached call, they go to the notification queue of
    /// a client that has done the handshake.
    pub(super) fn create_request_sender(
        &self,
        capabilities: Capabilities,
        queue: Arc<SendQueue>,
    ) -> ServerRequestSender {
        let mut state = self.state.lock();
        ServerRequestSender {
            table: state.server_requests.get_or_insert_default().clone(),
            fallback_queue: state.notification_queue.clone().filter(|_| state.handshake.is_some()),
            timeout: self.proxy.config.load().call_timeout.0,
            capabilities,
            queue,
        }
    }
}

impl ClientHandle for ClientConnection {
    fn get_caller_info(&self) -> CallerInfo {
        self.caller_info
    }

    fn get_identity_key(&self) -> &str {
        &self.identity.key
    }

    fn mark_instance_catalog(&self) {
        self.has_private_views.store(true, Relaxed);
        self.state.lock().cached_view = None;
    }

    fn forward_notification(&self, notification: &Notification) -> bool {
        let state = self.state.lock();
        let (Some(queue), Some(_)) = (&state.notification_queue, &state.handshake) else { return false };
        is_below_log_level(notification, state.log_level)
            || (!queue.is_backed_up() && queue.send_message(notification.to_bytes()))
    }

    fn forward_server_request(self: Arc<Self>, request: ServerRequest) {
        match (self.get_handshake(), self.get_notification_queue()) {
            (Some((_, capabilities)), Some(queue)) => {
                self.create_request_sender(capabilities, queue).relay_request(request)
            }
            _ => request.send_default_response(),
        }
    }
}

impl Drop for ClientConnection {
    fn drop(&mut self) {
        if *self.has_private_views.get_mut() {
            self.session.remove_client(self.caller_info.ids.client);
        }
    }
}

/// Whether `notification` is a log message of a lower severity than `min_level`.
pub(super) fn is_below_log_level(notification: &Notification, min_level: Option<LogLevel>) -> bool {
    if notification.method != "notifications/message" {
        return false;
    }
    let level =
        notification.params.get_member("level").and_then(|level| level.deserialize_as::<LogLevel>().ok());
    level.is_some() && level < min_level
}
