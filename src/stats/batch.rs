//! What the stats actor has aggregated since the last write.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::recent::StoredCall;
use super::refusals::RefusalBuffer;
use super::usage::{CallSample, Usage, UsageKey};

/// Only the latest calls of a batch are stored individually. `usage` counts all of them.
const MAX_RECENT_CALLS_PER_WRITE: usize = 500;

#[derive(Default)]
pub(super) struct StatsBatch {
    pub usage: HashMap<UsageKey, Usage>,
    pub recent_calls: VecDeque<StoredCall>,
    pub refusals: RefusalBuffer,
}

impl StatsBatch {
    pub fn is_empty(&self) -> bool {
        self.usage.is_empty() && self.recent_calls.is_empty() && self.refusals.is_empty()
    }

    /// `end_millis` is the Unix time at which the call ended.
    pub fn add_call(&mut self, end_millis: u64, key: UsageKey, sample: CallSample) {
        // The key is cloned only when it is new.
        match self.usage.get_mut(&key) {
            Some(usage) => usage.add_sample(&sample),
            None => self.usage.entry(key.clone()).or_default().add_sample(&sample),
        }
        if !key.is_list() {
            self.add_recent_call((end_millis, key, sample));
        }
    }

    pub fn merge_batch(&mut self, later_batch: Self) {
        for (key, usage) in later_batch.usage {
            match self.usage.entry(key) {
                Entry::Occupied(mut entry) => entry.get_mut().merge_usage(&usage),
                Entry::Vacant(entry) => _ = entry.insert(usage),
            }
        }
        for call in later_batch.recent_calls {
            self.add_recent_call(call);
        }
        self.refusals.merge_buffer(later_batch.refusals);
    }

    fn add_recent_call(&mut self, call: StoredCall) {
        if self.recent_calls.len() == MAX_RECENT_CALLS_PER_WRITE {
            self.recent_calls.pop_front();
        }
        self.recent_calls.push_back(call);
    }
}
