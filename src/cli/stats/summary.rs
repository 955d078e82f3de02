//! The sentences that accompany a report's tables.

use super::columns::format_latency;
use crate::config::ByteSize;
use crate::stats::{StatsReport, estimate_tokens};
use crate::{clock, text};

pub const ESTIMATE_LEGEND: &str = "~ marks an estimate, at four bytes a token. ~TOKENS is what results put into \
    context; ~LIST is what the definitions take in a tool list.";

pub fn format_summary(report: &StatsReport) -> String {
    let totals = &report.totals;
    let counts = text::join_with_commas([
        text::format_count(totals.counts.calls as usize, "call"),
        text::format_count(totals.counts.errors as usize, "error"),
        text::format_count(totals.counts.refusals as usize, "refusal"),
    ]);
    format!(
        "{counts} since {}. p50 {}, p99 {}. Results came to {}.",
        clock::format_time(report.timeline.start, "%Y-%m-%d %H:%M UTC"),
        format_latency(totals, totals.p50_ms),
        format_latency(totals, totals.p99_ms),
        ByteSize(totals.counts.bytes_out),
    )
}

/// Describes the tokens that were kept out of agents' context, or returns `None` if there were none.
pub fn format_savings(report: &StatsReport) -> Option<String> {
    let savings = report.context?;
    let bytes_by_cause = [
        (savings.lazy_bytes, "lazy mode"),
        (savings.budget_bytes, "schema budgets"),
        (savings.spooled_bytes, "spooling"),
    ];
    let descriptions: Vec<_> = bytes_by_cause
        .into_iter()
        .filter(|(bytes, _)| *bytes > 0)
        .map(|(bytes, cause)| format!("{} by {cause}", format_token_estimate(bytes)))
        .collect();
    if descriptions.is_empty() {
        return None;
    }
    Some(format!(
        "Kept out of context: {}. Searches, pages and the meta-tools put {} back, for a net {} of {} tokens.",
        text::join_with_commas(descriptions),
        format_token_estimate(savings.read_back_bytes),
        if savings.net_bytes < 0 { "cost" } else { "saving" },
        format_token_estimate(savings.net_bytes.unsigned_abs()),
    ))
}

/// The estimated number of tokens in `bytes`, such as `~1.2k`.
pub fn format_token_estimate(bytes: u64) -> String {
    format!("~{}", text::format_compact_number(estimate_tokens(bytes)))
}
