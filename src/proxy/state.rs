//! The services that the pipeline uses for all callers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

use super::byte_budget::ByteAccount;
use super::seal::Seal;
use crate::catalog::CatalogStore;
use crate::config::Config;
use crate::spool::Spool;
use crate::stats::Stats;

pub struct ProxyState {
    pub config: Arc<ArcSwap<Config>>,
    pub catalogs: Arc<CatalogStore>,
    pub spool: Spool,
    pub stats: Stats,
    /// The calls in flight, detached ones included. It is closed when the hub is stopping.
    pub call_tracker: TaskTracker,
    pub(super) seal: Seal,
    pub(super) held_bytes: Arc<ByteAccount>,
    last_caller_id: AtomicU64,
}

impl ProxyState {
    pub fn new(
        config: Arc<ArcSwap<Config>>,
        catalogs: Arc<CatalogStore>,
        spool: Spool,
        stats: Stats,
        seal: Seal,
    ) -> Self {
        let (call_tracker, held_bytes, last_caller_id) = Default::default();
        Self { config, catalogs, spool, stats, call_tracker, seal, held_bytes, last_caller_id }
    }

    /// Identities and clients take their ids from this one sequence.
    pub(super) fn generate_caller_id(&self) -> u64 {
        self.last_caller_id.fetch_add(1, Relaxed) + 1
    }
}
