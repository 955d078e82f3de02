//! The keys and entries of the catalog cache.

use std::sync::Arc;

use super::server_catalog::Catalog;
use crate::clock::{self, Seconds};
use crate::config::ServerName;
use crate::digest::Digest;

/// The inputs on which the catalog of one server may depend.
#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
pub struct CatalogKey {
    /// The digest of the launch configuration and its credentials. A catalog is never used for another account.
    pub account: Digest,
    /// The digest of the working directory.
    pub directory: Digest,
    /// The client's support for elicitation, sampling and roots. Servers list some tools only to such clients.
    pub capability_flags: u8,
}

/// A catalog that is shared between callers and saved in the store.
#[derive(Clone)]
pub struct CachedCatalog {
    pub catalog: Arc<Catalog>,
    pub fetched_at: Seconds,
    pub key: CatalogKey,
}

impl CachedCatalog {
    /// Whether it is over a day old, and should be fetched again.
    pub fn is_stale(&self) -> bool {
        clock::get_unix_seconds() > self.fetched_at + clock::DAY
    }
}

/// The catalog of an instance that is private to one client. It is removed when the instance stops.
#[derive(Clone)]
pub struct InstanceCatalog {
    pub client_id: u64,
    pub launch_digest: Digest,
    pub server: ServerName,
    pub catalog: Arc<Catalog>,
}
