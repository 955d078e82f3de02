//! The measurements of one call, and their sums. They never include arguments or results.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::latency::{EncodedHistogram, LatencyHistogram};

/// The server name under which meta-tools and tool lists are counted.
pub const GATEWAY_SERVER: &str = "mcphub";
/// The tool name for a tool list in lazy mode. It counts the omitted definitions, and those of the meta-tools.
pub const LAZY_LIST_TOOL: &str = "(list)";
/// The tool name for the definitions that `tool_schema_budget` omitted from a tool list.
pub const BUDGETED_LIST_TOOL: &str = "(list budget)";
/// Replaces every tool name that is in no catalog, so that arbitrary names cannot grow the store.
pub const UNLISTED_TOOL: &str = "(unlisted)";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub struct UsageKey<Name = Arc<str>> {
    /// The only identity that may read this usage through the `stats` meta-tool.
    pub owner: Name,
    /// The name that reports show.
    pub agent: Name,
    pub server: Name,
    pub tool: Name,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, bincode::Encode, bincode::Decode,
)]
#[serde(rename_all = "lowercase")]
pub enum CallOutcome {
    #[default]
    Done,
    Failed,
    Cancelled,
    /// No request was sent to a server.
    Refused,
}

#[derive(Debug, Clone, Default, bincode::Encode, bincode::Decode)]
pub struct CallSample {
    pub outcome: CallOutcome,
    pub latency: Duration,
    pub bytes_in: usize,
    pub bytes_out: usize,
    /// The bytes that were kept out of the agent's context.
    pub bytes_kept_out: usize,
    /// Whether the call came through `call_tool`.
    pub is_indirect: bool,
    /// Why it failed or was refused. Never contains a server's text.
    pub cause: Option<Box<str>>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct UsageCounts {
    pub calls: u64,
    pub errors: u64,
    pub cancelled: u64,
    pub refusals: u64,
    /// The calls that came through `call_tool`.
    pub indirect_calls: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub bytes_kept_out: u64,
}

#[derive(Debug, Clone, Default, bincode::Encode, bincode::Decode)]
pub struct Usage<Latencies = LatencyHistogram> {
    pub counts: UsageCounts,
    pub(super) latencies: Latencies,
}

/// The stored form. `Bytes` is `Vec<u8>`, or `&[u8]` for a reader that borrows from the record.
pub(super) type EncodedUsage<Bytes> = Usage<EncodedHistogram<Bytes>>;

impl<Name: Deref<Target = str>> UsageKey<Name> {
    /// Whether it counts a tool list, and not a call.
    pub(super) fn is_list(&self) -> bool {
        *self.server == *GATEWAY_SERVER && matches!(&*self.tool, LAZY_LIST_TOOL | BUDGETED_LIST_TOOL)
    }
}

impl CallOutcome {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
        }
    }
}

impl UsageCounts {
    pub fn add_counts(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.cancelled += other.cancelled;
        self.refusals += other.refusals;
        self.indirect_calls += other.indirect_calls;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.bytes_kept_out += other.bytes_kept_out;
    }

    /// The bytes of results that were returned directly, and not stored.
    pub fn get_delivered_bytes(&self) -> u64 {
        self.bytes_out.saturating_sub(self.bytes_kept_out)
    }
}

impl Usage {
    pub fn add_sample(&mut self, sample: &CallSample) {
        if sample.outcome == CallOutcome::Refused {
            self.counts.refusals += 1;
            return;
        }
        self.counts.add_counts(&UsageCounts {
            calls: 1,
            errors: (sample.outcome == CallOutcome::Failed).into(),
            cancelled: (sample.outcome == CallOutcome::Cancelled).into(),
            refusals: 0,
            indirect_calls: sample.is_indirect.into(),
            bytes_in: sample.bytes_in as u64,
            bytes_out: sample.bytes_out as u64,
            bytes_kept_out: sample.bytes_kept_out as u64,
        });
        self.latencies.record_latency(sample.latency);
    }

    pub(super) fn merge_usage(&mut self, other: &Self) {
        self.counts.add_counts(&other.counts);
        self.latencies.merge_histogram(&other.latencies);
    }

    pub(super) fn merge_encoded(&mut self, other: &EncodedUsage<impl AsRef<[u8]>>) {
        self.counts.add_counts(&other.counts);
        self.latencies.merge_encoded(&other.latencies);
    }

    pub(super) fn encode_usage(&self) -> EncodedUsage<Vec<u8>> {
        Usage { counts: self.counts, latencies: self.latencies.encode_histogram() }
    }
}
