//! The pool of one server: grants leases, and starts and stops instances.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::backoff::StartBackoff;
use super::key::PoolKey;
use super::lease::Lease;
use super::pending_start::{LeaseSender, PendingStart, StartOutcome, WaitingRequest, round_duration};
use super::pooled_instance::PooledInstance;
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::protocol::Capabilities;
use crate::protocol::ProtocolGeneration::{Legacy, Modern};
use crate::upstream::error::{DeliveryStatus, UpstreamError};
use crate::upstream::instance::{Instance, StartParams};
use crate::upstream::lease_request::{LeasePurpose, LeaseRequest};
use crate::upstream::resources::ServerResources;
use crate::upstream::sharing::{CallerInfo, SharingScope};
use crate::upstream::status::UpstreamStatus;

/// A call waits for a backoff delay up to this long, and fails at once during a longer one.
const MAX_BACKOFF_WAIT: Duration = Duration::from_secs(2);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(3600);
const LOST_STATE_TTL: Duration = Duration::from_secs(24 * 3600);

/// Passes the outcome of a start task back to [`Pool::handle_start_finished`].
type StartCallback = Arc<dyn Fn(PoolKey, StartOutcome) + Send + Sync>;

pub struct Pool {
    resources: Arc<ServerResources>,
    report_start: StartCallback,
    starting: HashMap<PoolKey, PendingStart>,
    running: HashMap<PoolKey, PooledInstance>,
    /// Removed instances that still have leases.
    draining: Vec<PooledInstance>,
    /// The scopes whose next lease has `was_reset`, and when each lost its instance.
    lost_state: HashMap<SharingScope, Instant>,
    backoff: StartBackoff,
    refreshed_at: HashMap<PoolKey, Instant>,
    /// `None` until the config is reloaded, and `Some(None)` if the server was then removed or disabled.
    config_digest: Option<Option<Digest>>,
    is_stopped: bool,
}

impl Pool {
    pub fn new(resources: Arc<ServerResources>, report_start: StartCallback) -> Self {
        Self {
            resources,
            report_start,
            starting: HashMap::default(),
            running: HashMap::default(),
            draining: Vec::new(),
            lost_state: HashMap::default(),
            backoff: StartBackoff::default(),
            refreshed_at: HashMap::default(),
            config_digest: None,
            is_stopped: false,
        }
    }

    /// Replies at once if an instance is running or none can start, and otherwise when the start ends.
    pub fn handle_lease_request(&mut self, mut request: LeaseRequest, reply: LeaseSender) {
        self.release_previous_instance(&mut request);
        if let Some(lease) = self.lease_running_instance(&request) {
            let _ = reply.send(Ok(lease));
            return;
        }
        match self.get_or_begin_start(&request) {
            Ok((start, deadline)) => start.waiters.push(WaitingRequest { request, reply, deadline }),
            Err(error) => drop(reply.send(Err(error))),
        }
    }

    fn lease_running_instance(&mut self, request: &LeaseRequest) -> Option<Lease> {
        // The key depends on the server's protocol generation, which only a running instance knows.
        for generation in [Legacy, Modern] {
            let key = PoolKey::new(request, generation);
            let Some(pooled) = self.running.get_mut(&key) else { continue };
            if pooled.instance.is_closed() || pooled.leases.is_closed() {
                self.remove_instance(&key);
            } else if generation == Legacy || pooled.instance.get_generation() == Modern {
                let mut lease = pooled.create_lease(request);
                if request.purpose == LeasePurpose::Call {
                    lease.was_reset = self.lost_state.remove(&key.scope).is_some();
                }
                return Some(lease);
            }
        }
        None
    }

    /// A changed secret or login changes the launch id, so the client will not use its old instance again.
    fn release_previous_instance(&mut self, request: &mut LeaseRequest) {
        // The id is not final until the secrets are fetched.
        if request.launch.is_awaiting_secrets() {
            return;
        }
        let Some(launch_id) = request.previous_launch_id.take_if(|id| *id != request.launch.id) else {
            return;
        };
        for generation in [Legacy, Modern] {
            let key = PoolKey { launch_id, ..PoolKey::new(request, generation) };
            let Some(pooled) = self.running.get_mut(&key) else { continue };
            if pooled.detach_client(request.client.get_caller_info()) {
                self.lost_state.insert(key.scope.clone(), Instant::now());
            }
            if key.scope != SharingScope::All && !pooled.has_attached_client() {
                self.remove_instance(&key);
            }
            return;
        }
    }

