//! Usage statistics. `Stats` buffers completed calls, the stats actor aggregates them, and a writer thread stores
//! each batch. Reports, advice and metrics read what it has stored.

mod actor;
pub mod advice;
mod batch;
mod handle;
mod history;
mod latency;
pub mod metrics;
mod query;
mod recent;
mod refusals;
mod report;
mod report_builder;
mod stats_store;
mod usage;
mod writer;

pub use handle::Stats;
pub use history::UsageHistory;
pub use query::StatsQuery;
pub use recent::{MAX_RECENT_CALLS, RecentCall};
pub use report::{ContextSavings, ReportRow, StatsReport, Timeline, TimelinePoint, estimate_tokens};
pub use stats_store::StatsStore;
pub use usage::{
    BUDGETED_LIST_TOOL, CallOutcome, CallSample, GATEWAY_SERVER, LAZY_LIST_TOOL, UNLISTED_TOOL, Usage,
    UsageCounts, UsageKey,
};
