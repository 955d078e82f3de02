//! A request that is in progress on an HTTP connection, and what happens to it if the connection closes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::inbound::message::{ClientReply, PendingReply};
use crate::protocol::ProtocolGeneration;

/// What dropping an incomplete [`InFlightRequest`] does.
#[derive(Clone, Copy, PartialEq)]
pub enum DisconnectAction {
    Cancel,
    RunToCompletion,
}

impl From<ProtocolGeneration> for DisconnectAction {
    /// A disconnect is a cancellation only in protocol version 2026-07-28.
    fn from(generation: ProtocolGeneration) -> Self {
        match generation {
            ProtocolGeneration::Modern => Self::Cancel,
            ProtocolGeneration::Legacy => Self::RunToCompletion,
        }
    }
}

/// Resolves to the reply, or to `None` if the request was cancelled.
pub struct InFlightRequest {
    /// `None` after completion.
    pending_reply: Option<PendingReply>,
    disconnect_action: DisconnectAction,
}

impl InFlightRequest {
    /// `revocation` cancels the request. It fires when the caller's token stops being valid.
    pub fn new(
        pending_reply: PendingReply,
        disconnect_action: DisconnectAction,
        revocation: CancellationToken,
    ) -> Self {
        let revocable_reply = async move {
            // Revocation is checked first, so that a reply that is ready at the same time is not sent.
            tokio::select! {
                biased;
                () = revocation.cancelled() => None,
                reply = pending_reply => reply,
            }
        };
        Self { pending_reply: Some(revocable_reply.boxed()), disconnect_action }
    }
}

impl Future for InFlightRequest {
    type Output = Option<ClientReply>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<ClientReply>> {
        let Some(pending_reply) = &mut self.pending_reply else { return Poll::Ready(None) };
        let reply = ready!(pending_reply.poll_unpin(context));
        self.pending_reply = None;
        Poll::Ready(reply)
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        if self.disconnect_action == DisconnectAction::RunToCompletion
            && let Some(pending_reply) = self.pending_reply.take()
        {
            tokio::spawn(pending_reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Json, Object, Response};
    use crate::session::ClientResponse;

    #[tokio::test]
    async fn revocation_suppresses_a_reply_that_is_already_available() {
        for is_revoked in [false, true] {
            let revocation = CancellationToken::new();
            let response = Response { id: Json::NULL, outcome: Ok(Object::default()) };
            let reply =
                std::future::ready(Some(ClientResponse { response, held_bytes: None }.into())).boxed();
            let request = InFlightRequest::new(reply, DisconnectAction::Cancel, revocation.clone());
            if is_revoked {
                revocation.cancel();
            }
            assert_eq!(request.await.is_none(), is_revoked);
        }
    }
}
