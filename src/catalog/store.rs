//! The catalog cache, with which tools are listed without starting their servers.
//!
//! `review.rs` and `capabilities.rs` add the methods for the review of definitions.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::approved::ApprovedDefinitions;
use super::cache_entry::{CachedCatalog, CatalogKey, InstanceCatalog};
use super::definition::DefinitionKind;
use super::listing::Listing;
use super::server_catalog::Catalog;
use super::tables::{CatalogTables, SaveMode, StoredCatalog};
use crate::clock;
use crate::config::ServerName;
use crate::protocol::ProtocolGeneration;
use crate::store::{self, Store};

/// Above this count, a server's oldest catalogs are evicted.
const MAX_CATALOGS_PER_SERVER: usize = 64;

pub struct CatalogStore {
    /// By client ID.
    instance_catalogs: RwLock<HashMap<u64, Vec<InstanceCatalog>>>,
    /// The catalogs of each server, oldest first.
    shared_catalogs: RwLock<HashMap<ServerName, Vec<CachedCatalog>>>,
    /// Every change to `shared_catalogs` is made while holding this lock.
    tables: Mutex<CatalogTables>,
    pub(super) approved: ApprovedDefinitions,
    change_sender: watch::Sender<()>,
}

impl CatalogStore {
    pub fn open_store(store: &Store) -> store::Result<Self> {
        let catalogs = Self {
            instance_catalogs: RwLock::default(),
            shared_catalogs: RwLock::default(),
            tables: CatalogTables::open_tables(store).into(),
            approved: ApprovedDefinitions::open_table(store)?,
            change_sender: watch::Sender::new(()),
        };
        catalogs.reload_catalogs()?;
        if let Err(error) = catalogs.create_missing_baselines() {
            tracing::error!("cannot save the review baselines of the saved catalogs: {error}");
        }
        Ok(catalogs)
    }

    /// Loads the stored catalogs that are newer than those in memory, such as those of other replicas.
    pub fn reload_catalogs(&self) -> store::Result<()> {
        let tables = self.tables.lock();
        for (server, stored_catalogs) in tables.list_stored_catalogs()? {
            if !tables.is_pending(&server) {
                self.reload_server(&tables, server, stored_catalogs)?;
            }
        }
        Ok(())
    }

    fn reload_server(
        &self,
        tables: &CatalogTables,
        server: ServerName,
        stored_catalogs: Vec<StoredCatalog>,
    ) -> store::Result<()> {
        let mut entries = self.clone_shared_catalogs(&server);
        let mut has_changed = false;
        for stored in stored_catalogs {
            if entries.iter().any(|cached| is_up_to_date(cached, &stored)) {
                continue;
            }
            let catalog =
                if let Some(cached) = entries.iter().find(|cached| cached.catalog.digest == stored.digest) {
                    cached.catalog.clone()
                } else if let Some(listing) = tables.read_listing(stored.digest)? {
                    Arc::new(Catalog::new(&server, listing))
                } else {
                    continue;
                };
            entries.retain(|cached| cached.key != stored.key);
            entries.push(CachedCatalog { catalog, fetched_at: stored.fetched_at, key: stored.key });
            has_changed = true;
        }
        if has_changed {
            evict_oldest(&mut entries);
            self.shared_catalogs.write().insert(server, entries);
            self.invalidate_views();
        }
        Ok(())
    }

    /// Loads what other replicas have approved, and retries the baselines that could not be saved earlier.
    pub fn reload_approvals(&self) -> store::Result<()> {
        let baseline_count = self.approved.count_baselines();
        let has_changed = self.approved.reload_definitions()?;
        self.create_missing_baselines()?;
        if has_changed || self.approved.count_baselines() != baseline_count {
            self.invalidate_views();
        }
        Ok(())
    }

    /// Creates the baselines that cached catalogs lack. The tools are those of a server's oldest catalog. Version
    /// 0.1.0 served every saved prompt and instruction without a review, so those of all catalogs are approved.
    fn create_missing_baselines(&self) -> store::Result<()> {
        for (server, oldest_catalog) in self.list_oldest_catalogs() {
            self.approved.create_baselines(&server, &[DefinitionKind::Tool], &[oldest_catalog])?;
            let other_kinds = [DefinitionKind::Prompt, DefinitionKind::Instructions];
            self.approved.create_baselines(&server, &other_kinds, &self.list_catalogs(&server))?;
        }
        Ok(())
    }

    fn list_oldest_catalogs(&self) -> Vec<(ServerName, Arc<Catalog>)> {
        self.shared_catalogs
            .read()
            .iter()
            .filter_map(|(server, entries)| Some((server.clone(), entries.first()?.catalog.clone())))
            .collect()
    }

    fn clone_shared_catalogs(&self, server: &str) -> Vec<CachedCatalog> {
        self.shared_catalogs.read().get(server).cloned().unwrap_or_default()
    }

    /// The client capabilities with which each shared catalog of `server` was fetched.
    pub(super) fn list_capability_flags(&self, server: &str) -> Vec<u8> {
        self.clone_shared_catalogs(server).iter().map(|cached| cached.key.capability_flags).collect()
    }

    /// The best match for `key` among the catalogs of the same account: by directory, then by capabilities, then
    /// the latest.
    pub fn find_catalog(&self, server: &ServerName, key: CatalogKey) -> Option<CachedCatalog> {
        let shared_catalogs = self.shared_catalogs.read();
        let candidates =
            shared_catalogs.get(server)?.iter().filter(|cached| cached.key.account == key.account);
        let best_match = candidates.max_by_key(|cached| {
            (cached.key.directory == key.directory, cached.key.capability_flags == key.capability_flags)
        });
        best_match.cloned()
    }

