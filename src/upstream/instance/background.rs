//! Receives and handles the messages from a server that belong to no call.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde_json::json;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep};

use super::handshake::HandshakeResult;
use super::start_params::StartParams;
use crate::protocol::{Frame, Notification, Object, ProtocolGeneration};
use crate::upstream::error::UpstreamError;
use crate::upstream::resources::{ResourcesChanged, ServerResources};
use crate::upstream::sharing::SharingScope;
use crate::upstream::transport::{
    Connection, Demultiplexer, OutgoingRequest, PendingRequest, ServerRequest, send_request,
};

/// The delays before a `subscriptions/listen` that has ended is sent again.
const RELISTEN_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(300))
    .without_max_times();
/// A `subscriptions/listen` that lasted this long resets the delay.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(30);

/// Carries resource and task updates to subscribers. The first subscriber allocates the channel.
pub(super) type UpdateChannel = Arc<OnceLock<broadcast::Sender<Notification>>>;

/// Opens a connection, and spawns the task that handles its background frames until it closes.
pub(super) async fn open_connection(
    resources: &Arc<ServerResources>,
    params: &StartParams,
    updates: UpdateChannel,
) -> Result<Arc<Connection>, UpstreamError> {
    let connection =
        Connection::open_connection(&params.launch, &params.work_dir_name, &resources.transport).await?;
    let handler = BackgroundHandler {
        resources: resources.clone(),
        params: params.clone(),
        demultiplexer: connection.demultiplexer.clone(),
        updates,
    };
    tokio::spawn(handler.handle_frames(Arc::downgrade(&connection)));
    Ok(connection)
}

/// Forwards a message to the one client that owns the instance. It is never sent to several clients.
struct BackgroundHandler {
    resources: Arc<ServerResources>,
    params: StartParams,
    demultiplexer: Arc<Demultiplexer>,
    updates: UpdateChannel,
}

impl BackgroundHandler {
    async fn handle_frames(self, connection: Weak<Connection>) {
        while let Some(frame) = self.demultiplexer.background_frames.receive_item().await
            && let Some(connection) = connection.upgrade()
        {
            match frame {
                Frame::Request(request) => self.handle_request(ServerRequest::new(&connection, request)),
                Frame::Notification(notification) => self.handle_notification(notification),
                Frame::Response(_) => {}
            }
            // If the queue is never empty, nothing else in this loop yields to other tasks.
            tokio::task::consume_budget().await;
        }
    }

    fn handle_request(&self, server_request: ServerRequest) {
        let method = &server_request.request.method;
        let is_for_initiator = match self.get_sharing_scope() {
            SharingScope::Client(_) => true,
            // A server requests roots when it starts, which the initiator caused.
            SharingScope::Identity(_) => method == "roots/list",
            SharingScope::All | SharingScope::CatalogOnly => false,
        };
        match self.params.get_client() {
            Some(client) if is_for_initiator && self.params.capabilities.supports_method(method) => {
                client.forward_server_request(server_request);
            }
            _ => server_request.send_default_response(),
        }
    }

    fn handle_notification(&self, notification: Notification) {
        match notification.method.as_str() {
            "notifications/resources/updated" | "notifications/tasks" => {
                if let Some(updates) = self.updates.get() {
                    let _ = updates.send(notification);
                }
            }
            "notifications/resources/list_changed" => {
                let change =
                    ResourcesChanged { launch_id: self.params.launch.id, scope: self.get_sharing_scope() };
                let _ = self.resources.resource_changes.send(change);
            }
            method => {
                let was_forwarded = matches!(self.get_sharing_scope(), SharingScope::Client(_))
                    && self
                        .params
                        .get_client()
                        .is_some_and(|client| client.forward_notification(&notification));
                if !was_forwarded {
                    self.demultiplexer.log_line(&format!("({method}) {}", notification.params.as_json()));
                }
            }
        }
    }

    /// During the handshake, the instance is treated as stateful.
    fn get_sharing_scope(&self) -> SharingScope {
        let generation = self.demultiplexer.generation.get().copied();
        self.params.get_sharing_scope(generation.unwrap_or(ProtocolGeneration::Legacy))
    }
}

/// Opens the stream on which the server announces list changes, if its transport or version needs one.
pub(super) fn listen_for_list_changes(connection: &Arc<Connection>, handshake: &HandshakeResult) {
    let [tools, prompts, resources] = ["tools", "prompts", "resources"]
        .map(|capability| handshake.declares_feature(capability, "listChanged"));
    let announces_changes = tools || prompts || resources;
    if handshake.generation == ProtocolGeneration::Legacy {
        connection.open_event_stream(announces_changes);
    } else if announces_changes {
        let filter = json!({"toolsListChanged": tools, "promptsListChanged": prompts, "resourcesListChanged": resources});
        let params = Object::from_value(&json!({"notifications": filter}));
        if let Ok(request) = send_listen_request(connection, &params) {
            let listen_loop = run_listen_loop(Arc::downgrade(connection), params, request);
            tokio::spawn(connection.demultiplexer.closed.clone().run_until_cancelled_owned(listen_loop));
        }
    }
}

/// Sends `subscriptions/listen` again whenever it ends, unless the server answered it with an error.
async fn run_listen_loop(connection: Weak<Connection>, params: Object, mut request: PendingRequest) {
    let mut delays = RELISTEN_DELAYS.build();
    loop {
        let opened_at = Instant::now();
        if let Ok(Err(_rpc_error)) = request.wait_for_reply().await {
            return;
        }
        drop(request);
        if opened_at.elapsed() > BACKOFF_RESET_INTERVAL {
            delays = RELISTEN_DELAYS.build();
        }
        sleep(delays.next().expect("`RELISTEN_DELAYS` is endless")).await;

        let Some(connection) = connection.upgrade() else { return };
        let Ok(next_request) = send_listen_request(&connection, &params) else { return };
        request = next_request;
        // A list may have changed while no request was open.
        connection.demultiplexer.record_list_change();
    }
}

fn send_listen_request(
    connection: &Arc<Connection>,
    params: &Object,
) -> Result<PendingRequest, UpstreamError> {
    let request = OutgoingRequest::new_internal("subscriptions/listen", params);
    send_request(connection, ProtocolGeneration::Modern, request)
}
