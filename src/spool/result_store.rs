//! Reads and writes results in the store. Every method blocks.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;

use super::content::ResultContent;
use super::record::{CallId, ResultRecord, ResultState};
use super::text_index::TextIndex;
use crate::clock::{self, Seconds};
use crate::protocol::Object;
use crate::store::blobs::BlobStore;
use crate::store::{
    ALL_KEYS, Result, Store, StoreError, Table, TableRange, WriteBatch, get_prefix_range, tables,
};

/// Results leave space for this many bytes of other records, such as tokens and usage.
const RESERVED_BYTES: u64 = 2 << 20;
/// A removal of results is split into batches of about this size, so that it delays other writes only briefly.
const REMOVAL_BATCH_BYTES: u64 = 4 << 20;
/// A replica writes the heartbeats of its detached calls every few seconds.
const HEARTBEAT_TIMEOUT: Seconds = 20;

pub struct ResultStore {
    pub(super) store: Store,
    records: Table<ResultRecord>,
    /// The `result` member of each response, as the server sent it.
    blobs: BlobStore,
    text_index: TextIndex,
    /// For each detached call, when its replica last reported it as running.
    heartbeats: Table<Seconds>,
    /// The detached calls that this process is running.
    pending_ids: Mutex<HashSet<CallId>>,
    /// Results that are no longer served, but that the store has failed to remove.
    failed_removals: Mutex<HashSet<CallId>>,
    /// When the database was last unreachable, so that no replica could write a heartbeat.
    last_outage_time: AtomicU64,
}

impl ResultStore {
    /// Also removes what an interrupted write or removal has left.
    pub fn open_store(store: &Store) -> Result<Self> {
        let result_store = Self {
            store: store.clone(),
            records: store.open_table(tables::RESULTS),
            blobs: BlobStore::open_store(store),
            text_index: TextIndex::open_index(store),
            heartbeats: store.open_table(tables::RESULT_HEARTBEATS),
            pending_ids: Mutex::default(),
            failed_removals: Mutex::default(),
            last_outage_time: 0.into(),
        };
        result_store.blobs.reconcile_files(|id| Ok(result_store.records.get_record(id)?.is_some()))?;
        let mut erased_records = result_store.list_records()?;
        erased_records.retain(|record| record.state == ResultState::Erased);
        // After a failure, `retry_removals` completes this.
        let _ = result_store
            .remove_results(erased_records.iter().map(|record| (record.id, record.get_charged_bytes())));
        Ok(result_store)
    }

    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Whether `id` is a detached call of this process that has no outcome yet.
    pub(super) fn is_pending(&self, id: CallId) -> bool {
        self.pending_ids.lock().contains(&id)
    }

    /// Omits the records that cannot be decoded.
    pub(super) fn list_records(&self) -> Result<Vec<ResultRecord>> {
        let mut records = Vec::new();
        for entry in self.records.scan_range(ALL_KEYS) {
            match entry {
                Ok((_, record)) => records.push(self.resolve_pending_state(record)?),
                Err(error @ (StoreError::InvalidRecord(_) | StoreError::NewerRecord { .. })) => {
                    tracing::error!("a stored result is skipped: {error}")
                }
                Err(error) => return Err(error),
            }
        }
        let failed_removals = self.failed_removals.lock();
        records.retain(|record| !failed_removals.contains(&record.id));
        Ok(records)
    }

    pub(super) fn get_record(&self, id: CallId) -> Result<Option<ResultRecord>> {
        if self.failed_removals.lock().contains(&id) {
            return Ok(None);
        }
        let record = self.records.get_record(id.0)?.filter(|record| record.state != ResultState::Erased);
        record.map(|record| self.resolve_pending_state(record)).transpose()
    }

    pub fn read_raw_range(&self, id: CallId, range: Range<usize>) -> Result<Bytes> {
        self.blobs.read_range(id.0, range)
    }

    /// Reads the text from the character that contains byte `offset`, to at least `length` bytes after `offset` or to
    /// its end. Returns the offset of that character, and the text.
    pub fn read_text_range(
        &self,
        record: &ResultRecord,
        offset: usize,
        length: usize,
    ) -> Result<(usize, String)> {
        self.text_index.read_text(&self.blobs, record, offset, length)
    }

    /// Returns once `record` and `result` would survive a power failure.
    pub(super) fn write_result(&self, record: &ResultRecord, result: Option<&Object>) -> Result<()> {
        let mut batch = WriteBatch::default();
        if let Some(result) = result {
            let raw_result = result.as_json().as_bytes();
            self.store.check_free_space(RESERVED_BYTES + raw_result.len() as u64)?;
            if self.is_shared() && raw_result.len() > BlobStore::MAX_BATCHED_BYTES {
                // The chunks precede the batch. If this replica dies, they expire with this record.
                self.records.put_record(
                    record.id.0,
                    &ResultRecord { state: ResultState::Pending, ..record.clone() },
                )?;
            }
            self.blobs.write_blob(record.id.0, raw_result, &mut batch)?;
            let content = ResultContent::parse_result(result, record.with_structured);
            self.text_index.stage_segments(&mut batch, record.id, raw_result, &content);
        }
        self.records.stage_put(&mut batch, record.id.0, record);
        self.store.commit_batch(batch)?;
        if record.state == ResultState::Pending {
            self.pending_ids.lock().insert(record.id);
        } else {
            self.pending_ids.lock().remove(&record.id);
        }
        Ok(())
    }

