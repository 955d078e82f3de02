//! The interface of a storage engine: tables of bytes in key order, atomic writes, and locks.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::error::Result;

/// An empty `end` means that there is no upper bound.
pub type KeyRange = Range<Vec<u8>>;
/// New values by key. `None` removes the key.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
pub type KeyValue = (Vec<u8>, Vec<u8>);
/// Dropping it releases a lock.
pub type EngineLockGuard = Box<dyn Send>;

pub const ALL_KEYS: KeyRange = Vec::new()..Vec::new();
/// A scan reads pages that grow from the first to the second of these sizes.
const FIRST_PAGE_ENTRIES: usize = 16;
const MAX_PAGE_ENTRIES: usize = 256;

/// Whether other replicas may use a PostgreSQL store at the same time.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreAccess {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScanOrder {
    Forward,
    Backward,
}

#[derive(Clone)]
pub struct TableRange {
    pub(super) table: &'static str,
    pub(super) keys: KeyRange,
}

/// An undecoded record of any table.
pub struct RawRecord {
    pub table: String,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// Whether a write may use the disk space that the store holds in reserve.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum WritePriority {
    #[default]
    Normal,
    /// For a write that withdraws access or frees space.
    Urgent,
}

/// Changes that are applied atomically. A batch must not mix the tables of stored results with other tables,
/// because sled keeps them in separate databases.
#[derive(Default)]
pub struct WriteBatch {
    /// Applied before `changes`.
    pub(super) removed_ranges: Vec<TableRange>,
    /// By table.
    pub(super) changes: BTreeMap<&'static str, Changes>,
    pub(super) priority: WritePriority,
    /// Whether `Engine::apply_batch` waits until the batch would survive a power failure.
    pub(super) is_durable: bool,
}

impl WriteBatch {
    pub fn with_priority(priority: WritePriority) -> Self {
        Self { priority, ..Self::default() }
    }

    pub fn remove_range(&mut self, range: TableRange) {
        self.removed_ranges.push(range);
    }

    pub(super) fn set_value(&mut self, table: &'static str, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.changes.entry(table).or_default().insert(key, value);
    }
}

/// Every method blocks.
pub trait Engine: Send + Sync {
    fn get_value(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Returns the first `limit` entries of `keys` in `order`.
    fn scan_range(
        &self,
        table: &str,
        keys: &KeyRange,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<KeyValue>>;
    /// The names of the tables that have a record.
    fn list_tables(&self) -> Result<Vec<String>>;
    /// On success the batch survives `kill -9`. On failure it is either stored completely or not at all.
    fn apply_batch(&self, batch: WriteBatch) -> Result<()>;
    /// Returns once every batch so far, outside the tables of stored results, would survive a power failure.
    fn sync_writes(&self) -> Result<()>;
    /// Removes `ranges` of the tables of stored results in order, and releases their disk space.
    fn erase_ranges(&self, ranges: &[TableRange]) -> Result<()>;
    /// Replaces all tables with `records`. On failure the previous contents remain.
    fn replace_contents(&self, records: &mut dyn Iterator<Item = Result<RawRecord>>) -> Result<()>;
    /// Fails if a write of `byte_count` bytes is known to be impossible.
    fn check_free_space(&self, byte_count: u64) -> Result<()>;
    /// The reason why writes currently fail, if they do. Never waits for other operations.
    fn find_failure(&self) -> Option<String>;
    /// Recovers from an earlier failure and reclaims disk space, if either is needed.
    fn run_maintenance(&self) -> Result<()>;
    /// Returns `None` while another process holds the lock `name`.
    fn try_lock(&self, name: &str) -> Result<Option<EngineLockGuard>>;
}

/// A shared engine. The state directory stays locked until the last clone is dropped.
#[derive(Clone)]
pub struct EngineHandle(Arc<OpenEngine>);

struct OpenEngine {
    engine: Box<dyn Engine>,
    /// Declared last, so that it is released after `engine` has closed.
    _lock_file: File,
}

impl EngineHandle {
    pub fn new(engine: Box<dyn Engine>, lock_file: File) -> Self {
        Self(Arc::new(OpenEngine { engine, _lock_file: lock_file }))
    }
}

impl Deref for EngineHandle {
    type Target = dyn Engine;

    fn deref(&self) -> &Self::Target {
        &*self.0.engine
    }
}

/// Iterates over `keys` of `table`, reading one page at a time. An error is the last item.
pub fn scan_raw_entries(
    engine: &dyn Engine,
    table: &str,
    keys: KeyRange,
    order: ScanOrder,
) -> impl Iterator<Item = Result<KeyValue>> {
    let mut next_request = Some((keys, FIRST_PAGE_ENTRIES));
    let read_page = move || {
        let (keys, limit) = next_request.take()?;
        let page = match engine.scan_range(table, &keys, order, limit) {
            Ok(page) => page,
            Err(error) => return Some(vec![Err(error)]),
        };
        // Only a full page can be followed by another.
        let remaining_keys = page.get(limit - 1).and_then(|(last_key, _)| match order {
            ScanOrder::Forward => Some(get_next_key(last_key)..keys.end),
            // No key precedes the empty one, and an empty `end` would mean no bound.
            ScanOrder::Backward if last_key.is_empty() => None,
            ScanOrder::Backward => Some(keys.start..last_key.clone()),
        });
        next_request = remaining_keys.map(|keys| (keys, MAX_PAGE_ENTRIES.min(limit * 4)));
        Some(page.into_iter().map(Ok).collect())
    };
    std::iter::from_fn(read_page).flatten()
}

/// The keys that start with `prefix`.
pub fn get_prefix_range(prefix: &[u8]) -> KeyRange {
    let mut end = prefix.to_vec();
    while end.pop_if(|last_byte| *last_byte == u8::MAX).is_some() {}
    if let Some(last_byte) = end.last_mut() {
        *last_byte += 1;
    }
    prefix.to_vec()..end
}

/// The smallest key that is greater than `key`.
pub fn get_next_key(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::get_prefix_range;

    #[test]
    fn prefix_range_carries_over_maximal_bytes() {
        assert_eq!(get_prefix_range(&[1, 2]), vec![1, 2]..vec![1, 3]);
        assert_eq!(get_prefix_range(&[1, 0xFF]), vec![1, 0xFF]..vec![2]);
        assert_eq!(get_prefix_range(&[0xFF, 0xFF]), vec![0xFF, 0xFF]..vec![]);
    }
}
