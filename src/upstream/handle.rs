//! The handle through which callers reach one server's actor.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::actor::UpstreamMessage;
use super::error::UpstreamError;
use super::lease_request::LeaseRequest;
use super::pool::{Lease, WeakLease};
use super::status::UpstreamStatus;
use crate::actor::ActorAddress;
use crate::launch::LaunchConfig;

/// The limit on leases of one server, for all callers together. One caller's limit is under half of it.
pub const MAX_CALLS_PER_SERVER: usize = 32_768;

#[derive(Clone)]
pub struct Upstream {
    actor: ActorAddress<UpstreamMessage>,
    /// A permit is taken before each lease request, which also bounds the actor's mailbox.
    call_permits: Arc<Semaphore>,
}

impl Upstream {
    pub(super) fn new(actor: ActorAddress<UpstreamMessage>) -> Self {
        Self { actor, call_permits: Arc::new(Semaphore::new(MAX_CALLS_PER_SERVER)) }
    }

    /// Leases an instance for the caller in `request`, and starts one if necessary.
    /// `send_message` must get its message to [`Self::cast_message`]. The caller's session actor does that.
    pub async fn acquire_lease(
        &self,
        request: LeaseRequest,
        send_message: impl FnOnce(UpstreamMessage),
    ) -> Result<Lease, UpstreamError> {
        let permit = self.try_acquire_permit()?;
        let (reply, response) = tokio::sync::oneshot::channel();
        send_message(UpstreamMessage::AcquireLease(request, reply));
        let lease = response.await.map_err(|_| crate::actor::ActorUnavailable)??;
        Ok(lease.with_permit(permit))
    }

    /// Leases the same instance again without a message. On `None`, call [`Self::acquire_lease`].
    pub fn upgrade_lease(&self, weak_lease: &WeakLease) -> Option<Lease> {
        let permit = self.try_acquire_permit().ok()?;
        Some(weak_lease.upgrade()?.with_permit(permit))
    }

    /// The status of the instances of `launch`, or of all instances.
    pub async fn get_status(&self, launch: Option<&LaunchConfig>) -> UpstreamStatus {
        let launch_id = launch.map(|launch| launch.id);
        self.actor.call_actor(|reply| UpstreamMessage::GetStatus(launch_id, reply)).await.unwrap_or_default()
    }

    pub fn cast_message(&self, message: UpstreamMessage) {
        self.actor.cast_message(message);
    }

    fn try_acquire_permit(&self) -> Result<OwnedSemaphorePermit, UpstreamError> {
        self.call_permits.clone().try_acquire_owned().map_err(|_| {
            UpstreamError::not_sent(format!(
                "has reached its limit of {MAX_CALLS_PER_SERVER} calls in flight; retry later"
            ))
        })
    }
}
