//! One connected client, as the listeners see it: a stdio agent, an HTTP session, or sessionless HTTP requests on one
//! connection.

use std::mem::DropGuard;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use http::HeaderMap;
use parking_lot::Mutex;

use super::app_state::AppState;
use super::client_state::ClientState;
use super::identity_session::Session;
use super::list_changes::start_list_watcher;
use super::method_context::MethodContext;
use super::methods::dispatch_request;
use crate::actor::ActorUnavailable;
use crate::launch::LaunchEnvironment;
use crate::policy::Grant;
use crate::protocol::result_metadata::{Cacheability, apply_result_metadata};
use crate::protocol::{
    Capabilities, Frame, McpVersion, Notification, ProtocolGeneration, Request, Response, RpcError, SendQueue,
};
use crate::proxy::tool_result::build_error_result;
use crate::proxy::{BytePermit, ClientConnection, MIN_COUNTED_BYTES, RequestContext, record_byte_refusal};
use crate::upstream::{ClientHandle, ConnectionKind, UpstreamMessage};

pub struct ClientResponse {
    pub response: Response,
    /// Must be held until the client has read the response. A small response has none.
    pub held_bytes: Option<BytePermit>,
}

pub struct Client {
    pub session: Arc<Session>,
    pub grant: Arc<Grant>,
    pub(super) app: Arc<AppState>,
    pub(super) connection: Arc<ClientConnection>,
    state: Mutex<ClientState>,
}

impl Client {
    pub fn new(
        app: &Arc<AppState>,
        session: Arc<Session>,
        environment: Arc<LaunchEnvironment>,
        grant: Arc<Grant>,
        connection_kind: ConnectionKind,
    ) -> Arc<Self> {
        let (identity, actor) = (session.state.clone(), session.actor.clone());
        let connection = ClientConnection::new(
            app.proxy.clone(),
            identity,
            actor,
            environment,
            grant.clone(),
            connection_kind,
        );
        Arc::new(Self {
            session,
            grant,
            app: app.clone(),
            connection: Arc::new(connection),
            state: Mutex::default(),
        })
    }

    /// Handles one message. For a request it returns the future of the response, which is `None` if the client cancels.
    /// The request is registered when this returns, so a cancellation that follows always finds it.
    ///
    /// `send_queue` takes the request's notifications. `headers` are those of a 2026-07-28 request over HTTP.
    /// `admitted_bytes` is the permit for the message's bytes, if the listener has acquired one.
    pub fn handle_frame(
        self: &Arc<Self>,
        frame: Frame,
        send_queue: &Arc<SendQueue>,
        headers: Option<HeaderMap>,
        admitted_bytes: Option<Arc<BytePermit>>,
    ) -> Option<impl Future<Output = Option<ClientResponse>> + use<>> {
        match frame {
            Frame::Request(request) => {
                let context = RequestContext::from_request(
                    &self.connection,
                    &request,
                    send_queue,
                    headers,
                    admitted_bytes,
                );
                return Some(self.clone().start_request(request, context));
            }
            Frame::Notification(notification) => self.handle_notification(&notification),
            Frame::Response(response) => self.connection.complete_server_request(response),
        }
        None
    }

    /// Waits briefly for the byte budget to admit a message, so that a listener can stop reading meanwhile. `None` for a
    /// small message, and for one that is refused: its call then gets the refusal.
    pub async fn try_admit_bytes(&self, byte_count: usize) -> Option<Arc<BytePermit>> {
        if byte_count < MIN_COUNTED_BYTES {
            return None;
        }
        self.session.state.admit_request_bytes(&self.app.get_config(), byte_count).await.ok()?.map(Arc::new)
    }

    /// Sets where the messages go that belong to no request. An earlier queue is closed.
    pub fn set_notification_queue(&self, queue: Arc<SendQueue>) {
        self.connection.set_notification_queue(queue);
        start_list_watcher(&self.app, &self.connection, &self.state);
    }

    pub fn get_handshake(&self) -> Option<(McpVersion, Capabilities)> {
        self.connection.get_handshake()
    }

    /// Continues a session that another replica opened.
    pub fn restore_handshake(&self, version: McpVersion, capabilities: Capabilities) {
        self.connection.restore_handshake(version, capabilities);
        self.state.lock().has_listed_tools = true;
    }

