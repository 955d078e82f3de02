//! The in-memory index of stored results, and the choice of results to evict.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::record::{CallId, ResultRecord, ResultState};
use crate::clock;
use crate::config::SpoolLimits;

/// A result of at most `max_size` divided by this may evict those of owners who are within their share.
const SMALL_RESULT_DIVISOR: u64 = 16;

#[derive(Default)]
pub struct ResultIndex {
    /// By creation time in milliseconds, and id.
    records_by_age: BTreeMap<(u64, CallId), Arc<ResultRecord>>,
    entry_times: HashMap<CallId, EntryTimes>,
    bytes_by_owner: HashMap<Arc<str>, u64>,
    total_bytes: u64,
}

struct EntryTimes {
    created_millis: u64,
    /// When the record was last known to be current.
    confirmed_at: Instant,
}

impl ResultIndex {
    pub fn get_record(&self, id: CallId) -> Option<&Arc<ResultRecord>> {
        self.records_by_age.get(&(self.entry_times.get(&id)?.created_millis, id))
    }

    pub fn iter_oldest_first(&self) -> impl Iterator<Item = &Arc<ResultRecord>> {
        self.records_by_age.values()
    }

    /// Adds or replaces `record`, and returns the records that it evicted. If it does not fit in `max_size`, changes
    /// nothing and returns `None`.
    pub fn insert_record(
        &mut self,
        record: Arc<ResultRecord>,
        max_size: u64,
    ) -> Option<Vec<Arc<ResultRecord>>> {
        let previous_record = self.remove_entry(record.id);
        self.add_entry(record.clone(), Instant::now());
        if let Some(evicted_ids) = self.select_evictions(max_size, Some(&record)) {
            return Some(self.remove_records(evicted_ids));
        }
        self.remove_entry(record.id);
        if let Some(previous_record) = previous_record {
            self.add_entry(previous_record, Instant::now());
        }
        None
    }

    /// Replaces the index with `records`, keeping the entries inserted at or after `scan_start`, the start of the
    /// store scan that found them.
    pub fn sync_from_store(&mut self, scan_start: Instant, records: Vec<ResultRecord>) {
        let stale_entries = self.entry_times.iter().filter(|(_, times)| times.confirmed_at < scan_start);
        let stale_ids = Vec::from_iter(stale_entries.map(|(id, _)| *id));
        self.remove_records(stale_ids);
        for record in records {
            if !self.entry_times.contains_key(&record.id) {
                self.add_entry(Arc::new(record), scan_start);
            }
        }
    }

    /// Removes and returns the records that are older than `limits.ttl`, or exceed `limits.max_size`.
    pub fn remove_expired(&mut self, limits: SpoolLimits) -> Vec<Arc<ResultRecord>> {
        let cutoff_millis = clock::get_unix_millis().saturating_sub(limits.ttl.0.as_millis() as u64);
        let expired_ids: Vec<_> = self
            .iter_oldest_first()
            .take_while(|record| record.millis <= cutoff_millis)
            .filter(|record| record.state != ResultState::Pending)
            .map(|record| record.id)
            .collect();
        let mut removed_records = self.remove_records(expired_ids);
        let evicted_ids = self.select_evictions(limits.max_size.0, None).unwrap_or_default();
        removed_records.extend(self.remove_records(evicted_ids));
        removed_records
    }

    /// Returns those of the records `ids` that were in the index.
    pub fn remove_records(&mut self, ids: impl IntoIterator<Item = CallId>) -> Vec<Arc<ResultRecord>> {
        ids.into_iter().filter_map(|id| self.remove_entry(id)).collect()
    }

