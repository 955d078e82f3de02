//! Reads a server's lists from a temporary instance that no caller uses.

use std::sync::Arc;

use super::background::{UpdateChannel, open_connection};
use super::handshake::negotiate_protocol;
use super::lists::{INITIAL_LIST_TIMEOUT, fetch_all_lists};
use super::start_params::StartParams;
use crate::catalog::Listing;
use crate::upstream::error::UpstreamError;
use crate::upstream::resources::ServerResources;

/// Starts an instance, which stops when this returns. Fails after the launch's `connect_timeout`.
pub(super) async fn read_listing(
    resources: &Arc<ServerResources>,
    params: &StartParams,
) -> Result<Listing, UpstreamError> {
    let read_lists = async {
        let connection = open_connection(resources, params, UpdateChannel::default()).await?;
        let handshake = negotiate_protocol(&connection, params.generation, &params.capabilities).await?;
        let (listing, _) = fetch_all_lists(&connection, &handshake, INITIAL_LIST_TIMEOUT).await?;
        Ok(listing)
    };
    tokio::time::timeout(params.launch.connect_timeout, read_lists)
        .await
        .unwrap_or_else(|_| Err(UpstreamError::not_sent("did not start within `connect_timeout`")))
}