    /// Notes that the client called `tool_names` through an earlier hub, so that it learns of lost state.
    pub fn restore_called_tools(&self, tool_names: &[String]) {
        self.connection.restore_called_tools(tool_names);
    }

    /// Whether a request is running, or the client is listening.
    pub fn is_active(&self) -> bool {
        let is_listening = self.connection.get_notification_queue().is_some_and(|queue| !queue.is_closed());
        is_listening || !self.state.lock().in_flight.is_empty()
    }

    /// The name of the client in reports.
    pub fn get_label(&self) -> Arc<str> {
        self.connection.get_label()
    }

    /// Cancels the client's requests and subscriptions.
    pub fn close_connection(&self) {
        let closed_state = std::mem::take(&mut *self.state.lock());
        closed_state.in_flight.cancel_all();
        self.connection.close_connection();
    }

    fn start_request(
        self: Arc<Self>,
        mut request: Request,
        context: Result<RequestContext, RpcError>,
    ) -> impl Future<Output = Option<ClientResponse>> {
        let (abort_handle, abort_registration) = AbortHandle::new_pair();
        // A sessionless request is cancelled by closing its connection, and its id is not unique.
        let is_cancellable = self.connection.get_caller_info().connection_kind != ConnectionKind::HttpRequest;
        let in_flight_key =
            is_cancellable.then(|| self.state.lock().in_flight.insert_request(&request.id, abort_handle));
        let span = self
            .app
            .tracer
            .as_ref()
            .map(|tracer| Box::new(tracer.start_span(&mut request, &self.get_label())));
        let generation = context.as_ref().map_or(ProtocolGeneration::Legacy, |context| context.generation);
        let client = DropGuard::new(self, move |client| {
            if let Some(key) = in_flight_key {
                client.state.lock().in_flight.remove_request(&key);
            }
        });
        async move {
            let Request { id, method, params } = request;
            let handle_request = async {
                let (app, client_state, request) = (&client.app, &client.state, &context?);
                dispatch_request(&MethodContext {
                    app,
                    client_state,
                    request,
                    id: &id,
                    method: &method,
                    params: &params,
                })
                .await
            };
            let outcome = Abortable::new(AssertUnwindSafe(handle_request).catch_unwind(), abort_registration)
                .await
                .ok()?;
            let outcome =
                outcome.unwrap_or_else(|_panic| Err(RpcError::new_internal(ActorUnavailable.to_string())));
            if let Some(span) = span {
                span.finish_with(&outcome);
            }
            Some(client.admit_response(&method, generation, Response { id, outcome }))
        }
    }

    /// Counts `response` toward the byte budget or, if that is used up, replaces it with an error.
    fn admit_response(
        &self,
        method: &str,
        generation: ProtocolGeneration,
        response: Response,
    ) -> ClientResponse {
        // All clients share the bytes of a tool list with its view.
        let byte_count = if method == "tools/list" { 0 } else { response.get_payload().get_size_bytes() };
        match self.session.state.admit_reply_bytes(&self.app.proxy.config.load(), byte_count) {
            Ok(held_bytes) => ClientResponse { response, held_bytes },
            Err(error) => {
                record_byte_refusal(
                    &self.app.stores.stats,
                    &self.session.state,
                    &format!("reply to {method}"),
                    &error,
                );
                let reason = format!("the request ran, but its response was dropped: {error}");
                // Some clients repeat a tool call after a JSON-RPC error.
                let outcome = if method == "tools/call" {
                    Ok(apply_result_metadata(
                        build_error_result(&reason),
                        generation,
                        Cacheability::Uncacheable,
                    ))
                } else {
                    Err(RpcError::new_internal(reason))
                };
                ClientResponse { response: Response { id: response.id, outcome }, held_bytes: None }
            }
        }
    }

    fn handle_notification(&self, notification: &Notification) {
        match notification.method.as_str() {
            "notifications/cancelled" if let Some(id) = notification.params.get_member("requestId") => {
                self.state.lock().in_flight.cancel_request(&id);
            }
            "notifications/roots/list_changed" => {
                self.app
                    .upstreams
                    .broadcast_message(|| UpstreamMessage::RootsChanged(self.connection.clone()));
            }
            _ => {}
        }
    }
}