    /// Selects results whose removal brings the total within `max_size`, or returns `None` if that is impossible.
    ///
    /// First come the oldest results of owners who hold more than an equal share. If those do not suffice and
    /// `new_record` is small, the oldest results of all owners follow.
    fn select_evictions(&self, max_size: u64, new_record: Option<&ResultRecord>) -> Option<HashSet<CallId>> {
        let mut excess_bytes = self.total_bytes.saturating_sub(max_size);
        let equal_share = max_size / self.bytes_by_owner.len().max(1) as u64;
        let is_small =
            new_record.is_none_or(|record| record.get_charged_bytes() <= max_size / SMALL_RESULT_DIVISOR);
        let protected_shares: &[u64] = if is_small { &[equal_share, 0] } else { &[equal_share] };
        let is_evictable = |record: &ResultRecord| {
            record.state != ResultState::Pending
                && new_record.is_none_or(|new_record| new_record.id != record.id)
        };

        let mut evicted_ids = HashSet::default();
        let mut freed_bytes_by_owner = HashMap::<&str, u64>::default();
        for &protected_bytes in protected_shares {
            for record in self.iter_oldest_first() {
                if excess_bytes == 0 {
                    break;
                }
                let freed_bytes = freed_bytes_by_owner.entry(&record.origin.owner).or_default();
                let owner_bytes = self.bytes_by_owner[&record.origin.owner] - *freed_bytes;
                if is_evictable(record) && owner_bytes > protected_bytes && evicted_ids.insert(record.id) {
                    *freed_bytes += record.get_charged_bytes();
                    excess_bytes = excess_bytes.saturating_sub(record.get_charged_bytes());
                }
            }
        }
        (excess_bytes == 0).then_some(evicted_ids)
    }

    fn add_entry(&mut self, record: Arc<ResultRecord>, confirmed_at: Instant) {
        self.total_bytes += record.get_charged_bytes();
        *self.bytes_by_owner.entry(record.origin.owner.clone()).or_default() += record.get_charged_bytes();
        self.entry_times.insert(record.id, EntryTimes { created_millis: record.millis, confirmed_at });
        self.records_by_age.insert((record.millis, record.id), record);
    }

    fn remove_entry(&mut self, id: CallId) -> Option<Arc<ResultRecord>> {
        let times = self.entry_times.remove(&id)?;
        let record = self.records_by_age.remove(&(times.created_millis, id))?;
        self.total_bytes -= record.get_charged_bytes();
        let owner_bytes = self.bytes_by_owner.get_mut(&record.origin.owner)?;
        *owner_bytes -= record.get_charged_bytes();
        if *owner_bytes == 0 {
            self.bytes_by_owner.remove(&record.origin.owner);
        }
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::spool::record::ResultOrigin;

    /// A record of 10,000 bytes, which is older than those with a higher `id`.
    fn build_record(id: u8, owner: &str, state: ResultState) -> ResultRecord {
        let origin =
            ResultOrigin { owner: owner.into(), agent: "a".into(), server: "s".into(), tool: "t".into() };
        ResultRecord {
            millis: id.into(),
            raw_bytes: 10_000,
            ..ResultRecord::new(CallId([id; 8]), origin, state)
        }
    }

    #[test]
    fn sync_keeps_entries_inserted_during_the_scan() {
        let mut index = ResultIndex::default();
        index.sync_from_store(
            Instant::now() - Duration::from_secs(1),
            vec![build_record(1, "a", ResultState::Stored)],
        );
        let scan_start = Instant::now();
        for id in [2, 3] {
            index.insert_record(build_record(id, "a", ResultState::Stored).into(), u64::MAX);
        }
        let scanned_records =
            vec![build_record(2, "a", ResultState::Pending), build_record(4, "a", ResultState::Stored)];
        index.sync_from_store(scan_start, scanned_records);
        let is_stored =
            |id| index.get_record(CallId([id; 8])).is_some_and(|record| record.state == ResultState::Stored);
        assert_eq!([1, 2, 3, 4].map(is_stored), [false, true, true, true]);
    }

    #[test]
    fn eviction_spares_pending_results_and_owners_within_their_share() {
        let mut index = ResultIndex::default();
        let mut insert_record = |id, owner, state| {
            let evicted_records = index.insert_record(build_record(id, owner, state).into(), 30_000)?;
            Some(Vec::from_iter(evicted_records.iter().map(|record| record.id.0[0])))
        };
        insert_record(1, "light", ResultState::Stored).unwrap();
        insert_record(2, "heavy", ResultState::Pending).unwrap();
        insert_record(3, "heavy", ResultState::Stored).unwrap();
        assert_eq!(insert_record(4, "heavy", ResultState::Pending), Some(vec![3]));
        assert_eq!(insert_record(5, "heavy", ResultState::Stored), None);
    }
}
