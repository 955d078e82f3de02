//! The upstream actor, which serializes all access to one server's pool. Its handlers do no I/O.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::error::UpstreamError;
use super::lease_request::{ClientHandle, LeaseRequest};
use super::pool::{Lease, Pool, PoolKey, StartOutcome};
use super::resources::ServerResources;
use super::status::UpstreamStatus;
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::protocol::Capabilities;

pub enum UpstreamMessage {
    AcquireLease(LeaseRequest, oneshot::Sender<Result<Lease, UpstreamError>>),
    /// Sent by the task that starts an instance.
    StartFinished(PoolKey, StartOutcome),
    /// Someone has logged in or out.
    LoginsChanged,
    /// Reads the catalog again in the background, as a client with these capabilities.
    RefreshCatalog(Arc<LaunchConfig>, Capabilities),
    /// Stops the instances of the identity with this id, whose token has been revoked.
    ReleaseIdentity(u64),
    /// The digest of the server's new settings, or `None` if it was removed or disabled.
    Reconfigure(Option<Digest>),
    RootsChanged(Arc<dyn ClientHandle>),
    /// Reports on the instances with this launch id, or on all.
    GetStatus(Option<Digest>, oneshot::Sender<UpstreamStatus>),
    /// Stops idle instances, and fails the lease requests whose deadline has passed.
    Sweep,
    StopAll,
}

#[derive(Clone)]
pub(super) struct UpstreamActor {
    pub resources: Arc<ServerResources>,
}

impl Actor for UpstreamActor {
    type Msg = UpstreamMessage;
    type State = Pool;
    type Arguments = ();

    async fn pre_start(&self, actor: ActorRef<UpstreamMessage>, (): ()) -> Result<Pool, ActorProcessingErr> {
        let report_start = move |key, outcome| drop(actor.cast(UpstreamMessage::StartFinished(key, outcome)));
        Ok(Pool::new(self.resources.clone(), Arc::new(report_start)))
    }

    async fn handle(
        &self,
        _: ActorRef<UpstreamMessage>,
        message: UpstreamMessage,
        pool: &mut Pool,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            UpstreamMessage::AcquireLease(request, reply) => pool.handle_lease_request(request, reply),
            UpstreamMessage::StartFinished(key, outcome) => pool.handle_start_finished(key, outcome),
            UpstreamMessage::LoginsChanged => pool.handle_logins_changed(),
            UpstreamMessage::RefreshCatalog(launch, capabilities) => {
                pool.refresh_catalog(launch, capabilities)
            }
            UpstreamMessage::ReleaseIdentity(identity_id) => pool.release_identity(identity_id),
            UpstreamMessage::Reconfigure(config_digest) => pool.apply_config_digest(config_digest),
            UpstreamMessage::RootsChanged(client) => pool.notify_roots_changed(client.get_caller_info()),
            UpstreamMessage::GetStatus(launch_id, reply) => drop(reply.send(pool.get_status(launch_id))),
            UpstreamMessage::Sweep => pool.remove_unused_instances(),
            UpstreamMessage::StopAll => pool.stop_all(),
        }
        Ok(())
    }
}
