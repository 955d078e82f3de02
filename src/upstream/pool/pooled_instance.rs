//! A running instance in a pool, and the usage that decides when it stops.

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;

use super::lease::{Lease, LeaseCounter};
use crate::launch::LaunchConfig;
use crate::upstream::instance::{Initiator, Instance};
use crate::upstream::lease_request::{ClientHandle, LeasePurpose, LeaseRequest};
use crate::upstream::sharing::{CallerInfo, ConnectionKind, SharingScope};

/// Dropping it stops the instance.
pub(super) struct PooledInstance {
    pub instance: Arc<Instance>,
    /// From the most recent lease request, so that a changed `idle_timeout` applies without a restart.
    pub launch: Arc<LaunchConfig>,
    pub last_used: Instant,
    pub leases: Arc<LeaseCounter>,
    /// The client that started the instance and the stdio clients that have leased it, by client id.
    clients: HashMap<u64, (ConnectionKind, Weak<dyn ClientHandle>)>,
    /// Whether it has served a call for a client that must be notified if it stops.
    was_called: bool,
}

impl PooledInstance {
    pub fn new(instance: Arc<Instance>, launch: Arc<LaunchConfig>, initiator: Initiator) -> Self {
        let Initiator { caller, client } = initiator;
        Self {
            instance,
            launch,
            last_used: Instant::now(),
            leases: Arc::default(),
            clients: HashMap::from_iter([(caller.ids.client, (caller.connection_kind, client))]),
            was_called: false,
        }
    }

    pub fn create_lease(&mut self, request: &LeaseRequest) -> Lease {
        let caller = request.client.get_caller_info();
        if caller.connection_kind == ConnectionKind::Stdio {
            self.clients
                .entry(caller.ids.client)
                .or_insert_with(|| (ConnectionKind::Stdio, Arc::downgrade(&request.client)));
        }
        self.launch = request.launch.clone();
        self.last_used = Instant::now();
        self.was_called |= request.purpose == LeasePurpose::Call;
        self.leases.create_lease(self.instance.clone())
    }

    /// Returns whether the instance may hold state of `caller`.
    pub fn detach_client(&mut self, caller: CallerInfo) -> bool {
        let may_hold_state = self.may_hold_state();
        self.clients.remove(&caller.ids.client);
        if !self.has_attached_client() {
            self.was_called = false;
        }
        may_hold_state
    }

    pub fn is_busy(&self) -> bool {
        self.leases.is_busy()
    }

    pub fn may_hold_state(&self) -> bool {
        self.was_called && self.instance.is_stateful()
    }

    /// Whether it is stateful and a connected stdio client uses it. `idle_timeout` does not apply then.
    pub fn has_attached_client(&self) -> bool {
        self.instance.is_stateful() && self.clients.values().any(|(kind, _)| *kind == ConnectionKind::Stdio)
    }

    /// Also removes disconnected clients and updates `last_used`.
    pub fn should_keep_running(&mut self, scope: &SharingScope, now: Instant) -> bool {
        self.clients.retain(|_, (_, client)| client.strong_count() > 0);
        if self.leases.take_usage_flag() {
            self.last_used = now;
        }
        let has_lost_only_client = matches!(scope, SharingScope::Client(_)) && self.clients.is_empty();
        if has_lost_only_client && !self.is_busy() {
            self.was_called = false;
            return false;
        }
        let is_idle = now - self.last_used >= self.launch.idle_timeout;
        !self.instance.is_closed() && (self.has_attached_client() || !is_idle)
    }
}

impl Drop for PooledInstance {
    fn drop(&mut self) {
        self.leases.close_counter();
        self.instance.close_connection();
    }
}
