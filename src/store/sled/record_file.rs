//! One open sled database, as an ordered map from record keys to values of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::commit_counter::CommitCounterFile;
use super::layout::{self, COUNTERS_KEY, Head};
use super::sled_io;
use crate::os;
use crate::store::engine::{Changes, KeyRange, KeyValue, ScanOrder};
use crate::store::error::{Result, StoreError};
use crate::store::schema::TableSchema;

/// The counters are not a table, but they are versioned like a record.
const COUNTERS_SCHEMA: TableSchema = TableSchema::new("sled counters", 1, &[]);

/// A sled key and its new value. `None` removes the key.
type SledChange = (Vec<u8>, Option<Vec<u8>>);

/// Stored with every commit.
#[derive(Clone, Copy, Default, bincode::Encode, bincode::Decode)]
pub struct Counters {
    commit_count: u64,
    /// The size of all record keys and values.
    pub live_bytes: u64,
    /// The size of the records that were removed or overwritten, which the file may still contain.
    pub removed_bytes: u64,
    /// Whether removed records must be erased from the file as soon as there is space for a compaction.
    pub is_erasure_due: bool,
}

#[derive(Default)]
struct WriterState {
    counters: Counters,
    /// While a compaction copies this file: the record keys that have changed since its last `take_modified_keys`.
    modified_keys: Option<BTreeSet<Vec<u8>>>,
}

pub struct RecordFile {
    database: sled::Db,
    directory: PathBuf,
    /// sled's log, for `fsync`.
    log_file: File,
    /// Readers hold it shared, so that they never see a value's chunks from two commits.
    state: RwLock<WriterState>,
    /// Its lock also makes concurrent callers share one `fsync`.
    counter_file: Mutex<CommitCounterFile>,
    has_sync_failed: AtomicBool,
}

impl RecordFile {
    pub fn create_file(directory: &Path) -> Result<Self> {
        os::ensure_private_directory(directory)?;
        Self::from_database(sled_io::open_database(directory)?, directory)
    }

    pub fn from_database(database: sled::Db, directory: &Path) -> Result<Self> {
        let stored = database.get(COUNTERS_KEY).map_err(|error| sled_io::convert_error(directory, error))?;
        let counters: Counters =
            stored.map(|bytes| COUNTERS_SCHEMA.decode_record(&bytes)).transpose()?.unwrap_or_default();
        let counter_file = CommitCounterFile::open_file(directory, counters.commit_count)?;
        if counters.commit_count == 0 {
            os::sync_directory(directory)?;
        }
        Ok(Self {
            database,
            directory: directory.into(),
            log_file: File::open(directory.join("db"))?,
            state: WriterState { counters, modified_keys: None }.into(),
            counter_file: counter_file.into(),
            has_sync_failed: false.into(),
        })
    }

    /// Sets the directory that error messages name, after the files have been moved there.
    pub fn set_directory(&mut self, directory: &Path) {
        self.directory = directory.into();
    }

    /// Whether the file must be opened again before it can be written.
    pub fn has_failed(&self) -> bool {
        self.has_sync_failed.load(Relaxed) || sled_io::has_failed(&self.database)
    }

    pub fn get_counters(&self) -> Counters {
        self.state.read().counters
    }

    pub fn get_file_size(&self) -> Result<u64> {
        Ok(self.log_file.metadata()?.len())
    }

    pub fn get_value(&self, record_key: &[u8]) -> Result<Option<Vec<u8>>> {
        let _state = self.state.read();
        let head = self.check_outcome(self.database.get(record_key))?;
        head.map(|head| self.read_value(record_key, &head)).transpose()
    }

