//! Reads the control listing that shows whether a client's capabilities explain a server's new
//! definitions. `catalog/capabilities.rs` has the rule.

use std::sync::Arc;

use anyhow::Context as _;

use super::probe::read_listing;
use super::start_params::StartParams;
use crate::catalog::{Definition, Listing};
use crate::config::Trust;
use crate::protocol::run_blocking;
use crate::text;
use crate::upstream::resources::ServerResources;

/// Approves the definitions in `listing` that a legacy server lists only because of the client
/// capabilities in `params`. If the check fails, they remain pending review.
pub(super) async fn approve_capability_additions(
    resources: &Arc<ServerResources>,
    params: &StartParams,
    listing: &Listing,
) {
    let server = &resources.server;
    match run_capability_check(resources, params, listing).await {
        Ok(approved) if approved.is_empty() => {}
        Ok(approved) => {
            let labels = text::join_with_commas(approved.iter().map(Definition::format_label));
            tracing::info!(
                "server {server} is unchanged but lists more for a client with other capabilities; approved {}",
                text::truncate_bytes(&labels, 1000)
            );
        }
        Err(error) => {
            tracing::warn!("cannot check server {server} against its client's capabilities: {error:#}")
        }
    }
}

/// Returns the definitions that it approved.
async fn run_capability_check(
    resources: &Arc<ServerResources>,
    params: &StartParams,
    listing: &Listing,
) -> anyhow::Result<Vec<Definition>> {
    let (catalogs, server) = (resources.catalogs.clone(), resources.server.clone());
    let (capabilities, listing) = (params.capabilities.clone(), listing.clone());
    let check = run_blocking(move || catalogs.record_capabilities(&server, &capabilities, &listing)).await?;
    let Some(check) = check.filter(|_| params.launch.trust == Trust::Review) else {
        return Ok(Vec::new());
    };

    let control_params = params.with_capabilities(check.control_capabilities.clone());
    let control_listing =
        read_listing(resources, &control_params).await.context("a second instance failed")?;
    let (catalogs, server) = (resources.catalogs.clone(), resources.server.clone());
    Ok(run_blocking(move || catalogs.complete_capability_check(&server, check, control_listing)).await?)
}
