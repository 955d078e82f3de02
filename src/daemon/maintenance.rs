//! The hub's periodic tasks, and the idle timeout of a hub that was started on demand.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::config_watcher::ReloadMode;
use super::hub::Hub;
use crate::upstream::UpstreamMessage;

const TICK_INTERVAL: Duration = Duration::from_millis(250);
const TICKS_PER_INSTANCE_SWEEP: u64 = 2;
const TICKS_PER_EXPIRY_CHECK: u64 = 4;
const TICKS_PER_SPOOL_SYNC: u64 = 20;

/// Returns when a hub that was started on demand is no longer needed.
pub(super) async fn run_maintenance_loop(hub: &Hub) {
    let app_state = &hub.app_state;
    let stores = &app_state.stores;
    let mut last_busy_time = Instant::now();
    let mut catalog_changes = stores.catalogs.subscribe_to_changes();
    catalog_changes.mark_changed();
    for tick in 0u64.. {
        tokio::time::sleep(TICK_INTERVAL).await;
        hub.reload_config(ReloadMode::Debounced);
        let config = app_state.get_config();
        if catalog_changes.borrow_and_update().has_changed() {
            app_state.embedder.schedule_embedding(&config);
        }
        if tick.is_multiple_of(TICKS_PER_INSTANCE_SWEEP) {
            app_state.upstreams.broadcast_message(|| UpstreamMessage::Sweep);
        }
        if tick.is_multiple_of(TICKS_PER_EXPIRY_CHECK) {
            stores.spool.expire_results(config.spool);
            stores.tokens.cancel_expired_tokens();
            if let Some(listener) = &hub.http_listener {
                listener.run_maintenance();
            }
        }
        if tick.is_multiple_of(TICKS_PER_SPOOL_SYNC) {
            // An unreachable database must not delay the other tasks. `replica_sync.rs` logs the outage.
            let spool = stores.spool.clone();
            tokio::spawn(async move { spool.sync_from_store().await });
        }

        if is_busy(hub) {
            last_busy_time = Instant::now();
            continue;
        }
        let has_linger_expired = last_busy_time.elapsed() >= config.linger.0;
        let is_reachable = hub.paths.get_socket_path().exists();
        if has_linger_expired || !is_reachable || hub.is_outdated.load(Ordering::Relaxed) {
            return;
        }
    }
}

fn is_busy(hub: &Hub) -> bool {
    hub.http_listener.is_some()
        || !hub.control_connections.is_empty()
        || !hub.app_state.call_tracker.is_empty()
}
