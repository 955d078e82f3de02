//! The MCP endpoints. POST carries a message, GET opens a session's event stream, and DELETE closes a
//! session.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::ACCEPT;
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::auth::AuthenticatedCaller;
use super::error::HttpError;
use super::event_stream::{EventStream, KEEP_ALIVE_INTERVAL};
use super::in_flight::{DisconnectAction, InFlightRequest};
use super::listener::HttpListener;
use super::response::{ResponseBody, build_empty_response, build_json_response, build_stream_response};
use super::session_store::SessionId;
use super::{mcp_headers, request_body};
use crate::clock::{self, Seconds};
use crate::config::Config;
use crate::inbound::message::{ClientMessage, ClientReply, PendingReply, ReplyContent};
use crate::policy::Grant;
use crate::protocol::{self, ProtocolGeneration, SendQueue, headers};
use crate::proxy::{BytePermit, LimitError, record_byte_refusal};
use crate::session::Client;
use crate::upstream::ConnectionKind;

/// The client of a connection's last 2026-07-28 request. Reusing it for the next request of the same
/// caller also reuses its cached view and leases.
#[derive(Default)]
pub struct SessionlessClientCache(Mutex<Option<Arc<Client>>>);

#[derive(Clone, Copy)]
pub struct McpRequestContext<'a> {
    pub listener: &'a HttpListener,
    pub config: &'a Config,
    pub caller: &'a AuthenticatedCaller,
    pub client_cache: &'a SessionlessClientCache,
}

/// `grant` is that of the caller's token, narrowed by the endpoint.
pub async fn handle_mcp_request(
    context: McpRequestContext<'_>,
    grant: Grant,
    head: Parts,
    body: Incoming,
) -> Result<Response<ResponseBody>, HttpError> {
    if head.method != Method::POST {
        return Box::pin(handle_session_request(context, grant, &head)).await;
    }
    let admit_bytes = |byte_count| context.admit_bytes(byte_count);
    let (body, admitted_bytes) = request_body::read_body(body, admit_bytes).await?;
    let message = ClientMessage::parse_message(body).await.map_err(HttpError::InvalidMessage)?;
    let generation = mcp_headers::validate_post_headers(&head.headers, message.as_request())?;
    let method = message.as_request().map(|request| request.method.as_str());
    // A call may outlast the JWT that started it, but a subscription may not.
    let expires_at = context.caller.expires_at.filter(|_| method == Some("subscriptions/listen"));

    let sessions = &context.listener.sessions;
    let mut new_session_id = None;
    let client = if generation == ProtocolGeneration::Modern {
        context.get_sessionless_client(grant)
    } else if method == Some("initialize") {
        let client = context.create_client(grant, ConnectionKind::HttpSession);
        new_session_id = Some(sessions.open_session(client.clone(), context.caller)?);
        client
    } else {
        let session_id = parse_session_id(&head.headers)?.ok_or(HttpError::MissingSession)?;
        context.find_session_client(session_id, grant).await?
    };

    let send_queue = Arc::<SendQueue>::default();
    if !accepts_event_stream(&head.headers) {
        send_queue.close_queue();
    }
    let routing_headers = (generation == ProtocolGeneration::Modern).then_some(head.headers);
    let Some(pending_reply) =
        message.dispatch_to_client(&client, &send_queue, routing_headers, admitted_bytes.map(Arc::new))
    else {
        return Ok(build_empty_response(StatusCode::ACCEPTED));
    };
    let request = context.start_request(pending_reply, generation.into(), expires_at);
    let mut response = wait_for_response(request, send_queue, generation).await;
    if let Some(session_id) = new_session_id {
        Box::pin(sessions.publish_session(session_id, &client, context.config.session_timeout.0)).await;
        let header_value =
            format!("{session_id:032x}").try_into().expect("hexadecimal digits are a valid header");
        response.headers_mut().insert(&headers::SESSION_ID, header_value);
    }
    protocol::yield_to_ready_tasks().await;
    Ok(response)
}

/// Handles every HTTP method except POST.
async fn handle_session_request(
    context: McpRequestContext<'_>,
    grant: Grant,
    head: &Parts,
) -> Result<Response<ResponseBody>, HttpError> {
    mcp_headers::validate_bodiless_headers(&head.headers)?;
    let session_id = parse_session_id(&head.headers)?.ok_or(HttpError::MethodNotAllowed)?;
    let client = context.find_session_client(session_id, grant).await?;
    match head.method {
        Method::GET => {
            let send_queue = Arc::<SendQueue>::default();
            client.set_notification_queue(send_queue.clone());
            // A request that never completes ends the stream when the token is revoked or expires.
            let no_reply = std::future::pending().boxed();
            let request =
                context.start_request(no_reply, DisconnectAction::Cancel, context.caller.expires_at);
            Ok(build_stream_response(EventStream::new(send_queue, Some(request))))
        }
        Method::DELETE => {
            context.listener.sessions.close_session(session_id).await;
            Ok(build_empty_response(StatusCode::OK))
        }
        _ => Err(HttpError::MethodNotAllowed),
    }
}

