//! One server as a view sees it.

use std::sync::Arc;

use crate::catalog::{CachedCatalog, Catalog};
use crate::config::ServerName;
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::upstream::{Upstream, UpstreamError, UpstreamStatus};

pub struct ServerBinding {
    pub name: ServerName,
    pub upstream: Upstream,
    /// How the server is started or reached for this view's callers, or why that cannot be resolved.
    pub launch: Result<Arc<LaunchConfig>, UpstreamError>,
    /// `None` until the server's catalog has been fetched once.
    pub cached_catalog: Option<CachedCatalog>,
}

impl ServerBinding {
    pub fn get_catalog(&self) -> Option<&Arc<Catalog>> {
        self.cached_catalog.as_ref().map(|cached| &cached.catalog)
    }

    pub fn get_launch_id(&self) -> Option<Digest> {
        self.launch.as_ref().ok().map(|launch| launch.id)
    }

    pub async fn get_status(&self) -> UpstreamStatus {
        match &self.launch {
            Ok(launch) => {
                let login_error = launch.get_account().and_then(|account| account.get_login_error());
                self.upstream.get_status(Some(launch)).await.with_login_error(login_error)
            }
            Err(error) => UpstreamStatus { error: Some(error.clone()), ..UpstreamStatus::default() },
        }
    }

    /// Whether the cached catalog was fetched in the working directory of this view's callers. Otherwise it is
    /// the nearest one from another directory.
    pub fn has_exact_catalog(&self) -> bool {
        match (&self.cached_catalog, &self.launch) {
            (Some(cached), Ok(launch)) => launch.get_catalog_key(cached.key.capability_flags) == cached.key,
            _ => false,
        }
    }

    /// `capability` is a key of the server's capabilities, such as `resources`.
    pub fn has_capability(&self, capability: &str) -> bool {
        self.get_catalog().is_some_and(|catalog| catalog.capabilities.contains_key(capability))
    }
}