    /// Every distinct catalog of `server`: the shared ones, latest first, and then those of private instances.
    pub fn list_catalogs(&self, server: &str) -> Vec<Arc<Catalog>> {
        let shared_catalogs = self.shared_catalogs.read();
        let instance_catalogs = self.instance_catalogs.read();
        let shared = shared_catalogs.get(server).into_iter().flatten().rev().map(|cached| &cached.catalog);
        let private = instance_catalogs
            .values()
            .flatten()
            .filter(|instance| *instance.server == *server)
            .map(|instance| &instance.catalog);
        let mut seen_digests = HashSet::default();
        shared.chain(private).filter(|catalog| seen_digests.insert(catalog.digest)).cloned().collect()
    }

    pub fn list_instance_catalogs(&self, client_id: u64) -> Vec<InstanceCatalog> {
        self.instance_catalogs.read().get(&client_id).cloned().unwrap_or_default()
    }

    /// Replaces any catalog with the same `client_id` and `launch_digest`.
    pub fn insert_instance_catalog(&self, instance: InstanceCatalog) {
        let mut instance_catalogs = self.instance_catalogs.write();
        let entries = instance_catalogs.entry(instance.client_id).or_default();
        entries.retain(|entry| entry.launch_digest != instance.launch_digest);
        entries.push(instance);
    }

    /// The client then sees the shared catalog again, unless a newer instance has already replaced `instance`.
    pub fn remove_instance_catalog(&self, instance: InstanceCatalog) {
        let is_same_instance = |entry: &InstanceCatalog| {
            entry.launch_digest == instance.launch_digest && Arc::ptr_eq(&entry.catalog, &instance.catalog)
        };
        if let Entry::Occupied(mut entries) = self.instance_catalogs.write().entry(instance.client_id) {
            entries.get_mut().retain(|entry| !is_same_instance(entry));
            if entries.get().is_empty() {
                entries.remove();
            }
        }
        let has_same_digest = |cached: &CachedCatalog| cached.catalog.digest == instance.catalog.digest;
        let equals_shared_catalogs = self
            .shared_catalogs
            .read()
            .get(&instance.server)
            .is_some_and(|entries| entries.iter().all(has_same_digest));
        if !equals_shared_catalogs {
            self.invalidate_views();
        }
    }

    /// Makes `listing` the shared catalog of `server` for `key`. Blocks on the store. A catalog that cannot be saved
    /// now is served from memory, and `save_pending` saves it later.
    pub fn publish_listing(&self, server: &ServerName, key: CatalogKey, listing: Listing) -> Arc<Catalog> {
        let mut tables = self.tables.lock();
        let mut entries = self.clone_shared_catalogs(server);
        let digest = listing.compute_digest(server);
        let catalog = match entries.iter().find(|cached| cached.catalog.digest == digest) {
            Some(cached) => cached.catalog.clone(),
            None => {
                tables.add_listing(server, digest, listing.clone());
                Arc::new(Catalog::new(server, listing))
            }
        };
        let was_up_to_date = entries
            .iter()
            .any(|cached| cached.key == key && cached.catalog.digest == digest && !cached.is_stale());
        // What a 2026-07-28 server lists does not depend on the client's capabilities.
        let ignores_capabilities = catalog.generation == ProtocolGeneration::Modern;
        let is_replaced = |old_key: CatalogKey| {
            old_key == key
                || (ignores_capabilities
                    && old_key.account == key.account
                    && old_key.directory == key.directory)
        };
        entries.retain(|cached| !is_replaced(cached.key));
        entries.push(CachedCatalog { catalog: catalog.clone(), fetched_at: clock::get_unix_seconds(), key });
        evict_oldest(&mut entries);

        let baseline_result =
            self.approved.create_baselines(server, &DefinitionKind::ALL, std::slice::from_ref(&catalog));
        let save_result = tables.save_server(server, &entries, SaveMode::Throttled);
        if let Err(error) = baseline_result.and(save_result) {
            tracing::error!("cannot save the catalog of {server}: {error}");
        }
        self.shared_catalogs.write().insert(server.clone(), entries);
        if !was_up_to_date {
            self.invalidate_views();
        }
        catalog
    }

    /// Saves the catalogs that `publish_listing` has left in memory. Blocks on the store.
    pub fn save_pending(&self, mode: SaveMode) -> store::Result<()> {
        let mut tables = self.tables.lock();
        let servers = tables.list_pending_servers();
        for server in &servers {
            tables.save_server(server, &self.clone_shared_catalogs(server), mode)?;
        }
        drop(tables);
        if servers.is_empty() { Ok(()) } else { self.reload_approvals() }
    }

    /// Notifies the receivers of `subscribe_to_changes` that what some caller sees may have changed.
    pub fn invalidate_views(&self) {
        self.change_sender.send_replace(());
    }

    pub fn subscribe_to_changes(&self) -> watch::Receiver<()> {
        self.change_sender.subscribe()
    }
}

/// Whether `cached` has the key of `stored`, and loading `stored` would gain nothing.
fn is_up_to_date(cached: &CachedCatalog, stored: &StoredCatalog) -> bool {
    if cached.key != stored.key {
        return false;
    }
    let is_same_catalog = cached.catalog.digest == stored.digest;
    let needs_newer_timestamp = cached.fetched_at < stored.fetched_at && cached.is_stale();
    cached.fetched_at > stored.fetched_at || (is_same_catalog && !needs_newer_timestamp)
}

fn evict_oldest(entries: &mut Vec<CachedCatalog>) {
    entries.drain(..entries.len().saturating_sub(MAX_CATALOGS_PER_SERVER));
}