    pub fn scan_range(
        &self,
        record_keys: &KeyRange,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<KeyValue>> {
        let _state = self.state.read();
        let mut heads = self.database.range(&record_keys.start[..]..&record_keys.end[..]);
        let next_head = || if order == ScanOrder::Forward { heads.next() } else { heads.next_back() };
        let read_entry = |head| {
            let (record_key, head): (sled::IVec, sled::IVec) = self.check_outcome(head)?;
            Ok((record_key.to_vec(), self.read_value(&record_key, &head)?))
        };
        std::iter::from_fn(next_head).take(limit).map(read_entry).collect()
    }

    /// Removes `removed_ranges` and applies `changes` in one commit, which survives `kill -9` on return.
    pub fn commit_changes(&self, removed_ranges: &[KeyRange], mut changes: Changes) -> Result<()> {
        let mut state = self.state.write();
        for range in removed_ranges {
            for record_key in self.database.range(&range.start[..]..&range.end[..]).keys() {
                changes.entry(self.check_outcome(record_key)?.to_vec()).or_insert(None);
            }
        }
        let mut counters = state.counters;
        let mut entries = BTreeMap::new();
        for (record_key, value) in &changes {
            entries.extend(self.encode_change(record_key, value.as_deref(), &mut counters)?);
        }
        if entries.is_empty() {
            return Ok(());
        }
        counters.commit_count += 1;
        let mut batch = sled::Batch::default();
        batch.insert(COUNTERS_KEY, COUNTERS_SCHEMA.encode_record(&counters));
        for (key, value) in entries {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.check_outcome(self.database.apply_batch(batch))?;
        state.counters = counters;
        if let Some(modified_keys) = &mut state.modified_keys {
            modified_keys.extend(changes.into_keys());
        }
        drop(state);
        self.check_outcome(sled_io::flush_buffers(&self.database))
    }

    /// Commits a change of the counters alone, and syncs the file.
    pub fn commit_counters(&self, update: impl FnOnce(&mut Counters)) -> Result<()> {
        let mut state = self.state.write();
        update(&mut state.counters);
        state.counters.commit_count += 1;
        self.check_outcome(
            self.database.insert(COUNTERS_KEY, COUNTERS_SCHEMA.encode_record(&state.counters)),
        )?;
        drop(state);
        self.sync_commits()
    }

    /// Sets or removes a record without a commit. For filling a staged file, which `commit_counters` completes.
    pub fn load_record(&self, record_key: &[u8], value: Option<&[u8]>) -> Result<()> {
        for (key, value) in self.encode_change(record_key, value, &mut self.state.write().counters)? {
            self.check_outcome(match value {
                Some(value) => self.database.insert(key, value),
                None => self.database.remove(key),
            })?;
        }
        Ok(())
    }

    /// Returns once every commit so far would survive a power failure. Does no I/O if that is already so.
    pub fn sync_commits(&self) -> Result<()> {
        let required_count = self.get_counters().commit_count;
        let mut counter_file = self.counter_file.lock();
        if counter_file.get_commit_count() >= required_count {
            return Ok(());
        }
        let commit_count = self.get_counters().commit_count;
        self.check_outcome(sled_io::flush_buffers(&self.database))?;
        self.log_file.sync_data().inspect_err(|_| self.has_sync_failed.store(true, Relaxed))?;
        Ok(counter_file.set_commit_count(commit_count)?)
    }

    pub fn set_change_tracking(&self, is_enabled: bool) {
        self.state.write().modified_keys = is_enabled.then(BTreeSet::new);
    }

    /// The record keys that were changed since the last call. `None` if this file does not track changes.
    pub fn take_modified_keys(&self) -> Option<BTreeSet<Vec<u8>>> {
        self.state.write().modified_keys.as_mut().map(std::mem::take)
    }

    /// The sled entries to set or remove, in order, so that `record_key` has `value`.
    fn encode_change(
        &self,
        record_key: &[u8],
        value: Option<&[u8]>,
        counters: &mut Counters,
    ) -> Result<Vec<SledChange>> {
        let mut entries = Vec::new();
        if let Some(previous_head) = self.check_outcome(self.database.get(record_key))? {
            let previous_head = self.parse_head(&previous_head)?;
            let previous_bytes = (record_key.len() + previous_head.get_value_length()) as u64;
            counters.live_bytes -= previous_bytes;
            counters.removed_bytes += previous_bytes;
            entries.extend(previous_head.list_chunk_keys(record_key).map(|key| (key, None)));
            entries.push((record_key.to_vec(), None));
        }
        if let Some(value) = value {
            counters.live_bytes += (record_key.len() + value.len()) as u64;
            entries.extend(
                layout::encode_record(record_key, value).into_iter().map(|(key, bytes)| (key, Some(bytes))),
            );
        }
        Ok(entries)
    }

    fn read_value(&self, record_key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
        let head = self.parse_head(head)?;
        if let Head::Inline(value) = head {
            return Ok(value.to_vec());
        }
        let mut value = Vec::new();
        for chunk_key in head.list_chunk_keys(record_key) {
            let chunk = self.check_outcome(self.database.get(chunk_key))?;
            value.extend_from_slice(
                &chunk.ok_or_else(|| self.report_damage("a chunk of a value is missing"))?,
            );
        }
        Ok(value)
    }

    fn parse_head<'a>(&self, bytes: &'a [u8]) -> Result<Head<'a>> {
        Head::parse_head(bytes).ok_or_else(|| self.report_damage("a value has an unknown encoding"))
    }

    fn check_outcome<T>(&self, outcome: sled::Result<T>) -> Result<T> {
        outcome.map_err(|error| sled_io::convert_error(&self.directory, error))
    }

    fn report_damage(&self, reason: &str) -> StoreError {
        StoreError::Damaged { directory: self.directory.clone(), reason: reason.into() }
    }
}
