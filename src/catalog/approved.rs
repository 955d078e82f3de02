//! Stores the fingerprints of the definitions that an operator has approved.
//!
//! A server's first catalog is approved automatically, and is called its baseline.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

use super::definition::{Definition, DefinitionKind};
use super::server_catalog::Catalog;
use crate::digest::Digest;
use crate::store::{self, Store, Table, tables};

/// The store-wide lock that serializes changes to the approved definitions across replicas.
pub(super) const LOCK_NAME: &str = "approved";

/// The approved fingerprints of one kind of definition of one server, by name. A name can have several, for
/// example if its definition depends on the working directory.
type ApprovedFingerprints = BTreeMap<String, Vec<Digest>>;

pub(super) struct ApprovedDefinitions {
    pub store: Store,
    /// Its keys come from [`build_record_key`].
    fingerprints: Table<ApprovedFingerprints>,
    /// A copy of `fingerprints` in memory.
    cache: RwLock<HashMap<String, ApprovedFingerprints>>,
    /// Prevents `reload` from overwriting a concurrent change to `cache` with older data.
    update_lock: Mutex<()>,
    /// The last approved text of each definition, for the diff of a change. `capabilities.rs` also stores here.
    pub texts: Table<String>,
}

impl ApprovedDefinitions {
    pub fn open_table(store: &Store) -> store::Result<Self> {
        let approved = Self {
            store: store.clone(),
            fingerprints: store.open_table(tables::APPROVED_FINGERPRINTS),
            cache: RwLock::default(),
            update_lock: Mutex::default(),
            texts: store.open_table(tables::APPROVED_TEXTS),
        };
        approved.reload_definitions()?;
        Ok(approved)
    }

    /// Replaces the cache with the stored records, and returns whether they differed.
    pub fn reload_definitions(&self) -> store::Result<bool> {
        let _update_guard = self.update_lock.lock();
        let mut records = HashMap::default();
        for record in self.fingerprints.scan_range(store::ALL_KEYS) {
            let (key, fingerprints) = record?;
            records.insert(String::from_utf8_lossy(&key).into_owned(), fingerprints);
        }
        let mut cache = self.cache.write();
        let has_changed = *cache != records;
        *cache = records;
        Ok(has_changed)
    }

    /// There is one baseline for each server and kind of definition.
    pub fn count_baselines(&self) -> usize {
        self.cache.read().len()
    }

    /// For each of `kinds` for which `server` has no baseline, approves the definitions of all `catalogs`.
    pub fn create_baselines(
        &self,
        server: &str,
        kinds: &[DefinitionKind],
        catalogs: &[Arc<Catalog>],
    ) -> store::Result<()> {
        let has_prompt_list = catalogs.iter().any(|catalog| catalog.has_prompt_list);
        let missing_kinds: Vec<_> = kinds
            .iter()
            .copied()
            .filter(|kind| has_prompt_list || *kind != DefinitionKind::Prompt)
            .filter(|kind| !self.cache.read().contains_key(&build_record_key(server, *kind)))
            .collect();
        if missing_kinds.is_empty() {
            return Ok(());
        }
        let _store_guard = self.store.acquire_lock(LOCK_NAME)?;
        let definitions = Vec::from_iter(catalogs.iter().flat_map(Catalog::list_definitions));
        for kind in missing_kinds {
            let record_key = build_record_key(server, kind);
            if let Some(fingerprints) = self.fingerprints.get_record(&record_key)? {
                // Another replica has created the baseline first.
                self.cache.write().insert(record_key, fingerprints);
            } else {
                self.approve_definitions(server, kind, &definitions, catalogs)?;
            }
        }
        Ok(())
    }

    /// Approves those `definitions` that are of this `kind`. Their other fingerprints stay approved only if
    /// `current_catalogs` still have them, so a server cannot revert to an old definition without a review.
    /// The caller holds the lock `LOCK_NAME`.
    pub fn approve_definitions(
        &self,
        server: &str,
        kind: DefinitionKind,
        definitions: &[Definition],
        current_catalogs: &[Arc<Catalog>],
    ) -> store::Result<()> {
        let _update_guard = self.update_lock.lock();
        let record_key = build_record_key(server, kind);
        let mut record = self.fingerprints.get_record(&record_key)?.unwrap_or_default();
        let current_versions: HashSet<_> = current_catalogs
            .iter()
            .flat_map(Catalog::list_definitions)
            .filter(|definition| definition.get_kind() == kind)
            .map(|definition| (definition.get_name().to_owned(), definition.get_fingerprint()))
            .collect();
        let mut texts = HashMap::default();
        // `definitions` has the latest version first, and its text must overwrite the others.
        for definition in definitions.iter().rev().filter(|definition| definition.get_kind() == kind) {
            let (name, new_fingerprint) = (definition.get_name(), definition.get_fingerprint());
            let fingerprints = record.entry(name.into()).or_default();
            fingerprints.retain(|fingerprint| {
                *fingerprint != new_fingerprint && current_versions.contains(&(name.into(), *fingerprint))
            });
            fingerprints.push(new_fingerprint);
            texts.insert(build_text_key(server, definition).into_bytes(), definition.format_review_text());
        }
        self.texts.put_records(texts)?;
        self.fingerprints.put_record(&record_key, &record)?;
        self.store.sync_writes()?;
        self.cache.write().insert(record_key, record);
        Ok(())
    }

    /// The last approved text of the definition with the kind and name of `definition`.
    pub fn read_approved_text(&self, server: &str, definition: &Definition) -> store::Result<Option<String>> {
        self.texts.get_record(build_text_key(server, definition))
    }

    pub fn is_approved(&self, server: &str, definition: &Definition) -> bool {
        self.has_fingerprint(server, definition, |fingerprint| *fingerprint == definition.get_fingerprint())
    }

    /// Whether no definition of this kind and name has been approved.
    pub fn is_new(&self, server: &str, definition: &Definition) -> bool {
        !self.has_fingerprint(server, definition, |_| true)
    }

    fn has_fingerprint(
        &self,
        server: &str,
        definition: &Definition,
        predicate: impl Fn(&Digest) -> bool,
    ) -> bool {
        let cache = self.cache.read();
        let record = cache.get(&build_record_key(server, definition.get_kind()));
        let fingerprints = record.and_then(|record| record.get(definition.get_name()));
        fingerprints.is_some_and(|fingerprints| fingerprints.iter().any(predicate))
    }
}

/// Tools are stored under the server's name alone. No server name contains `*`, so the keys cannot collide.
fn build_record_key(server: &str, kind: DefinitionKind) -> String {
    match kind {
        DefinitionKind::Tool => server.into(),
        DefinitionKind::Prompt => format!("prompts*{server}"),
        DefinitionKind::Instructions => format!("instructions*{server}"),
    }
}

fn build_text_key(server: &str, definition: &Definition) -> String {
    format!("{}:{}", build_record_key(server, definition.get_kind()), definition.get_name())
}
