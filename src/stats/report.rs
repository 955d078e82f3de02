//! The parts of a usage report. Their field names are those of `mcphub stats --json`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::usage::{BUDGETED_LIST_TOOL, GATEWAY_SERVER, LAZY_LIST_TOOL, UsageCounts, UsageKey};
use crate::clock::Seconds;

/// Everything but `meta_tools` and `context` counts calls to upstream tools, each once.
#[derive(Debug, Serialize, Deserialize)]
pub struct StatsReport {
    pub totals: ReportRow,
    pub servers: Vec<ReportRow>,
    pub tools: Vec<ReportRow>,
    pub agents: Vec<ReportRow>,
    pub meta_tools: Vec<ReportRow>,
    /// `None` for one server, since lists and searches cover all.
    pub context: Option<ContextSavings>,
    pub timeline: Timeline,
    pub advice: Vec<Advice>,

    #[serde(skip)]
    pub(super) called_servers_by_agent: HashMap<Arc<str>, HashSet<Arc<str>>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReportRow {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The server of a tool.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub server: String,
    #[serde(flatten)]
    pub counts: UsageCounts,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    /// Of the results that were returned directly, and not stored.
    pub estimated_tokens: u64,
    /// The current size of the tool's definition, or of the definitions of the server's tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition_bytes: Option<u64>,
    /// The number of calls in each of up to 12 equal parts of the report's time range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trend: Vec<u64>,
}

/// The bytes that were kept out of agents' context, and the bytes that the meta-tools added to it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ContextSavings {
    pub lazy_bytes: u64,
    pub budget_bytes: u64,
    pub spooled_bytes: u64,
    /// The meta-tools' definitions and replies: searches, descriptions and pages.
    pub read_back_bytes: u64,
    pub net_bytes: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub start: Seconds,
    pub step: Seconds,
    pub points: Vec<TimelinePoint>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TimelinePoint {
    #[serde(flatten)]
    pub line: ReportRow,
    pub context: ContextSavings,
}

/// A suggested change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Advice {
    /// `unused`, `pin` or `failing`.
    pub kind: String,
    pub text: String,
    pub command: String,
}

impl ContextSavings {
    pub fn get_saved_bytes(&self) -> u64 {
        self.lazy_bytes + self.budget_bytes + self.spooled_bytes
    }

    pub(super) fn add_counts(&mut self, key: &UsageKey<&str>, counts: &UsageCounts) {
        match (key.server, key.tool) {
            (GATEWAY_SERVER, LAZY_LIST_TOOL) => self.lazy_bytes += counts.bytes_kept_out,
            (GATEWAY_SERVER, BUDGETED_LIST_TOOL) => self.budget_bytes += counts.bytes_kept_out,
            _ => self.spooled_bytes += counts.bytes_kept_out,
        }
        if key.server == GATEWAY_SERVER {
            self.read_back_bytes += counts.bytes_out;
        }
        self.net_bytes = self.get_saved_bytes() as i64 - self.read_back_bytes as i64;
    }
}

impl Timeline {
    /// The start of each point.
    pub fn iter_start_times(&self) -> impl Iterator<Item = Seconds> {
        (0..self.points.len() as u64).map(|index| self.start + index * self.step)
    }
}

/// English and JSON take about four bytes a token in current models.
pub fn estimate_tokens(byte_count: u64) -> u64 {
    byte_count.div_ceil(4)
}
