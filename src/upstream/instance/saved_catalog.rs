//! Saves the catalog of an instance for all callers, without what one identity's files added to it.

use std::sync::Arc;

use super::probe::read_listing;
use super::start_params::StartParams;
use crate::catalog::{Catalog, CatalogKey, Listing};
use crate::protocol::{Json, Object, ProtocolGeneration, run_blocking};
use crate::upstream::resources::ServerResources;

/// The catalog that an instance has when it starts.
pub(super) enum InitialCatalog {
    /// It equals the saved catalog.
    Shared(Arc<Catalog>),
    /// It may depend on one identity's files, so only that identity may see it.
    Private(Arc<Catalog>),
}

pub(super) async fn save_catalog(
    resources: &ServerResources,
    params: &StartParams,
    generation: ProtocolGeneration,
    listing: Listing,
) -> Arc<Catalog> {
    let (catalogs, server) = (resources.catalogs.clone(), resources.server.clone());
    let catalog_key = build_catalog_key(params, generation);
    run_blocking(move || catalogs.publish_listing(&server, catalog_key, listing)).await
}

/// If `listing` differs from the saved catalog, either the server or the identity's files have changed.
/// The catalog to save is then read from an instance that cannot see those files.
pub(super) async fn save_catalog_without_private_data(
    resources: &Arc<ServerResources>,
    params: &StartParams,
    generation: ProtocolGeneration,
    mut listing: Listing,
) -> InitialCatalog {
    let server = resources.server.clone();
    let saved_entry = resources.catalogs.find_catalog(&server, build_catalog_key(params, generation));
    let saved_catalog = saved_entry.map(|entry| entry.catalog);
    // `resources/list` is sent to the identity's own instance, so its resources need not be kept.
    let saved_resources = saved_catalog.iter().flat_map(|catalog| &catalog.resources).map(Object::as_json);
    listing.resources = Json::from_item_refs(saved_resources).as_bytes().to_vec();
    if saved_catalog.as_ref().is_some_and(|catalog| catalog.digest == listing.compute_digest(&server)) {
        return InitialCatalog::Shared(save_catalog(resources, params, generation, listing).await);
    }

    let mut probe_params = StartParams::new_catalog_only(params.launch.clone(), params.capabilities.clone());
    probe_params.generation = generation;
    match read_listing(resources, &probe_params).await {
        Ok(public_listing) => drop(save_catalog(resources, params, generation, public_listing).await),
        Err(error) => {
            tracing::warn!("a second instance of server {server}, started to list it, {error}");
            if saved_catalog.is_none() {
                // A server that cannot run twice would otherwise never get a catalog, and so stay unusable.
                return InitialCatalog::Shared(save_catalog(resources, params, generation, listing).await);
            }
        }
    }
    InitialCatalog::Private(run_blocking(move || Arc::new(Catalog::new(&server, listing))).await)
}

fn build_catalog_key(params: &StartParams, generation: ProtocolGeneration) -> CatalogKey {
    params.launch.get_catalog_key(params.get_capability_flags(generation))
}
