//! What a caller remembers of the instances that it has used. The lists are short, so they are searched linearly.

use std::sync::Arc;

use crate::config::ServerName;
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::upstream::{Lease, Upstream, WeakLease};

/// For each server that may hold a caller's state: the launch that the caller used last.
#[derive(Default)]
pub(super) struct LaunchHistory(Vec<(ServerName, Digest)>);

impl LaunchHistory {
    pub fn get_last_launch_id(&self, server: &ServerName) -> Option<Digest> {
        self.0.iter().find(|(name, _)| name == server).map(|(_, launch_id)| *launch_id)
    }

    pub fn set_last_launch_id(&mut self, server: &ServerName, launch_id: Digest) {
        self.0.retain(|(name, _)| name != server);
        self.0.reserve_exact(1);
        self.0.push((server.clone(), launch_id));
    }
}

struct CachedLease {
    launch: Arc<LaunchConfig>,
    capability_flags: u8,
    lease: WeakLease,
}

/// One client's last lease on each server, which lets its next call skip the actors.
#[derive(Default)]
pub(super) struct LeaseCache {
    leases: Vec<CachedLease>,
    /// Servers whose instance was lost, until a result has reported that.
    reset_servers: Vec<ServerName>,
    /// Servers that the client used through an earlier hub, whose instances are gone.
    previously_used_servers: Vec<ServerName>,
}

impl LeaseCache {
    pub fn upgrade_lease(
        &self,
        upstream: &Upstream,
        launch: &Arc<LaunchConfig>,
        capability_flags: u8,
    ) -> Option<Lease> {
        let is_match = |cached: &&CachedLease| {
            Arc::ptr_eq(&cached.launch, launch) && cached.capability_flags == capability_flags
        };
        upstream.upgrade_lease(&self.leases.iter().find(is_match)?.lease)
    }

    pub fn insert_lease(&mut self, launch: &Arc<LaunchConfig>, capability_flags: u8, lease: &Lease) {
        let server = &launch.server;
        self.leases.retain(|cached| cached.launch.server != *server);
        self.leases.reserve_exact(1);
        self.leases.push(CachedLease { launch: launch.clone(), capability_flags, lease: lease.downgrade() });

        let was_used_before = remove_server(&mut self.previously_used_servers, server);
        let is_state_lost = lease.was_reset || (was_used_before && lease.instance.is_stateful());
        if is_state_lost && !self.reset_servers.contains(server) {
            self.reset_servers.push(server.clone());
        }
    }

    pub fn set_previously_used_servers(&mut self, servers: Vec<ServerName>) {
        self.previously_used_servers = servers;
    }

    /// Whether the state of `server` was reset. It returns true once for each reset.
    pub fn take_reset_flag(&mut self, server: &ServerName) -> bool {
        remove_server(&mut self.reset_servers, server)
    }
}

/// Returns whether `servers` contained `server`.
fn remove_server(servers: &mut Vec<ServerName>, server: &ServerName) -> bool {
    servers.extract_if(.., |name| name == server).count() > 0
}
