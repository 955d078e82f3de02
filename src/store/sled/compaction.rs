//! Copies the live records of a database to a new file while it is in use. sled neither shrinks its file nor
//! overwrites removed data, so this is what frees disk space and erases purged text.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::DropGuard;
use std::ops::Bound;

use super::database::Database;
use super::layout;
use super::record_file::RecordFile;
use super::staging::StagingDirectory;
use crate::store::engine::{KeyRange, ScanOrder, WritePriority, get_next_key};
use crate::store::error::Result;

const RECORDS_PER_PAGE: usize = 64;
/// A file is compacted when it exceeds its live records by this factor, plus `SIZE_ALLOWANCE_BYTES`.
const MAX_SIZE_FACTOR: u64 = 3;
const SIZE_ALLOWANCE_BYTES: u64 = 8 << 20;
/// Rounds of copying concurrent changes before writers are blocked for the last one.
const CATCH_UP_ROUND_COUNT: usize = 3;

/// Compacts `database` if most of its file is garbage, or if an erasure is due, and if the disk has space.
pub fn compact_if_needed(database: &Database) -> Result<()> {
    let (counters, file_size) = database.run_read(|file| Ok((file.get_counters(), file.get_file_size()?)))?;
    let is_oversized = file_size > counters.live_bytes * MAX_SIZE_FACTOR + SIZE_ALLOWANCE_BYTES;
    let has_only_garbage = counters.live_bytes == 0 && counters.removed_bytes > 0;
    if !(is_oversized || has_only_garbage || counters.is_erasure_due) {
        return Ok(());
    }
    // A small copy may use the reserve, since it frees more than it takes.
    let priority = if counters.live_bytes < 1 << 20 { WritePriority::Urgent } else { WritePriority::Normal };
    database.reserve.ensure_space(counters.live_bytes, priority)?;
    compact_database(database, &[])
}

/// Leaves out the records in `excluded_ranges`, which must not overlap. Only one compaction may run at a time.
pub fn compact_database(database: &Database, excluded_ranges: &[KeyRange]) -> Result<()> {
    database.reserve.ensure_space(0, WritePriority::Urgent)?;
    let staging = StagingDirectory::create_directory(&database.directory)?;
    let staged_file = RecordFile::create_file(&staging.get_path())?;
    let filter =
        RangeFilter(excluded_ranges.iter().map(|range| (&range.start[..], &range.end[..])).collect());

    let set_tracking = |is_enabled| {
        database.run_read(|file| {
            file.set_change_tracking(is_enabled);
            Ok(())
        })
    };
    set_tracking(true)?;
    let _tracking = DropGuard::new((), |()| drop(set_tracking(false)));
    let mut remaining_keys = layout::get_full_range();
    let mut page_length = 1;
    loop {
        let mut page =
            database.run_read(|file| file.scan_range(&remaining_keys, ScanOrder::Forward, page_length))?;
        let Some((last_key, _)) = page.last() else { break };
        // sled rewrites some of the nodes that it reads, which takes disk space. So excluded ranges are skipped.
        (remaining_keys.start, page_length) = match filter.find_range_end(last_key) {
            Some(range_end) => (range_end.to_vec(), 1),
            None => (get_next_key(last_key), RECORDS_PER_PAGE),
        };
        page.retain(|(key, _)| !filter.is_excluded(key));
        let page_bytes = page.iter().map(|(_, value)| value.len() as u64).sum();
        database.reserve.ensure_space(page_bytes, WritePriority::Urgent)?;
        page.iter().try_for_each(|(key, value)| staged_file.load_record(key, Some(value)))?;
    }
    for _ in 0..CATCH_UP_ROUND_COUNT {
        staged_file.commit_counters(|_| ())?;
        database.run_read(|file| copy_modified_records(Some(file), &staged_file, &filter))?;
    }
    database.replace_file(staging, staged_file, |current_file, staged_file| {
        copy_modified_records(current_file, staged_file, &filter)?;
        staged_file.commit_counters(|_| ())
    })
}

fn copy_modified_records(
    source: Option<&RecordFile>,
    target: &RecordFile,
    filter: &RangeFilter,
) -> Result<()> {
    // A file that was reopened has lost track of its changes, and a failed one may hold uncommitted ones.
    let tracked: Option<(&RecordFile, BTreeSet<Vec<u8>>)> =
        source.filter(|file| !file.has_failed()).and_then(|file| Some((file, file.take_modified_keys()?)));
    let (source, modified_keys) =
        tracked.ok_or_else(|| io::Error::other("a write failed during a compaction"))?;
    for key in modified_keys.iter().filter(|key| !filter.is_excluded(key)) {
        target.load_record(key, source.get_value(key)?.as_deref())?;
    }
    Ok(())
}

/// The end of each excluded range, by its start.
struct RangeFilter<'a>(BTreeMap<&'a [u8], &'a [u8]>);

impl RangeFilter<'_> {
    fn is_excluded(&self, key: &[u8]) -> bool {
        self.find_range_end(key).is_some()
    }

    /// The end of the excluded range that contains `key`.
    fn find_range_end(&self, key: &[u8]) -> Option<&[u8]> {
        let (_, end) = self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()?;
        (key < *end).then_some(end)
    }
}
