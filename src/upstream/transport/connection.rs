//! The interface that all transports have in common.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::context::TransportContext;
use super::demultiplexer::Demultiplexer;
use super::http::{HttpSession, ResponseStream, connect_sse};
use super::stdio::spawn_process;
use crate::launch::{LaunchConfig, LaunchTarget};
use crate::protocol::{McpVersion, Notification, Object, SendQueue};
use crate::upstream::error::{DeliveryStatus, UpstreamError};

/// Dropping it stops the process or ends the HTTP session.
pub struct Connection {
    pub demultiplexer: Arc<Demultiplexer>,
    transport: Transport,
}

enum Transport {
    /// Stdio or HTTP+SSE. One task writes the queue's messages, and another feeds the demultiplexer.
    Channel(Arc<SendQueue>),
    /// Streamable HTTP, where each request has its own response stream.
    Http(Arc<HttpSession>),
}

impl Connection {
    /// A process without a `cwd` runs in the directory `work_dir_name` of `context.work_root`.
    pub async fn open_connection(
        launch: &Arc<LaunchConfig>,
        work_dir_name: &str,
        context: &TransportContext,
    ) -> Result<Arc<Self>, UpstreamError> {
        let demultiplexer = Arc::new(Demultiplexer::new(context.log.clone(), launch.clone()));
        let transport = match &launch.target {
            LaunchTarget::Process(process) => {
                Transport::Channel(spawn_process(process, work_dir_name, context, &demultiplexer)?)
            }
            LaunchTarget::Remote(remote) => {
                let endpoint = context.endpoints.get_endpoint(launch, remote).await?;
                if remote.is_sse {
                    Transport::Channel(connect_sse(endpoint, &demultiplexer).await?)
                } else {
                    Transport::Http(HttpSession::new(
                        endpoint,
                        demultiplexer.clone(),
                        context.cleanup_tasks.clone(),
                    ))
                }
            }
            LaunchTarget::AwaitingSecrets(_) => {
                unreachable!("the pool fetches secrets before it starts an instance")
            }
        };
        Ok(Arc::new(Self { demultiplexer, transport }))
    }

    /// Sets the `MCP-Protocol-Version` header of later HTTP requests. `initialize` is sent with `None`.
    pub fn set_protocol_version(&self, version: Option<McpVersion>) {
        if let Transport::Http(session) = &self.transport {
            session.set_protocol_version(version);
        }
    }

    /// Opens the GET stream on which a legacy HTTP server sends messages outside any request.
    pub fn open_event_stream(&self, announces_changes: bool) {
        if let Transport::Http(session) = &self.transport {
            session.open_event_stream(announces_changes);
        }
    }

    /// Sends a notification without params. Over Streamable HTTP, waits for the response status.
    pub async fn send_notification(&self, method: &str) -> Result<(), UpstreamError> {
        let message = Notification::new(method, Object::default()).to_bytes();
        match &self.transport {
            Transport::Channel(send_queue) => self.enqueue_message(send_queue, message),
            Transport::Http(session) => session.post_message(message).await,
        }
    }

    /// Sends a notification or response without waiting, and ignores errors.
    pub fn send_in_background(&self, message: Bytes) {
        match &self.transport {
            Transport::Channel(send_queue) => drop(self.enqueue_message(send_queue, message)),
            Transport::Http(session) => session.post_in_background(message),
        }
    }

    /// Only Streamable HTTP calls `add_headers` and returns a stream. The other transports reply through
    /// the demultiplexer.
    pub(super) fn send_request(
        &self,
        message: Bytes,
        add_headers: impl FnOnce(&mut HeaderMap),
    ) -> Result<Option<ResponseStream>, UpstreamError> {
        match &self.transport {
            Transport::Channel(send_queue) => self.enqueue_message(send_queue, message).map(|()| None),
            Transport::Http(session) => Ok(Some(session.send_request(message, add_headers))),
        }
    }

    fn enqueue_message(&self, send_queue: &SendQueue, message: Bytes) -> Result<(), UpstreamError> {
        if send_queue.send_message(message) {
            return Ok(());
        }
        // The queue is full, or the connection has closed since the request was registered.
        Err(match self.demultiplexer.get_close_error() {
            Some(error) => error.with_delivery(DeliveryStatus::InstanceClosed),
            None => UpstreamError::not_sent("is not reading its input; try again later"),
        })
    }

    /// False in 2026-07-28 over HTTP, where closing the response stream cancels a request.
    pub(super) fn needs_cancel_notification(&self) -> bool {
        !matches!(&self.transport, Transport::Http(session) if session.is_modern())
    }

    /// Fails the pending requests, and stops the process or ends the HTTP session.
    pub fn close_connection(&self) {
        let was_open = self.demultiplexer.close_with_error(UpstreamError::outcome_unknown("was stopped"));
        if was_open && let Transport::Http(session) = &self.transport {
            session.end_session();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close_connection();
    }
}
