//! Reaches an identity's session actor, which is started on first use.
//!
//! An actor takes about 8 KB. So on a hub with many identities, one that holds nothing but view handles, which its HTTP
//! sessions hold too, is stopped after each use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::actor::{SessionActor, SessionMessage};
use crate::actor::{ActorAddress, ActorUnavailable, Supervisor};
use crate::config::Rate;
use crate::protocol::run_blocking;
use crate::proxy::{CallError, SessionHandle, SuspendedCall};
use crate::upstream::{ConnectionKind, Lease, LeaseRequest, Upstream, UpstreamError};
use crate::view::{ViewCache, ViewParams, ViewWithHandle};

/// Above this number of identities, idle actors are stopped.
const HIGH_LOAD_IDENTITY_COUNT: usize = 128;

pub(super) struct SessionActorHandle {
    supervisor: Supervisor,
    views: Arc<ViewCache>,
    /// Of the whole hub.
    identity_count: Arc<AtomicUsize>,
    actor: Mutex<Option<RunningActor>>,
}

struct RunningActor {
    address: ActorAddress<SessionMessage>,
    /// Whether it has been given rate limits or suspended calls, which would be lost if it stopped.
    is_stateful: bool,
}

impl SessionActorHandle {
    pub fn new(supervisor: Supervisor, views: Arc<ViewCache>, identity_count: Arc<AtomicUsize>) -> Self {
        Self { supervisor, views, identity_count, actor: Mutex::default() }
    }

    pub fn cancel_suspended_calls(&self) {
        self.cast_if_running(SessionMessage::CancelSuspendedCalls);
    }

    fn get_address(&self) -> ActorAddress<SessionMessage> {
        self.ensure_running(&mut self.actor.lock()).address.clone()
    }

    /// The actor is never stopped after this.
    fn get_stateful_address(&self) -> ActorAddress<SessionMessage> {
        let mut slot = self.actor.lock();
        let actor = self.ensure_running(&mut slot);
        actor.is_stateful = true;
        actor.address.clone()
    }

    fn ensure_running<'a>(&self, slot: &'a mut Option<RunningActor>) -> &'a mut RunningActor {
        slot.get_or_insert_with(|| RunningActor {
            address: self.supervisor.spawn_actor(SessionActor),
            is_stateful: false,
        })
    }

    fn cast_if_running(&self, message: SessionMessage) {
        if let Some(actor) = &*self.actor.lock() {
            actor.address.cast_message(message);
        }
    }

    /// Call it only after a reply: an actor that is stopped before it has started discards its mailbox.
    fn stop_if_idle(&self, connection_kind: ConnectionKind) {
        if connection_kind == ConnectionKind::HttpSession
            && self.identity_count.load(Relaxed) > HIGH_LOAD_IDENTITY_COUNT
        {
            self.actor.lock().take_if(|actor| !actor.is_stateful);
        }
    }

    async fn find_or_build_view(&self, params: ViewParams) -> Result<ViewWithHandle, ActorUnavailable> {
        let address = self.get_address();
        if let Some(handle) =
            address.call_actor(|reply| SessionMessage::GetView(params.clone(), reply)).await?
            && let Some(view) = handle.get_current_view()
        {
            return Ok((view, handle));
        }
        let (views, build_params) = (self.views.clone(), params.clone());
        let (view, handle) = run_blocking(move || views.get_or_build_view(&build_params)).await;
        address.cast_message(SessionMessage::InsertView(params, handle.clone()));
        Ok((view, handle))
    }
}

impl SessionHandle for SessionActorHandle {
    fn fetch_view(
        &self,
        params: ViewParams,
        connection_kind: ConnectionKind,
    ) -> BoxFuture<'_, Result<ViewWithHandle, ActorUnavailable>> {
        self.find_or_build_view(params).inspect(move |_| self.stop_if_idle(connection_kind)).boxed()
    }

    fn charge_rates(&self, rates: Vec<Rate>) -> BoxFuture<'_, Result<(), CallError>> {
        Box::pin(async {
            let address = self.get_stateful_address();
            Ok(address.call_actor(|reply| SessionMessage::ChargeRates(rates, reply)).await??)
        })
    }

    fn acquire_lease<'a>(
        &'a self,
        upstream: &'a Upstream,
        request: LeaseRequest,
    ) -> BoxFuture<'a, Result<Lease, UpstreamError>> {
        let connection_kind = request.client.get_caller_info().connection_kind;
        Box::pin(async move {
            let address = self.get_address();
            let send_through_actor = |message| {
                address.cast_message(SessionMessage::RequestLease(upstream.clone(), Box::new(message)))
            };
            let outcome = upstream.acquire_lease(request, send_through_actor).await;
            self.stop_if_idle(connection_kind);
            outcome
        })
    }

    fn suspend_call(&self, id: u64, call: SuspendedCall) {
        self.get_stateful_address().cast_message(SessionMessage::SuspendCall(id, Box::new(call)));
    }

    fn take_suspended_call(&self, id: u64) -> BoxFuture<'_, Option<SuspendedCall>> {
        Box::pin(async move {
            let address = self.get_stateful_address();
            Some(*address.call_actor(|reply| SessionMessage::TakeSuspendedCall(id, reply)).await.ok()??)
        })
    }

    fn remove_client(&self, client_id: u64) {
        self.cast_if_running(SessionMessage::RemoveClient(client_id));
    }
}
