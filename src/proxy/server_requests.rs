//! Sends a server's requests (elicitation, sampling, roots) to a client that uses the `initialize` handshake.

use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::digest::generate_random_bytes;
use crate::protocol::{Capabilities, Json, Notification, Object, Request, Response, RpcResult, SendQueue};
use crate::upstream::ServerRequest;

/// The requests that one client has not answered yet.
#[derive(Default)]
pub(super) struct ServerRequestTable {
    last_id: AtomicU64,
    response_senders: Mutex<HashMap<u64, oneshot::Sender<RpcResult>>>,
}

impl ServerRequestTable {
    /// For a session that several replicas serve, where a response may reach another replica than the one that asked.
    pub fn with_random_ids() -> Self {
        // JavaScript clients need ids below 2^53.
        Self { last_id: (u64::from_be_bytes(generate_random_bytes()) >> 14).into(), ..Self::default() }
    }

    pub fn complete_request(&self, response: Response) {
        if let Ok(id) = response.id.deserialize_as::<u64>()
            && let Some(sender) = self.response_senders.lock().remove(&id)
        {
            // The call may have ended meanwhile.
            let _ = sender.send(response.outcome);
        }
    }

    pub fn fail_all_requests(&self) {
        self.response_senders.lock().clear();
    }
}

pub(super) struct ServerRequestSender {
    pub table: Arc<ServerRequestTable>,
    pub capabilities: Capabilities,
    pub queue: Arc<SendQueue>,
    /// Used if `queue` is closed or full.
    pub fallback_queue: Option<Arc<SendQueue>>,
    /// How long `relay_request` waits for the client.
    pub timeout: Duration,
}

impl ServerRequestSender {
    /// Relays `request` and its response in a task of its own, because on a shared connection the call that carried the
    /// request may end first.
    pub fn relay_request(self, request: ServerRequest) {
        tokio::spawn(async move {
            let response = tokio::time::timeout(
                self.timeout,
                self.send_request(&request.request.method, &request.request.params),
            );
            match request.cancellation.run_until_cancelled(response).await {
                Some(Ok(Some(response))) => request.send_response(response),
                _ => request.send_default_response(),
            }
        });
    }

    /// `None` if the client does not support `method`, cannot be reached, or disconnects. Dropping the future cancels
    /// the request.
    pub async fn send_request(&self, method: &str, params: &Object) -> Option<RpcResult> {
        if !self.capabilities.supports_method(method) {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        let id = self.table.last_id.fetch_add(1, Relaxed) + 1;
        self.table.response_senders.lock().insert(id, sender);
        let _cancel_guard = DropGuard::new(id, |id| {
            if self.table.response_senders.lock().remove(&id).is_some() {
                let params = Object::from_members([("requestId", &Json::from_value(&id))]);
                self.send_message(Notification::new("notifications/cancelled", params).to_bytes());
            }
        });
        if !self.send_message(Request::encode_parts(id.to_string().as_bytes(), method, params)) {
            return None;
        }
        receiver.await.ok()
    }

    fn send_message(&self, message: Bytes) -> bool {
        self.queue.send_message(message.clone())
            || self.fallback_queue.as_ref().is_some_and(|queue| queue.send_message(message))
    }
}
