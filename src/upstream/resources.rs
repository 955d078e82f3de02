//! What all instances of one server share.

use std::sync::Arc;

use tokio::sync::broadcast;

use super::sharing::SharingScope;
use super::transport::TransportContext;
use crate::catalog::CatalogStore;
use crate::config::ServerName;
use crate::digest::Digest;

pub struct ServerResources {
    pub server: ServerName,
    pub catalogs: Arc<CatalogStore>,
    /// One channel for all servers of the hub.
    pub resource_changes: broadcast::Sender<ResourcesChanged>,
    pub transport: TransportContext,
}

/// An instance sent `notifications/resources/list_changed`.
#[derive(Clone)]
pub struct ResourcesChanged {
    pub launch_id: Digest,
    /// The callers that use the instance.
    pub scope: SharingScope,
}
