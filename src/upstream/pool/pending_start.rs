//! The task that starts an instance, and the lease requests that wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::lease::Lease;
use crate::config::ConfigDuration;
use crate::launch::{LaunchConfig, LaunchTarget};
use crate::upstream::error::UpstreamError;
use crate::upstream::instance::{Initiator, Instance, StartParams, start_instance};
use crate::upstream::lease_request::{LeasePurpose, LeaseRequest};
use crate::upstream::resources::ServerResources;

/// How long a list request waits for a server with no saved catalog, measured from the server's start.
pub const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
/// A start continues for this many times `connect_timeout`, because it may have to download the server.
const START_TIMEOUT_FACTOR: u32 = 10;

pub(super) type LeaseSender = oneshot::Sender<Result<Lease, UpstreamError>>;

pub enum StartOutcome {
    Started(Arc<Instance>),
    /// Nothing was started. The fetched secrets give the launch a new id, which may have an instance.
    SecretsFetched(Arc<LaunchConfig>),
    Failed(UpstreamError),
}

pub(super) struct WaitingRequest {
    pub request: LeaseRequest,
    pub reply: LeaseSender,
    pub deadline: Instant,
}

/// Dropping it aborts the start.
pub(super) struct PendingStart {
    pub launch: Arc<LaunchConfig>,
    pub initiator: Option<Initiator>,
    pub waiters: Vec<WaitingRequest>,
    started_at: Instant,
    _task: AbortOnDropHandle<()>,
}

impl PendingStart {
    /// Starts an instance after `delay`, and passes the outcome to `report_outcome`.
    pub fn spawn_task(
        resources: Arc<ServerResources>,
        params: StartParams,
        delay: Duration,
        report_outcome: impl FnOnce(StartOutcome) + Send + 'static,
    ) -> Self {
        Self {
            launch: params.launch.clone(),
            initiator: params.initiator.clone(),
            waiters: Vec::new(),
            started_at: Instant::now(),
            _task: AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                report_outcome(run_start(resources, params).await.unwrap_or_else(StartOutcome::Failed));
            })),
        }
    }

    /// Until when `request` may wait for this start.
    pub fn get_deadline(&self, request: &LeaseRequest) -> Result<Instant, UpstreamError> {
        if request.purpose != LeasePurpose::FetchCatalog {
            return Ok(Instant::now() + request.launch.connect_timeout);
        }
        let deadline = self.started_at + LISTING_TIMEOUT;
        if deadline <= Instant::now() {
            return Err(build_start_timeout_error(LISTING_TIMEOUT));
        }
        Ok(deadline)
    }

    pub fn has_waiting_call(&self) -> bool {
        self.waiters.iter().any(|waiter| waiter.request.purpose == LeasePurpose::Call)
    }

    /// Removes the requests that were cancelled, and fails those whose deadline is not after `now`.
    pub fn remove_expired_waiters(&mut self, now: Instant) {
        for waiter in self.waiters.extract_if(.., |waiter| waiter.reply.is_closed() || waiter.deadline <= now)
        {
            let _ = waiter.reply.send(Err(build_start_timeout_error(waiter.request.launch.connect_timeout)));
        }
    }
}

async fn run_start(
    resources: Arc<ServerResources>,
    params: StartParams,
) -> Result<StartOutcome, UpstreamError> {
    if let LaunchTarget::AwaitingSecrets(fetch_secrets) = &params.launch.target {
        let launch = fetch_secrets().await.map_err(UpstreamError::from_launch_error)?;
        return Ok(StartOutcome::SecretsFetched(Arc::new(launch)));
    }
    let start_timeout = params.launch.connect_timeout * START_TIMEOUT_FACTOR;
    match tokio::time::timeout(start_timeout, Box::pin(start_instance(resources, params))).await {
        Ok(result) => result.map(StartOutcome::Started),
        Err(_) => Err(build_start_timeout_error(start_timeout)),
    }
}

fn build_start_timeout_error(timeout: Duration) -> UpstreamError {
    UpstreamError::not_sent(format!(
        "did not start within {}; try again, see `mcphub logs` for it, or raise `connect_timeout`",
        round_duration(timeout)
    ))
}

/// Rounds `duration` up to a multiple of 100 ms, for a message.
pub(super) fn round_duration(duration: Duration) -> ConfigDuration {
    ConfigDuration(Duration::from_millis(duration.as_millis().next_multiple_of(100) as u64))
}