    /// Tells other replicas that this one's detached calls are still running.
    pub(super) fn write_heartbeats(&self) -> Result<()> {
        let now = clock::get_unix_seconds();
        let pending_ids = self.pending_ids.lock().clone();
        self.heartbeats.put_records(pending_ids.iter().map(|id| (id.0.into(), now)))
    }

    pub fn record_outage(&self) {
        self.last_outage_time.store(clock::get_unix_seconds(), Relaxed);
    }

    /// Changes the state of a pending `record` to `Unknown` if the process that ran the call has ended.
    fn resolve_pending_state(&self, record: ResultRecord) -> Result<ResultRecord> {
        if record.state != ResultState::Pending || self.is_pending(record.id) {
            return Ok(record);
        }
        if !self.is_shared() {
            return Ok(ResultRecord { state: ResultState::Unknown, raw_bytes: 0, text_bytes: 0, ..record });
        }
        let has_timed_out = |time: Seconds| time + HEARTBEAT_TIMEOUT < clock::get_unix_seconds();
        let heartbeats_possible_since = self.last_outage_time.load(Relaxed).max(record.millis / 1000);
        let is_abandoned = has_timed_out(heartbeats_possible_since)
            && self.heartbeats.get_record(record.id.0)?.is_none_or(has_timed_out);
        Ok(if is_abandoned { ResultRecord { state: ResultState::Unknown, ..record } } else { record })
    }
}

/// Removal.
impl ResultStore {
    /// Removes `results`, each given with its size in bytes. `retry_removals` takes over those that fail.
    pub(super) fn remove_results(&self, results: impl IntoIterator<Item = (CallId, u64)>) -> Result<()> {
        let mut results = results.into_iter().peekable();
        let mut outcome = Ok(());
        while results.peek().is_some() {
            let (mut ids, mut batch_bytes) = (Vec::new(), 0);
            while let Some((id, byte_count)) = results.next_if(|_| batch_bytes < REMOVAL_BATCH_BYTES) {
                ids.push(id);
                batch_bytes += byte_count;
            }
            let batch_outcome = self.remove_files_and_ranges(&ids, |ranges| {
                let mut batch = WriteBatch::default();
                for range in ranges {
                    batch.remove_range(range);
                }
                self.store.apply_batch(batch)
            });
            outcome = outcome.and(batch_outcome);
        }
        outcome
    }

    /// Removes the results `ids`, and erases their text and that of all results removed earlier from the disk.
    pub(super) fn purge_results(&self, mut ids: Vec<CallId>) -> Result<()> {
        ids.extend(self.failed_removals.lock().iter());
        self.remove_files_and_ranges(&ids, |ranges| self.store.erase_ranges(&ranges))
    }

    /// Purges the results whose removal has failed, which can succeed even on a full disk.
    pub fn retry_removals(&self) -> Result<()> {
        if self.failed_removals.lock().is_empty() {
            return Ok(());
        }
        self.purge_results(Vec::new())
    }

    /// Run it after an import. A backup of a running hub can hold part of a result that was being stored or removed.
    pub fn remove_partial_results(&self) -> Result<()> {
        let mut kept_ids = HashSet::default();
        for record in self.list_records()? {
            if record.state == ResultState::Stored && !self.is_complete(&record)? {
                self.remove_results([(record.id, record.get_charged_bytes())])?;
            } else {
                kept_ids.insert(record.id.0);
            }
        }
        let mut orphaned_ids = [self.blobs.list_chunked_ids()?, self.text_index.list_ids()?].concat();
        orphaned_ids.retain(|id| !kept_ids.contains(id));
        // Their sizes are unknown, so each has its own batch.
        self.remove_results(orphaned_ids.into_iter().map(|id| (CallId(id), REMOVAL_BATCH_BYTES)))
    }

    /// A failure of the store is an error, because it does not show that any bytes are missing.
    fn is_complete(&self, record: &ResultRecord) -> Result<bool> {
        match self.read_raw_range(record.id, 0..record.raw_bytes) {
            Ok(_) => Ok(record.text_bytes == 0 || self.text_index.has_segments(record.id)?),
            Err(StoreError::Removed | StoreError::ChecksumMismatch) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Deletes the files of the results `ids`, passes their key ranges to `remove_ranges`, and updates
    /// `failed_removals`.
    fn remove_files_and_ranges(
        &self,
        ids: &[CallId],
        remove_ranges: impl FnOnce(Vec<TableRange>) -> Result<()>,
    ) -> Result<()> {
        let mut ranges = Vec::new();
        for id in ids {
            self.pending_ids.lock().remove(id);
            // The record comes first: once it is removed, nothing reads the rest.
            ranges.push(self.records.select_range(get_prefix_range(&id.0)));
            ranges.push(self.heartbeats.select_range(get_prefix_range(&id.0)));
            ranges.push(self.text_index.select_segments(*id));
            ranges.extend(self.blobs.list_ranges(id.0));
        }
        // The files come first, since that frees space for the rest.
        let outcome =
            ids.iter().try_for_each(|id| self.blobs.remove_file(id.0)).and_then(|()| remove_ranges(ranges));
        let mut failed_removals = self.failed_removals.lock();
        for id in ids {
            if outcome.is_ok() {
                failed_removals.remove(id);
            } else {
                failed_removals.insert(*id);
            }
        }
        outcome
    }
}
