//! A request from a server to its client: elicitation, sampling, roots or ping.

use std::sync::Arc;

use rmcp::model::ErrorCode;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use crate::protocol::{Json, Object, Request, Response, RpcError, RpcResult};

/// Dropping it without a response sends an error, so the server never waits forever.
pub struct ServerRequest {
    connection: Arc<Connection>,
    pub request: Request,
    /// Cancelled when the server cancels the request, the connection closes, or a response is sent.
    pub cancellation: CancellationToken,
}

impl ServerRequest {
    pub fn new(connection: &Arc<Connection>, request: Request) -> Self {
        let cancellation = connection.demultiplexer.register_server_request(&request.id);
        Self { connection: connection.clone(), request, cancellation }
    }

    pub fn send_response(self, result: RpcResult) {
        self.write_response(result);
    }

    /// Responds without a client. `roots/list` gets an empty list, which more servers handle than an error.
    pub fn send_default_response(self) {
        match self.request.method.as_str() {
            "ping" => self.send_response(Ok(Object::default())),
            "roots/list" => {
                self.send_response(Ok(Object::from_members([("roots", &Json::from_item_refs([]))])))
            }
            _ => drop(self),
        }
    }

    /// Does nothing if `cancellation` is cancelled.
    fn write_response(&self, result: RpcResult) {
        if !self.cancellation.is_cancelled() {
            self.connection.demultiplexer.cancel_server_request(&self.request.id);
            self.connection
                .send_in_background(Response { id: self.request.id.clone(), outcome: result }.to_bytes());
        }
    }
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        let message =
            format!("cannot attribute this request to a client that supports {}", self.request.method);
        self.write_response(Err(RpcError::new(ErrorCode::METHOD_NOT_FOUND, message)));
    }
}
