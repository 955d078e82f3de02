//! Reads an instance's catalog again after the server announces a change, and after a failed read.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::lists::fetch_all_lists;
use super::saved_catalog::save_catalog;
use super::state::Instance;
use crate::catalog::Catalog;
use crate::protocol::{Json, Object, run_blocking};
use crate::upstream::error::UpstreamError;

/// The announcements within this interval after a refresh are handled by one further refresh.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(25);
/// The intervals for a server that announces a change after every list request, and changes nothing.
const THROTTLED_INTERVALS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(4.0)
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(300))
    .without_max_times();

/// The task ends when the instance is closed or dropped.
pub(super) fn spawn_refresh_task(instance: &Arc<Instance>) {
    let demultiplexer = &instance.connection.demultiplexer;
    let refresh_loop = run_refresh_loop(
        Arc::downgrade(instance),
        demultiplexer.list_change_count.subscribe(),
        *instance.refreshed_change_count.borrow(),
        instance.refresh_requested.clone(),
    );
    tokio::spawn(demultiplexer.closed.clone().run_until_cancelled_owned(refresh_loop));
}

async fn run_refresh_loop(
    instance: Weak<Instance>,
    mut announced_count: watch::Receiver<u64>,
    mut refreshed_count: u64,
    refresh_requested: Arc<Notify>,
) {
    let (mut interval, mut throttled_intervals) = (MIN_REFRESH_INTERVAL, THROTTLED_INTERVALS.build());
    let (mut retry_delay, mut retry_delays) = (None, RETRY_DELAYS.build());
    loop {
        let announcement = announced_count.wait_for(|count| *count > refreshed_count);
        if let Ok(Err(_closed)) = timeout(retry_delay.unwrap_or(Duration::MAX), announcement).await {
            return;
        }
        refreshed_count = *announced_count.borrow();
        let Some(instance) = instance.upgrade() else { return };
        let previous_digest = instance.get_catalog().digest;
        let has_succeeded = Box::pin(refresh_with_timeout(&instance)).await;
        if has_succeeded && instance.get_catalog().has_prompt_list {
            (retry_delay, retry_delays) = (None, RETRY_DELAYS.build());
        } else {
            retry_delay = retry_delays.next();
        }
        instance.refreshed_change_count.send_replace(refreshed_count);
        let is_unchanged = instance.get_catalog().digest == previous_digest;
        drop(instance);

        let _ = timeout(interval, refresh_requested.notified()).await;
        if is_unchanged && *announced_count.borrow() > refreshed_count {
            interval = throttled_intervals.next().unwrap_or(interval);
        } else {
            (interval, throttled_intervals) = (MIN_REFRESH_INTERVAL, THROTTLED_INTERVALS.build());
        }
    }
}

/// Returns whether the refresh succeeded. Of consecutive failures, only the first is logged.
async fn refresh_with_timeout(instance: &Instance) -> bool {
    let result = timeout(instance.get_launch().connect_timeout, refresh_catalog(instance))
        .await
        .unwrap_or_else(|_| Err(UpstreamError::outcome_unknown("did not reply within `connect_timeout`")));
    let had_failed = instance.has_refresh_failed.swap(result.is_err(), SeqCst);
    if let Err(error) = &result
        && !had_failed
    {
        tracing::warn!("the catalog of {} could not be read again: it {error}", instance.resources.server);
    }
    result.is_ok()
}

/// What a private instance lists may depend on its owner's calls, such as a login. So the owner's views
/// use the instance's catalog, and that of an HTTP caller's instance is never saved.
async fn refresh_catalog(instance: &Instance) -> Result<(), UpstreamError> {
    let Instance { resources, start_params, connection, handshake, .. } = instance;
    let list_timeout = start_params.launch.connect_timeout / 2;
    let (mut listing, _) = fetch_all_lists(connection, handshake, list_timeout).await?;
    if instance.is_stateful() {
        // Calls may have created resources, which must not reach the catalog of other callers.
        let previous_catalog = instance.get_catalog();
        let previous_resources = previous_catalog.resources.iter().map(Object::as_json);
        listing.resources = Json::from_item_refs(previous_resources).as_bytes().to_vec();
    }
    let has_owner = start_params.get_sharing_scope(handshake.generation).get_owner_id().is_some();
    let catalog = if start_params.is_local() || !has_owner {
        save_catalog(resources, start_params, handshake.generation, listing).await
    } else {
        let (catalogs, server) = (resources.catalogs.clone(), resources.server.clone());
        run_blocking(move || {
            let catalog = Arc::new(Catalog::new(&server, listing));
            if let Err(error) = catalogs.create_prompt_baseline(&server, catalog.clone()) {
                tracing::error!("cannot save the review baseline of {server}: {error}");
            }
            catalog
        })
        .await
    };
    let has_changed = instance.catalog.swap(catalog.clone()).digest != catalog.digest;
    if has_changed && instance.register_instance_catalog() {
        resources.catalogs.invalidate_views();
    }
    Ok(())
}
