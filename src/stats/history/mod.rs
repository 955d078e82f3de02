//! Usage in the store: written in batches as it happens, then rolled up into minutes, hours and days.
//!
//! Each level holds its own copy of the usage for its retention period. So a report reads one level, and only those
//! batches of the finer levels that have not been rolled up yet. A rolled-up batch holds its usage in three groupings:
//! by tool, by agent and server, and ungrouped. Only a report on one agent reads the ungrouped rows.

mod keys;
mod rollup;
mod rows;
mod usage_history;

pub use keys::BatchId;
pub use usage_history::{Grouping, ReportWindow, UsageHistory};
