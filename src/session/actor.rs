//! The session actor. There is one for each identity. It owns that identity's view handles, rate limits and suspended
//! calls, and requests its leases from the upstream actors.

use std::sync::Arc;

use foldhash::HashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::rate_limiter::RateLimiter;
use crate::config::Rate;
use crate::proxy::{LimitError, SuspendedCall};
use crate::upstream::{Upstream, UpstreamMessage};
use crate::view::{ViewHandle, ViewParams};

/// A further call is cancelled, and its retry is told to start again.
const MAX_SUSPENDED_CALLS: usize = 1024;

pub(super) enum SessionMessage {
    GetView(ViewParams, oneshot::Sender<Option<Arc<ViewHandle>>>),
    /// The caller builds a missing view, because that is too slow for a message handler.
    InsertView(ViewParams, Arc<ViewHandle>),
    ChargeRates(Vec<Rate>, oneshot::Sender<Result<(), LimitError>>),
    /// The message carries the caller's reply channel, so the lease goes straight to the caller.
    RequestLease(Upstream, Box<UpstreamMessage>),
    SuspendCall(u64, Box<SuspendedCall>),
    TakeSuspendedCall(u64, oneshot::Sender<Option<Box<SuspendedCall>>>),
    ExpireSuspendedCall(u64),
    CancelSuspendedCalls,
    RemoveClient(u64),
}

#[derive(Default)]
pub(super) struct SessionState {
    views: HashMap<ViewParams, Arc<ViewHandle>>,
    rate_limiter: RateLimiter,
    suspended_calls: HashMap<u64, Box<SuspendedCall>>,
}

#[derive(Clone)]
pub(super) struct SessionActor;

impl Actor for SessionActor {
    type Msg = SessionMessage;
    type State = SessionState;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<SessionMessage>,
        (): (),
    ) -> Result<SessionState, ActorProcessingErr> {
        Ok(SessionState::default())
    }

    // A reply fails only if its caller has gone, which needs no handling.
    async fn handle(
        &self,
        myself: ActorRef<SessionMessage>,
        message: SessionMessage,
        state: &mut SessionState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SessionMessage::GetView(params, reply) => drop(reply.send(state.views.get(&params).cloned())),
            SessionMessage::InsertView(params, handle) => drop(state.views.insert(params, handle)),
            SessionMessage::ChargeRates(rates, reply) => {
                drop(reply.send(state.rate_limiter.charge_rates(&rates)))
            }
            SessionMessage::RequestLease(upstream, message) => upstream.cast_message(*message),
            SessionMessage::SuspendCall(id, call) => {
                if state.suspended_calls.len() < MAX_SUSPENDED_CALLS {
                    myself.send_after(call.get_remaining_time(), move || {
                        SessionMessage::ExpireSuspendedCall(id)
                    });
                    state.suspended_calls.insert(id, call);
                }
            }
            SessionMessage::TakeSuspendedCall(id, reply) => {
                drop(reply.send(state.suspended_calls.remove(&id)))
            }
            SessionMessage::ExpireSuspendedCall(id) => drop(state.suspended_calls.remove(&id)),
            SessionMessage::CancelSuspendedCalls => state.suspended_calls.clear(),
            SessionMessage::RemoveClient(client_id) => {
                state.views.retain(|params, _| params.client_id != Some(client_id));
                state.suspended_calls.retain(|_, call| call.client_id != client_id);
            }
        }
        Ok(())
    }
}