    /// The start that `request` must wait for, and its deadline.
    fn get_or_begin_start(
        &mut self,
        request: &LeaseRequest,
    ) -> Result<(&mut PendingStart, Instant), UpstreamError> {
        if request.purpose == LeasePurpose::UseRunning || self.is_stopped {
            return Err(UpstreamError::not_sent("is not running"));
        }
        let launch_id = request.launch.id;
        let key = match request.generation {
            Some(generation) => PoolKey::new(request, generation),
            // Any start of this launch determines the generation for all callers.
            None => match self.starting.keys().find(|key| key.launch_id == launch_id) {
                Some(key) => key.clone(),
                None => PoolKey::new(request, Legacy),
            },
        };
        if !self.starting.contains_key(&key) {
            let delay = self.get_start_delay(request, &key.scope)?;
            self.ensure_instance_capacity(&request.launch)?;
            self.begin_start(key.clone(), StartParams::from_lease_request(request, &key.scope), delay);
        }
        if request.purpose == LeasePurpose::FetchCatalog
            && let Some(error) = self.backoff.get_start_error(Some(launch_id))
        {
            return Err(error.clone());
        }
        let start = self.starting.get_mut(&key).expect("`begin_start` inserted the key");
        let deadline = start.get_deadline(request)?;
        Ok((start, deadline))
    }

    /// The remaining backoff delay, or the last error if `request` should not wait that long.
    fn get_start_delay(
        &self,
        request: &LeaseRequest,
        scope: &SharingScope,
    ) -> Result<Duration, UpstreamError> {
        let Some((delay, error)) = self.backoff.get_remaining_delay(request.launch.id, scope) else {
            return Ok(Duration::ZERO);
        };
        let max_delay = if request.purpose == LeasePurpose::Call { MAX_BACKOFF_WAIT } else { Duration::ZERO };
        if delay > max_delay {
            let retry_notice = format!("\nIt will be tried again in {}.", round_duration(delay));
            return Err(error.with_suffix(&retry_notice).with_delivery(DeliveryStatus::NotSent));
        }
        Ok(delay)
    }

    /// At `max_instances`, evicts the least recently used instance that has no lease and no stdio client.
    fn ensure_instance_capacity(&mut self, launch: &LaunchConfig) -> Result<(), UpstreamError> {
        let limit = launch.max_instances;
        let has_capacity = |pool: &Self| pool.running.len() + pool.starting.len() < limit;
        // Fetching secrets starts no process, and may yield the id of a running instance.
        if !launch.is_process() || launch.is_awaiting_secrets() || has_capacity(self) {
            return Ok(());
        }
        self.remove_unused_instances();
        if has_capacity(self) {
            return Ok(());
        }
        let evictable =
            self.running.iter().filter(|(_, pooled)| !pooled.is_busy() && !pooled.has_attached_client());
        let Some((key, _)) = evictable.min_by_key(|(_, pooled)| pooled.last_used) else {
            return Err(UpstreamError::not_sent(format!(
                "has all of its {limit} instances in use; set `share: agent` or `share: all` on it, \
                 or raise `max_instances`"
            )));
        };
        self.remove_instance(&key.clone());
        Ok(())
    }

    fn begin_start(&mut self, key: PoolKey, params: StartParams, delay: Duration) {
        let (report_start, task_key) = (self.report_start.clone(), key.clone());
        let report_outcome = move |outcome| report_start(task_key, outcome);
        self.starting
            .insert(key, PendingStart::spawn_task(self.resources.clone(), params, delay, report_outcome));
    }

    pub fn handle_start_finished(&mut self, key: PoolKey, outcome: StartOutcome) {
        let Some(start) = self.starting.remove(&key) else { return };
        match outcome {
            StartOutcome::Started(instance) => self.add_instance(start, instance),
            StartOutcome::SecretsFetched(launch) => self.retry_with_secrets(start, &launch),
            StartOutcome::Failed(error) => self.fail_start(start, &error),
        }
    }

    fn add_instance(&mut self, start: PendingStart, instance: Arc<Instance>) {
        let PendingStart { launch, initiator, waiters, .. } = start;
        self.backoff.record_start(launch.id);
        let generation = instance.get_generation();
        if let Some(initiator) = initiator {
            let key = PoolKey {
                launch_id: launch.id,
                scope: initiator.caller.get_sharing_scope(&launch, generation),
                capability_flags: instance.get_capability_flags(),
            };
            self.running.entry(key).or_insert(PooledInstance::new(instance, launch, initiator));
        }
        for WaitingRequest { request, reply, .. } in waiters {
            if request.purpose == LeasePurpose::FetchCatalog {
                // The catalog is now saved, so this caller needs no instance of its own.
                let _ = reply.send(Err(UpstreamError::not_sent("has been listed")));
            } else {
                self.handle_lease_request(LeaseRequest { generation: Some(generation), ..request }, reply);
            }
        }
        self.remove_outdated_instances();
    }

    fn retry_with_secrets(&mut self, start: PendingStart, launch: &Arc<LaunchConfig>) {
        self.backoff.record_start(start.launch.id);
        self.resources.catalogs.invalidate_views();
        if start.waiters.is_empty() {
            self.refresh_catalog(launch.clone(), Capabilities::NONE);
        }
        for WaitingRequest { request, reply, .. } in start.waiters {
            self.handle_lease_request(LeaseRequest { launch: launch.clone(), ..request }, reply);
        }
    }

