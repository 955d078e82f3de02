//! Reloads the hub's in-memory copies of store tables when another replica changes them in PostgreSQL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::hub::Hub;
use crate::policy::Identity;
use crate::protocol::run_blocking;
use crate::store::{self, Heartbeat};

const GRACE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Never returns.
pub(super) async fn run_replica_sync(hub: &Arc<Hub>) {
    let Some(heartbeats) = hub.app_state.stores.store.subscribe_to_heartbeat() else {
        return std::future::pending().await;
    };
    // The latest time up to which this hub is known to have loaded every change.
    let last_sync_time = watch::Sender::new(Instant::now());
    tokio::join!(
        reload_changed_tables(hub, heartbeats, &last_sync_time),
        enforce_store_grace(hub, last_sync_time.subscribe())
    );
}

/// A heartbeat has the time of its query and a generation for each table, which increases when the table changes.
async fn reload_changed_tables(
    hub: &Arc<Hub>,
    mut heartbeats: watch::Receiver<Heartbeat>,
    last_sync_time: &watch::Sender<Instant>,
) {
    let mut loaded_generations = BTreeMap::new();
    let mut is_unreachable = false;
    while heartbeats.changed().await.is_ok() {
        let heartbeat = heartbeats.borrow_and_update().clone();
        let error_message = match heartbeat {
            Ok((query_time, generations)) => {
                let mut changed_tables = generations.clone();
                changed_tables
                    .retain(|table, generation| loaded_generations.get(table) != Some(&*generation));
                match reload_tables(hub, changed_tables.into_keys().collect()).await {
                    Ok(()) => {
                        loaded_generations = generations;
                        last_sync_time.send_replace(query_time);
                        None
                    }
                    Err(error) => Some(error.to_string()),
                }
            }
            Err(error) => Some(error.to_string()),
        };
        match (&error_message, is_unreachable) {
            (Some(message), false) => tracing::error!("PostgreSQL is unreachable: {message}"),
            (None, true) => tracing::info!("PostgreSQL is reachable again"),
            _ => {}
        }
        is_unreachable = error_message.is_some();
        if is_unreachable {
            hub.app_state.stores.spool.result_store.record_outage();
            // Every table is reloaded after the outage, which also retries the writes that failed during it.
            loaded_generations.clear();
        }
    }
}

async fn reload_tables(hub: &Arc<Hub>, mut tables: Vec<String>) -> store::Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    // Revocations are the most urgent changes, so `tokens` is reloaded first.
    tables.sort_by_key(|table| table != "tokens");
    let hub = hub.clone();
    run_blocking(move || tables.iter().try_for_each(|table| reload_table(&hub, table))).await
}

fn reload_table(hub: &Hub, table: &str) -> store::Result<()> {
    let app_state = &hub.app_state;
    let stores = &app_state.stores;
    match table {
        "tokens" => {
            for revoked_token in stores.tokens.reload_tokens()? {
                app_state.end_session(&Identity::Token(revoked_token));
            }
        }
        "approved" => stores.catalogs.reload_approvals()?,
        "catalog_places" => stores.catalogs.reload_catalogs()?,
        "logins" => {
            let have_logins_changed = stores.logins.reload_logins()?;
            if have_logins_changed {
                app_state.notify_logins_changed();
            }
        }
        "closed_sessions" if let Some(listener) = &hub.http_listener => listener.sync_closed_sessions()?,
        _ => {}
    }
    Ok(())
}

/// Makes the HTTP listener refuse all tokens while the last sync is older than `store_grace`, since any of them may
/// have been revoked in that time.
async fn enforce_store_grace(hub: &Hub, mut last_sync_time: watch::Receiver<Instant>) {
    let Some(listener) = &hub.http_listener else { return };
    loop {
        let _ = tokio::time::timeout(GRACE_CHECK_INTERVAL, last_sync_time.changed()).await;
        let store_grace = hub.app_state.get_config().store_grace;
        let is_expired = last_sync_time.borrow().elapsed() > store_grace.0;
        let was_expired = listener.is_store_grace_expired.swap(is_expired, Ordering::Relaxed);
        if is_expired && !was_expired {
            tracing::error!(
                "`store_grace` ({store_grace}) has expired; callers are refused until PostgreSQL is reachable"
            );
            listener.close_streams();
        }
    }
}
