//! Completes the writes that failed or were postponed, and reclaims disk space.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::SaveMode;
use crate::protocol::run_blocking;
use crate::session::Stores;
use crate::store;

const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// After a failed round, the loop waits this many times as long as the round took. A compaction that keeps running
/// out of space then takes a bounded share of the disk's time.
const FAILURE_BACKOFF_FACTOR: u32 = 10;

/// Never returns.
pub(super) async fn run_store_maintenance_loop(stores: &Arc<Stores>) {
    let mut was_failing = false;
    loop {
        let start_time = Instant::now();
        let round_stores = stores.clone();
        let result = run_blocking(move || run_maintenance_round(&round_stores)).await;
        // `replica_sync.rs` logs the outages of a shared store.
        let failure = stores.store.find_failure().filter(|_| !stores.store.is_shared());
        match (&failure, was_failing) {
            (Some(reason), false) => tracing::error!("{reason}"),
            (None, true) => tracing::info!("the store can be written again"),
            _ => {}
        }
        was_failing = failure.is_some();
        let backoff =
            if result.is_err() { start_time.elapsed() * FAILURE_BACKOFF_FACTOR } else { Duration::ZERO };
        tokio::time::sleep(ROUND_INTERVAL + backoff).await;
    }
}

/// Each step runs even if an earlier one fails, since it may free the space that the others need.
fn run_maintenance_round(stores: &Stores) -> store::Result<()> {
    let results = [
        stores.tokens.replay_journal(),
        stores.spool.result_store.retry_removals(),
        stores.store.run_maintenance(),
        stores.catalogs.save_pending(SaveMode::Throttled),
    ];
    results.into_iter().collect()
}