    fn fail_start(&mut self, start: PendingStart, error: &UpstreamError) {
        let PendingStart { launch, waiters, .. } = start;
        let previous_error = self.backoff.get_start_error(Some(launch.id));
        if previous_error.is_none_or(|previous_error| previous_error.reason != error.reason) {
            tracing::warn!("server {} {error}", launch.server);
        }
        // A login during the start may have removed the cause.
        if !launch.has_replaced_account() {
            self.backoff.record_start_failure(launch.id, error.clone());
        }
        for waiter in waiters {
            let _ = waiter.reply.send(Err(error.with_delivery(DeliveryStatus::NotSent)));
        }
    }

    /// Uses a shared instance or starts a temporary one, since a private instance may list private data.
    pub fn refresh_catalog(&mut self, launch: Arc<LaunchConfig>, capabilities: Capabilities) {
        let scope = SharingScope::CatalogOnly;
        let key = PoolKey { launch_id: launch.id, scope, capability_flags: capabilities.get_flags() };
        let is_recent = self.refreshed_at.get(&key).is_some_and(|time| time.elapsed() < MIN_REFRESH_INTERVAL);
        // A secret's command may prompt the user, so a background refresh never runs one.
        if self.is_stopped || is_recent || launch.is_awaiting_secrets() {
            return;
        }
        self.refreshed_at.insert(key.clone(), Instant::now());
        match self
            .running
            .iter()
            .find(|(key, _)| key.launch_id == launch.id && key.scope == SharingScope::All)
        {
            Some((_, shared)) => shared.instance.invalidate_catalog(),
            None => {
                self.begin_start(key, StartParams::new_catalog_only(launch, capabilities), Duration::ZERO)
            }
        }
    }

    /// Stops the instance once it has no leases, and records a crash or a loss of state.
    fn remove_instance(&mut self, key: &PoolKey) {
        let Some(pooled) = self.running.remove(key) else { return };
        pooled.leases.close_counter();
        if let Some(error) = pooled.instance.get_crash_error() {
            tracing::warn!("server {} {error}", self.resources.server);
            self.backoff.record_crash(key.launch_id, key.scope.clone(), error);
        }
        if pooled.may_hold_state() {
            self.lost_state.insert(key.scope.clone(), Instant::now());
        }
        if pooled.is_busy() {
            self.draining.push(pooled);
        }
    }

    fn remove_instances_where(&mut self, mut predicate: impl FnMut(&PoolKey, &mut PooledInstance) -> bool) {
        let entries = self.running.iter_mut();
        let keys: Vec<_> =
            entries.filter_map(|(key, pooled)| predicate(key, pooled).then(|| key.clone())).collect();
        for key in &keys {
            self.remove_instance(key);
        }
    }

    pub fn remove_unused_instances(&mut self) {
        let now = Instant::now();
        for start in self.starting.values_mut() {
            start.remove_expired_waiters(now);
        }
        self.remove_instances_where(|key, pooled| !pooled.should_keep_running(&key.scope, now));
        self.draining.retain(PooledInstance::is_busy);
        self.lost_state.retain(|_, lost_at| now - *lost_at < LOST_STATE_TTL);
        self.backoff.remove_expired_crashes();
    }

    pub fn handle_logins_changed(&mut self) {
        self.backoff = StartBackoff::default();
        self.remove_instances_where(|_, pooled| pooled.launch.has_replaced_account());
    }

    pub fn apply_config_digest(&mut self, config_digest: Option<Digest>) {
        self.config_digest = Some(config_digest);
        self.starting
            .retain(|_, start| Some(start.launch.config_digest) == config_digest || start.has_waiting_call());
        self.backoff = StartBackoff::default();
        self.remove_outdated_instances();
    }

    fn remove_outdated_instances(&mut self) {
        if let Some(config_digest) = self.config_digest {
            self.remove_instances_where(|_, pooled| Some(pooled.launch.config_digest) != config_digest);
        }
    }

    /// Stops the identity's instances at once, even if they have leases.
    pub fn release_identity(&mut self, identity_id: u64) {
        self.running.retain(|key, _| key.scope != SharingScope::Identity(identity_id));
    }

    pub fn notify_roots_changed(&self, caller: CallerInfo) {
        for (key, pooled) in &self.running {
            if key.scope != SharingScope::All && key.scope.includes_caller(caller) {
                pooled.instance.notify_roots_changed();
            }
        }
    }

    pub fn get_status(&self, launch_id: Option<Digest>) -> UpstreamStatus {
        let is_selected = |key: &PoolKey| launch_id.is_none_or(|id| id == key.launch_id);
        let running =
            self.running.iter().filter(|(key, pooled)| is_selected(key) && !pooled.instance.is_closed());
        let error = self.backoff.get_start_error(launch_id);
        UpstreamStatus {
            running_count: running.count(),
            starting_count: self.starting.keys().filter(|key| is_selected(key)).count(),
            needs_login: error.is_some_and(|error| error.delivery == DeliveryStatus::LoginRequired),
            error: error.cloned(),
        }
    }

    pub fn stop_all(&mut self) {
        self.is_stopped = true;
        self.starting.clear();
        self.running.clear();
        self.draining.clear();
    }
}