impl McpRequestContext<'_> {
    async fn admit_bytes(self, byte_count: usize) -> Result<Option<BytePermit>, LimitError> {
        let session = self.listener.app_state.get_session(self.caller.to_identity());
        let outcome = session.state.admit_request_bytes(self.config, byte_count).await;
        let stats = &self.listener.app_state.stores.stats;
        outcome.inspect_err(|error| record_byte_refusal(stats, &session.state, "request", error))
    }

    fn create_client(self, grant: Grant, connection_kind: ConnectionKind) -> Arc<Client> {
        let HttpListener { app_state, launch_environment, .. } = self.listener;
        let session = app_state.get_session(self.caller.to_identity());
        Client::new(app_state, session, launch_environment.clone(), Arc::new(grant), connection_kind)
    }

    fn get_sessionless_client(self, grant: Grant) -> Arc<Client> {
        let token_info = self.caller.token.as_ref().map(|token| &*token.info);
        let mut cached_client = self.client_cache.0.lock();
        match &*cached_client {
            Some(client) if *client.grant == grant && client.session.belongs_to(token_info) => client.clone(),
            _ => cached_client.insert(self.create_client(grant, ConnectionKind::HttpRequest)).clone(),
        }
    }

    /// Looks at this replica first, and then in the store that replicas share.
    async fn find_session_client(
        self,
        session_id: SessionId,
        grant: Grant,
    ) -> Result<Arc<Client>, HttpError> {
        let sessions = &self.listener.sessions;
        if let Some(client) = sessions.find_client(session_id, self.caller, &grant) {
            return Ok(client);
        }
        let create_client = || self.create_client(grant, ConnectionKind::HttpSession);
        Box::pin(sessions.restore_session(session_id, self.caller, create_client)).await
    }

    /// The request is cancelled at the Unix time `expires_at`, or when the caller's token is revoked.
    fn start_request(
        self,
        mut pending_reply: PendingReply,
        disconnect_action: DisconnectAction,
        expires_at: Option<Seconds>,
    ) -> InFlightRequest {
        if let Some(expires_at) = expires_at {
            let lifetime = Duration::from_secs(expires_at.saturating_sub(clock::get_unix_seconds()));
            pending_reply =
                tokio::time::timeout(lifetime, pending_reply).map(|reply| reply.ok().flatten()).boxed();
        }
        let revocation =
            self.caller.token.as_ref().map_or(&self.listener.shutdown, |token| &token.cancellation);
        InFlightRequest::new(pending_reply, disconnect_action, revocation.clone())
    }
}

/// Responds with plain JSON if the reply is the first message. Switches to an event stream if another
/// message is queued first, or when a keep-alive is due.
async fn wait_for_response(
    mut request: InFlightRequest,
    send_queue: Arc<SendQueue>,
    generation: ProtocolGeneration,
) -> Response<ResponseBody> {
    let mut keep_alive = std::pin::pin!(tokio::time::sleep(KEEP_ALIVE_INTERVAL));
    let progress = std::future::poll_fn(|context| {
        let progress = request.poll_unpin(context);
        let can_respond = progress.is_ready()
            || send_queue.poll_has_items(context)
            // The queue is closed if the client does not accept event streams.
            || (keep_alive.poll_unpin(context).is_ready() && !send_queue.is_closed());
        if can_respond { Poll::Ready(progress) } else { Poll::Pending }
    });
    match progress.await {
        Poll::Pending => build_stream_response(EventStream::new(send_queue, Some(request))),
        Poll::Ready(Some(reply)) if send_queue.is_empty() => {
            send_queue.close_queue();
            build_json_response(get_reply_status(&reply, generation), reply)
        }
        Poll::Ready(reply) => {
            if let Some(reply) = reply {
                reply.enqueue_reply(&send_queue);
            }
            send_queue.close_queue();
            build_stream_response(EventStream::new(send_queue, None))
        }
    }
}

/// Returns `None` if there is no `Mcp-Session-Id` header.
fn parse_session_id(header_map: &HeaderMap) -> Result<Option<SessionId>, HttpError> {
    let Some(value) = header_map.get(&headers::SESSION_ID) else { return Ok(None) };
    let text = value.to_str().unwrap_or_default();
    SessionId::from_str_radix(text, 16).map(Some).map_err(|_| HttpError::UnknownSession)
}

fn accepts_event_stream(header_map: &HeaderMap) -> bool {
    let mut values = header_map.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).peekable();
    // `ends_with` matches what nearly every client sends, and is cheaper than `contains`.
    values.peek().is_none()
        || values.any(|media_types| {
            media_types.ends_with("text/event-stream")
                || media_types.contains("text/event-stream")
                || media_types.contains("*/*")
        })
}

/// Protocol version 2026-07-28 assigns HTTP statuses to some JSON-RPC errors.
fn get_reply_status(reply: &ClientReply, generation: ProtocolGeneration) -> StatusCode {
    const METHOD_NOT_FOUND: i32 = -32601;
    const INVALID_PARAMS: i32 = -32602;
    const HEADER_MISMATCH: i32 = -32020;
    const MISSING_CLIENT_CAPABILITY: i32 = -32021;
    const UNSUPPORTED_PROTOCOL_VERSION: i32 = -32022;

    let ReplyContent::Single(protocol::Response { id, outcome: Err(error) }) = &reply.content else {
        return StatusCode::OK;
    };
    match error.get_code().0 {
        _ if id.is_null() => StatusCode::BAD_REQUEST,
        _ if generation == ProtocolGeneration::Legacy => StatusCode::OK,
        METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        HEADER_MISMATCH | MISSING_CLIENT_CAPABILITY | UNSUPPORTED_PROTOCOL_VERSION => StatusCode::BAD_REQUEST,
        INVALID_PARAMS if error.to_string().contains("params._meta") => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
