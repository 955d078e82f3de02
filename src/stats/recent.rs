//! The latest calls, stored individually.

use serde::{Deserialize, Serialize};

use super::query::StatsQuery;
use super::usage::{CallOutcome, CallSample, UsageKey};
use crate::digest::generate_random_bytes;
use crate::store::{ALL_KEYS, Result, Store, Table, TableBatch, tables};

pub const MAX_RECENT_CALLS: usize = 10_000;
/// This many make a record of about 4 KB.
const CALLS_PER_RECORD: usize = 48;

/// Starts with the Unix time at which the call ended, in milliseconds.
pub(super) type StoredCall = (u64, UsageKey, CallSample);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecentCall {
    pub millis: u64,
    pub agent: String,
    pub server: String,
    pub tool: String,
    pub outcome: CallOutcome,
    pub latency_ms: f64,
    pub bytes_out: u64,
    pub cause: Option<String>,
}

/// A key is the time of the record's last call, the record's index in its write, and random bytes.
pub struct RecentCalls(Table<Vec<StoredCall>>);

impl RecentCalls {
    pub fn open_table(store: &Store) -> Self {
        Self(store.open_table(tables::RECENT_CALLS))
    }

    pub(super) fn append_calls(&self, calls: &[StoredCall]) -> Result<()> {
        let mut batch = TableBatch::default();
        for (index, chunk) in (0u64..).zip(calls.chunks(CALLS_PER_RECORD)) {
            let (last_millis, ..) = chunk[chunk.len() - 1];
            let key = [last_millis.to_be_bytes(), index.to_be_bytes(), generate_random_bytes()];
            batch.put_record(key.concat(), &chunk.to_vec());
        }
        self.0.apply_batch(batch)
    }

    pub(super) fn remove_old_calls(&self) -> Result<()> {
        let mut kept_count = 0;
        for record in self.0.scan_reverse(ALL_KEYS) {
            let (key, calls) = record?;
            kept_count += calls.len();
            if kept_count >= MAX_RECENT_CALLS {
                return self.0.remove_range(Vec::new()..key);
            }
        }
        Ok(())
    }

    /// The last `max_count` calls that match, oldest first.
    pub fn read_calls(&self, query: &StatsQuery, max_count: usize) -> Result<Vec<RecentCall>> {
        let mut matching_calls = Vec::new();
        for record in self.0.scan_reverse(ALL_KEYS) {
            let is_match =
                |(millis, key, _): &StoredCall| millis / 1000 >= query.since && query.matches_key(key);
            let (_, calls) = record?;
            matching_calls
                .extend(calls.into_iter().rev().filter(is_match).take(max_count - matching_calls.len()));
            if matching_calls.len() == max_count {
                break;
            }
        }
        matching_calls.reverse();
        matching_calls.sort_by_key(|(millis, ..)| *millis);
        Ok(matching_calls.into_iter().map(build_recent_call).collect())
    }
}

fn build_recent_call((millis, key, sample): StoredCall) -> RecentCall {
    RecentCall {
        millis,
        agent: key.agent.to_string(),
        server: key.server.to_string(),
        tool: key.tool.to_string(),
        outcome: sample.outcome,
        latency_ms: sample.latency.as_micros() as f64 / 1000.0,
        bytes_out: sample.bytes_out as u64,
        cause: sample.cause.map(Into::into),
    }
}
