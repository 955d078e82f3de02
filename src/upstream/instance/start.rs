//! Starts an instance: connects, negotiates the protocol version and reads the catalog.

use std::sync::Arc;

use super::background::{UpdateChannel, listen_for_list_changes, open_connection};
use super::capability_check::approve_capability_additions;
use super::handshake::{HandshakeResult, negotiate_protocol};
use super::lists::{INITIAL_LIST_TIMEOUT, fetch_all_lists};
use super::refresh::spawn_refresh_task;
use super::saved_catalog::{InitialCatalog, save_catalog, save_catalog_without_private_data};
use super::start_params::StartParams;
use super::state::Instance;
use crate::protocol::ProtocolGeneration;
use crate::upstream::error::UpstreamError;
use crate::upstream::resources::ServerResources;
use crate::upstream::transport::Connection;

/// Returns only when the catalog is saved, so that no call can precede the review of its tool.
pub async fn start_instance(
    resources: Arc<ServerResources>,
    params: StartParams,
) -> Result<Arc<Instance>, UpstreamError> {
    let has_private_files = params.has_private_files(&resources.transport.work_root);
    let updates = UpdateChannel::default();
    let (connection, handshake) = connect_and_negotiate(&resources, &params, &updates).await?;
    let generation = handshake.generation;
    connection.demultiplexer.generation.get_or_init(|| generation);

    // Listening starts before the lists are read, so that no change is missed.
    listen_for_list_changes(&connection, &handshake);
    let change_count = *connection.demultiplexer.list_change_count.borrow();
    let (listing, is_complete) = fetch_all_lists(&connection, &handshake, INITIAL_LIST_TIMEOUT).await?;
    if !is_complete {
        connection.demultiplexer.record_list_change();
    }
    if generation == ProtocolGeneration::Legacy {
        approve_capability_additions(&resources, &params, &listing).await;
    }
    let catalog = if has_private_files {
        save_catalog_without_private_data(&resources, &params, generation, listing).await
    } else {
        InitialCatalog::Shared(save_catalog(&resources, &params, generation, listing).await)
    };
    let is_catalog_private = matches!(catalog, InitialCatalog::Private(_));
    let (InitialCatalog::Shared(catalog) | InitialCatalog::Private(catalog)) = catalog;

    let instance =
        Arc::new(Instance::new(resources, params, connection, handshake, updates, catalog, change_count));
    if instance.start_params.is_local() || is_catalog_private {
        instance.register_instance_catalog();
    }
    if is_catalog_private {
        instance.resources.catalogs.invalidate_views();
    }
    spawn_refresh_task(&instance);
    Ok(instance)
}

async fn connect_and_negotiate(
    resources: &Arc<ServerResources>,
    params: &StartParams,
    updates: &UpdateChannel,
) -> Result<(Arc<Connection>, HandshakeResult), UpstreamError> {
    let connection = open_connection(resources, params, updates.clone()).await?;
    match negotiate_protocol(&connection, params.generation, &params.capabilities).await {
        Ok(handshake) => Ok((connection, handshake)),
        // Some servers exit if their first message is not `initialize`.
        Err(_) if params.is_process_probe() && connection.demultiplexer.get_close_error().is_some() => {
            let connection = open_connection(resources, params, updates.clone()).await?;
            let handshake =
                negotiate_protocol(&connection, ProtocolGeneration::Legacy, &params.capabilities).await?;
            Ok((connection, handshake))
        }
        Err(error) => Err(error),
    }
}
