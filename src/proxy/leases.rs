//! Obtains instances of servers for a request, to call them or to fetch their catalogs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::request_context::RequestContext;
use crate::actor::ActorUnavailable;
use crate::upstream::{LISTING_TIMEOUT, Lease, LeasePurpose, LeaseRequest, UpstreamError, UpstreamMessage};
use crate::view::{ServerBinding, View};

/// A lease on the caller's instance of the server of `binding`. A call reuses the client's last lease if it can.
pub async fn acquire_lease(
    request: &RequestContext,
    view: &View,
    binding: &ServerBinding,
    purpose: LeasePurpose,
) -> Result<Lease, UpstreamError> {
    let launch = binding.launch.as_ref().map_err(Clone::clone)?;
    let (client, capability_flags) = (&request.client, request.capabilities.get_flags());
    let is_call = purpose == LeasePurpose::Call;
    if is_call
        && let Some(lease) =
            client.state.lock().leases.upgrade_lease(&binding.upstream, launch, capability_flags)
    {
        return Ok(lease);
    }

    let last_launch_id = client.get_launch_history().lock().get_last_launch_id(&binding.name);
    let lease_request = LeaseRequest {
        launch: launch.clone(),
        client: client.clone(),
        capabilities: request.get_upstream_capabilities(view, binding),
        generation: binding.get_catalog().map(|catalog| catalog.generation),
        purpose,
        previous_launch_id: last_launch_id.filter(|_| is_call),
    };
    let lease = client.session.acquire_lease(&binding.upstream, lease_request).await?;
    if is_call {
        if lease.instance.is_stateful() {
            client.get_launch_history().lock().set_last_launch_id(&binding.name, lease.get_launch_id());
        }
        client.state.lock().leases.insert_lease(launch, capability_flags, &lease);
    }
    Ok(lease)
}

/// The caller's view, after a short wait for all catalogs that it lacks.
pub async fn fetch_complete_view(request: &RequestContext) -> Result<Arc<View>, ActorUnavailable> {
    fetch_missing_catalogs(request, LISTING_TIMEOUT, |_, _| true).await
}

/// The caller's view, after waiting up to `timeout` for the missing catalogs that satisfy `should_wait`. The other
/// missing catalogs, and those that are a day old, are fetched in the background.
pub async fn fetch_missing_catalogs(
    request: &RequestContext,
    timeout: Duration,
    should_wait: impl Fn(&View, &ServerBinding) -> bool,
) -> Result<Arc<View>, ActorUnavailable> {
    let view = request.get_view().await?;
    for binding in view.servers.values() {
        if let (Ok(launch), Some(cached)) = (&binding.launch, &binding.cached_catalog)
            && cached.is_stale()
        {
            let capabilities = request.get_upstream_capabilities(&view, binding);
            binding.upstream.cast_message(UpstreamMessage::RefreshCatalog(launch.clone(), capabilities));
        }
    }
    let fetch_catalog = |binding| {
        // Even a zero timeout polls once, which sends the request.
        let timeout = if should_wait(&view, binding) { timeout } else { Duration::ZERO };
        tokio::time::timeout(timeout, acquire_lease(request, &view, binding, LeasePurpose::FetchCatalog))
    };
    join_all(view.list_uncached_servers().map(fetch_catalog)).await;
    if view.is_current() { Ok(view) } else { request.get_view().await }
}
