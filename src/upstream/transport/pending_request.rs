//! One request to a server, from sending it until its reply.

use std::fmt::NumBuffer;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;

use super::connection::Connection;
use super::demultiplexer::{CallerIds, ReceiveQueue};
use super::http::ResponseStream;
use super::server_request::ServerRequest;
use crate::protocol::{Frame, Json, Notification, Object, Request, Response, RpcError, RpcResult};
use crate::upstream::error::UpstreamError;

/// How long an HTTP response may stay open after its reply, before it is closed.
const RESPONSE_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub enum UpstreamEvent {
    Reply(RpcResult),
    /// Progress, or a log message.
    Notification(Notification),
    ServerRequest(ServerRequest),
}

/// Dropping it before the reply cancels the request.
pub struct PendingRequest {
    connection: Arc<Connection>,
    id: u64,
    receive_queue: Arc<ReceiveQueue>,
    /// Only over Streamable HTTP.
    response_stream: Option<ResponseStream>,
    cancels_on_drop: bool,
}

impl PendingRequest {
    /// Allocates a request id. Nothing is sent yet.
    pub(super) fn new(
        connection: &Arc<Connection>,
        caller: Option<CallerIds>,
    ) -> Result<Self, UpstreamError> {
        let (id, receive_queue) = connection.demultiplexer.register_request(caller)?;
        Ok(Self {
            connection: connection.clone(),
            id,
            receive_queue,
            response_stream: None,
            cancels_on_drop: false,
        })
    }

    pub fn get_id(&self) -> u64 {
        self.id
    }

    /// Sends `params.with_changes(changes)`. `add_headers` receives those params, and is called only if
    /// the transport has headers.
    pub(super) fn send_request(
        mut self,
        method: &str,
        params: &Object,
        changes: &[(&str, Option<&Json>)],
        add_headers: impl FnOnce(&mut HeaderMap, &Object),
    ) -> Result<Self, UpstreamError> {
        let mut id_buffer = NumBuffer::new();
        let id = self.id.format_into(&mut id_buffer).as_bytes();
        let (message, params) = Request::encode_with_changes(id, method, params, changes);
        self.response_stream =
            self.connection.send_request(message, |headers| add_headers(headers, &params))?;
        // The specification forbids cancelling a handshake.
        self.cancels_on_drop = !matches!(method, "initialize" | "server/discover");
        Ok(self)
    }

    /// Cancel-safe: dropping the future loses no event.
    pub async fn next_event(&mut self) -> Result<UpstreamEvent, UpstreamError> {
        loop {
            match std::future::poll_fn(|context| self.poll_frame(context)).await? {
                Frame::Notification(notification) => return Ok(UpstreamEvent::Notification(notification)),
                Frame::Request(request) => {
                    return Ok(UpstreamEvent::ServerRequest(ServerRequest::new(&self.connection, request)));
                }
                Frame::Response(response) if self.is_answered_by(&response) => {
                    self.cancels_on_drop = false;
                    self.drain_response();
                    return Ok(UpstreamEvent::Reply(response.outcome));
                }
                other_response => self.connection.demultiplexer.route_frame(other_response),
            }
        }
    }

    /// For a request with no client: discards notifications, and gives server requests a default response.
    pub async fn wait_for_reply(&mut self) -> Result<RpcResult, UpstreamError> {
        loop {
            match self.next_event().await? {
                UpstreamEvent::Reply(result) => return Ok(result),
                UpstreamEvent::Notification(_) => {}
                UpstreamEvent::ServerRequest(request) => request.send_default_response(),
            }
        }
    }

    /// Waits for the first event of a `subscriptions/listen`. A reply means that it is not open.
    pub async fn wait_for_acknowledgement(&mut self) -> Result<Result<(), RpcError>, UpstreamError> {
        Ok(match self.next_event().await? {
            UpstreamEvent::Reply(Ok(_)) => Err(RpcError::new_internal("the server ended the subscription")),
            UpstreamEvent::Reply(Err(error)) => Err(error),
            UpstreamEvent::Notification(_) | UpstreamEvent::ServerRequest(_) => Ok(()),
        })
    }

    /// Polls the HTTP response, if there is one, and then the queue that the demultiplexer fills.
    fn poll_frame(&mut self, context: &mut Context) -> Poll<Result<Frame, UpstreamError>> {
        let demultiplexer = &self.connection.demultiplexer;
        while let Some(response_stream) = &mut self.response_stream
            && let Poll::Ready(item) = response_stream.poll_next_unpin(context)
        {
            let error = match item {
                Some(Ok(frame)) => match demultiplexer.handle_connection_frame(frame) {
                    Some(frame) => return Poll::Ready(Ok(frame)),
                    None => continue,
                },
                Some(Err(error)) => error,
                None => UpstreamError::outcome_unknown("ended its response without a reply"),
            };
            if error.has_details() {
                demultiplexer.log_line(&format!("(request {}) the server {error}", self.id));
            }
            self.response_stream = None;
            self.cancels_on_drop = false;
            return Poll::Ready(Err(error));
        }
        self.receive_queue.poll_next(context).map(|item| item.expect("a receive queue is never closed"))
    }

    /// An error on this request's own HTTP response counts with any id, since a server that cannot parse
    /// a request replies with a null id.
    fn is_answered_by(&self, response: &Response) -> bool {
        let response_id = response.id.as_escaped_str().unwrap_or(response.id.as_bytes());
        response_id == self.id.format_into(&mut NumBuffer::new()).as_bytes()
            || (response.outcome.is_err() && self.response_stream.is_some())
    }

    /// Reads an HTTP response to its end, so that its connection can be reused. Spawns a task only if the
    /// end has not arrived yet.
    fn drain_response(&mut self) {
        let Some(mut response_stream) = self.response_stream.take() else { return };
        let demultiplexer = &self.connection.demultiplexer;
        while let Some(item) = response_stream.next().now_or_never() {
            let Some(Ok(frame)) = item else { return };
            demultiplexer.handle_connection_frame(frame);
        }
        let demultiplexer = demultiplexer.clone();
        tokio::spawn(tokio::time::timeout(RESPONSE_DRAIN_TIMEOUT, async move {
            while let Some(Ok(frame)) = response_stream.next().await {
                demultiplexer.handle_connection_frame(frame);
            }
        }));
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        let demultiplexer = &self.connection.demultiplexer;
        demultiplexer.unregister_request(self.id);
        while let Some(unread_item) = self.receive_queue.pop_item() {
            match unread_item {
                Ok(Frame::Response(_)) => self.cancels_on_drop = false,
                // The server waits for a response to each of its requests.
                Ok(request @ Frame::Request(_)) => demultiplexer.queue_background_frame(request),
                _ => {}
            }
        }
        if self.cancels_on_drop
            && self.connection.needs_cancel_notification()
            && !demultiplexer.closed.is_cancelled()
        {
            let params = Object::from_members([("requestId", &Json::from_value(&self.id))]);
            self.connection
                .send_in_background(Notification::new("notifications/cancelled", params).to_bytes());
        }
    }
}
