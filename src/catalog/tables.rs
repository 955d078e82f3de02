//! Reads catalogs from the store, and writes them at a bounded rate for each server.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cache_entry::{CachedCatalog, CatalogKey};
use super::listing::Listing;
use crate::clock::Seconds;
use crate::config::ServerName;
use crate::digest::Digest;
use crate::store::{ALL_KEYS, Result, Store, Table, WriteBatch, tables};

/// The sustained rate at which the catalogs of one server are written.
const BYTES_PER_SECOND: f64 = 16_384.0;
/// How far writes may run ahead of that rate, which amounts to 2 MB.
const MAX_BURST: Duration = Duration::from_secs(120);
/// What each write is charged in addition to the size of its listings.
const WRITE_OVERHEAD_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum SaveMode {
    /// Postpones the write if the server has exceeded its rate.
    Throttled,
    Immediate,
}

/// The stored form of a `CachedCatalog`.
#[derive(bincode::Encode, bincode::Decode)]
pub(super) struct StoredCatalog {
    pub key: CatalogKey,
    pub fetched_at: Seconds,
    /// The key of its listing.
    pub digest: Digest,
}

pub(super) struct CatalogTables {
    store: Store,
    /// By server name.
    keys: Table<Vec<StoredCatalog>>,
    /// By digest.
    listings: Table<Listing>,
    /// The servers whose catalogs in memory are newer than the stored ones, with their unsaved listings.
    pending_listings: HashMap<ServerName, HashMap<Digest, Listing>>,
    /// By server: when the writes so far would have ended at `BYTES_PER_SECOND`.
    busy_until: HashMap<ServerName, Instant>,
}

impl CatalogTables {
    pub fn open_tables(store: &Store) -> Self {
        Self {
            store: store.clone(),
            keys: store.open_table(tables::CATALOG_KEYS),
            listings: store.open_table(tables::CATALOG_LISTINGS),
            pending_listings: HashMap::default(),
            busy_until: HashMap::default(),
        }
    }

    /// The catalogs of each server, oldest first.
    pub fn list_stored_catalogs(&self) -> Result<Vec<(ServerName, Vec<StoredCatalog>)>> {
        let mut servers = Vec::new();
        for record in self.keys.scan_range(ALL_KEYS) {
            let (name, catalogs) = record?;
            if let Ok(server) = String::from_utf8_lossy(&name).parse() {
                servers.push((server, catalogs));
            }
        }
        Ok(servers)
    }

    pub fn read_listing(&self, digest: Digest) -> Result<Option<Listing>> {
        self.listings.get_record(digest)
    }

    /// Queues `listing`. `save_server` writes it if one of the server's catalogs still has this `digest`.
    pub fn add_listing(&mut self, server: &ServerName, digest: Digest, listing: Listing) {
        self.pending_listings.entry(server.clone()).or_default().insert(digest, listing);
    }

    pub fn is_pending(&self, server: &ServerName) -> bool {
        self.pending_listings.contains_key(server)
    }

    pub fn list_pending_servers(&self) -> Vec<ServerName> {
        self.pending_listings.keys().cloned().collect()
    }

    /// Makes `catalogs` the stored catalogs of `server`. If that is postponed or fails, the server stays pending.
    pub fn save_server(
        &mut self,
        server: &ServerName,
        catalogs: &[CachedCatalog],
        mode: SaveMode,
    ) -> Result<()> {
        let is_used = |digest: &Digest| catalogs.iter().any(|cached| cached.catalog.digest == *digest);
        let new_listings = self.pending_listings.entry(server.clone()).or_default();
        new_listings.retain(|digest, _| is_used(digest));
        let now = Instant::now();
        let busy_until = self.busy_until.entry(server.clone()).or_insert(now);
        if mode == SaveMode::Throttled && *busy_until > now + MAX_BURST {
            return Ok(());
        }

        let mut batch = WriteBatch::default();
        for stored in self.keys.get_record(&**server)?.unwrap_or_default() {
            if !is_used(&stored.digest) {
                self.listings.stage_remove(&mut batch, stored.digest);
            }
        }
        for (digest, listing) in &*new_listings {
            self.listings.stage_put(&mut batch, digest, listing);
        }
        let to_stored = |cached: &CachedCatalog| StoredCatalog {
            key: cached.key,
            fetched_at: cached.fetched_at,
            digest: cached.catalog.digest,
        };
        self.keys.stage_put(&mut batch, &**server, &catalogs.iter().map(to_stored).collect());
        self.store.apply_batch(batch)?;

        let byte_count =
            WRITE_OVERHEAD_BYTES + new_listings.values().map(Listing::get_size_bytes).sum::<usize>();
        *busy_until = now.max(*busy_until) + Duration::from_secs_f64(byte_count as f64 / BYTES_PER_SECOND);
        self.pending_listings.remove(server);
        Ok(())
    }
}
