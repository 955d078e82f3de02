//! Formats the cells of a report's tables, and fits the tables to the terminal's width.

use crate::cli::output::RIGHT_ALIGN_MARKER;
use crate::config::ByteSize;
use crate::stats::{CallOutcome, RecentCall, ReportRow, StatsReport, estimate_tokens};
use crate::{clock, text};

/// What each row of a table stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    Servers,
    Tools,
    Agents,
}

impl TableKind {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Servers => "server",
            Self::Tools => "tool",
            Self::Agents => "agent",
        }
    }

    pub fn select_rows(self, report: &StatsReport) -> &[ReportRow] {
        match self {
            Self::Servers => &report.servers,
            Self::Tools => &report.tools,
            Self::Agents => &report.agents,
        }
    }
}

struct Column {
    heading: &'static str,
    /// In a narrow terminal, columns are removed in descending order of this rank. Rank 0 is never removed.
    removal_rank: u8,
    format_cell: fn(&ReportRow) -> String,
}

impl Column {
    const fn new(heading: &'static str, removal_rank: u8, format_cell: fn(&ReportRow) -> String) -> Self {
        Self { heading, removal_rank, format_cell }
    }

    /// Includes the gap to the next column.
    fn measure_width(&self, rows: &[ReportRow]) -> usize {
        let heading_width = self.heading.trim_end_matches(RIGHT_ALIGN_MARKER).len();
        let cell_widths = rows.iter().map(|row| text::get_display_width(&(self.format_cell)(row)));
        cell_widths.fold(heading_width, usize::max) + COLUMN_GAP
    }
}

/// The size of the definitions, which a table of agents omits.
const DEFINITION_HEADING: &str = "~LIST>";

/// The columns that follow the name.
static COLUMNS: [Column; 10] = [
    Column::new("CALLS>", 0, |row| row.counts.calls.to_string()),
    Column::new("ERRORS>", 0, |row| row.counts.errors.to_string()),
    Column::new("REFUSED>", 4, |row| row.counts.refusals.to_string()),
    Column::new("P50>", 1, |row| format_latency(row, row.p50_ms)),
    Column::new("P95>", 6, |row| format_latency(row, row.p95_ms)),
    Column::new("P99>", 2, |row| format_latency(row, row.p99_ms)),
    Column::new("RESULTS>", 7, |row| ByteSize(row.counts.bytes_out).to_string()),
    Column::new("~TOKENS>", 0, |row| text::format_compact_number(row.estimated_tokens)),
    Column::new(DEFINITION_HEADING, 5, |row| {
        row.definition_bytes.map_or("-".into(), |bytes| text::format_compact_number(estimate_tokens(bytes)))
    }),
    Column::new("TREND", 3, |row| format_sparkline(&row.trend)),
];
/// Columns are removed until the names have this width. Longer names are truncated if they do not fit.
const PREFERRED_NAME_WIDTH: usize = 26;
const COLUMN_GAP: usize = 2;

pub struct FormattedTable {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// Formats `rows`. With a `terminal_width`, it removes columns and truncates names to fit.
pub fn build_table(kind: TableKind, rows: &[ReportRow], terminal_width: Option<usize>) -> FormattedTable {
    let names = Vec::from_iter(rows.iter().map(|row| text::sanitize_cell(&format_row_name(row))));
    let mut columns = Vec::from_iter(&COLUMNS);
    if kind == TableKind::Agents {
        columns.retain(|column| column.heading != DEFINITION_HEADING);
    }
    let name_heading = kind.get_name().to_uppercase();
    let mut max_name_width = usize::MAX;
    if let Some(terminal_width) = terminal_width {
        let longest_name_width =
            names.iter().map(|name| text::get_display_width(name)).fold(name_heading.len(), usize::max);
        let required_width = longest_name_width.min(PREFERRED_NAME_WIDTH);
        max_name_width =
            remove_columns(&mut columns, rows, terminal_width, required_width).max(name_heading.len());
    }

    let mut table = FormattedTable { headings: vec![name_heading], rows: Vec::new() };
    table.headings.extend(columns.iter().map(|column| column.heading.into()));
    for (row, name) in rows.iter().zip(names) {
        let mut cells = vec![text::truncate_to_width(&name, max_name_width)];
        cells.extend(columns.iter().map(|column| (column.format_cell)(row)));
        table.rows.push(cells);
    }
    table
}

/// Removes columns until `required_name_width` is free or no removable one is left. Returns the free width.
fn remove_columns(
    columns: &mut Vec<&Column>,
    rows: &[ReportRow],
    terminal_width: usize,
    required_name_width: usize,
) -> usize {
    loop {
        let used_width: usize = columns.iter().map(|column| column.measure_width(rows)).sum();
        let free_width = terminal_width.saturating_sub(used_width + COLUMN_GAP);
        let highest_rank = columns.iter().map(|column| column.removal_rank).max().unwrap_or(0);
        if free_width >= required_name_width || highest_rank == 0 {
            return free_width;
        }
        columns.retain(|column| column.removal_rank != highest_rank);
    }
}

pub const CALL_HEADINGS: [&str; 6] = ["UTC", "AGENT", "TOOL", "TIME>", "RESULT>", "OUTCOME"];
/// The width that a table of calls reserves for everything except the agent and tool names.
const RESERVED_CALL_WIDTH: usize = 54;
/// The agent and tool names together get at least this width.
const MIN_CALL_NAMES_WIDTH: usize = 20;
/// With less width than this for the names, the date is omitted.
const MIN_NAMES_WIDTH_FOR_DATE: usize = 40;

/// With a `terminal_width`, the names are truncated so that the outcome has space to wrap.
pub fn format_call_rows(calls: &[RecentCall], terminal_width: Option<usize>) -> Vec<[String; 6]> {
    let names_width = terminal_width
        .map_or(usize::MAX, |width| width.saturating_sub(RESERVED_CALL_WIDTH).max(MIN_CALL_NAMES_WIDTH));
    let agent_width = names_width / 3;
    let time_pattern = if names_width < MIN_NAMES_WIDTH_FOR_DATE { "%H:%M:%S" } else { "%m-%d %H:%M:%S" };
    let format_row = |call| {
        let [time, agent, tool, latency, size, outcome] = format_call_row(call, time_pattern);
        let agent = text::truncate_to_width(&text::sanitize_cell(&agent), agent_width);
        let tool = text::truncate_to_width(&text::sanitize_cell(&tool), names_width - agent_width);
        [time, agent, tool, latency, size, outcome]
    };
    calls.iter().map(format_row).collect()
}

/// The cells under [`CALL_HEADINGS`]. `time_pattern` is a `strftime` pattern.
pub fn format_call_row(call: &RecentCall, time_pattern: &str) -> [String; 6] {
    let (latency, size) = match call.outcome {
        CallOutcome::Refused => ("-".into(), "-".into()),
        _ => (format_duration(call.latency_ms), ByteSize(call.bytes_out).to_string()),
    };
    let outcome = match &call.cause {
        Some(cause) => format!("{}: {cause}", call.outcome.get_name()),
        None => call.outcome.get_name().into(),
    };
    let time = clock::format_time(call.millis / 1000, time_pattern);
    [time, call.agent.clone(), format!("{}:{}", call.server, call.tool), latency, size, outcome]
}

/// Only the row of a tool has a `server`.
fn format_row_name(row: &ReportRow) -> String {
    if row.server.is_empty() { row.name.clone() } else { format!("{}:{}", row.server, row.name) }
}

/// Formats `millis`, one of the percentiles of `row`. A row without calls has no latency.
pub fn format_latency(row: &ReportRow, millis: f64) -> String {
    if row.counts.calls == 0 { "-".into() } else { format_duration(millis) }
}

pub fn format_duration(millis: f64) -> String {
    match millis {
        ..1.0 => format!("{}ms", (millis * 100.0).round() / 100.0),
        ..10.0 => format!("{}ms", (millis * 10.0).round() / 10.0),
        ..999.5 => format!("{millis:.0}ms"),
        _ => format!("{}s", (millis / 100.0).round() / 10.0),
    }
}

/// Heights are rounded up, so only a count of zero gets the lowest bar.
fn format_sparkline(call_counts: &[u64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let max_count = call_counts.iter().copied().fold(1, u64::max);
    call_counts.iter().map(|count| BARS[(count * 7).div_ceil(max_count) as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_precision_decreases_with_magnitude() {
        let formatted = [0.123, 4.56, 78.9, 999.4, 999.5, 12_340.0].map(format_duration);
        assert_eq!(formatted, ["0.12ms", "4.6ms", "79ms", "999ms", "1s", "12.3s"]);
    }

    #[test]
    fn sparkline_distinguishes_one_call_from_none() {
        assert_eq!(format_sparkline(&[0, 1, 1000]), "▁▂█");
        assert_eq!(format_sparkline(&[0, 0]), "▁▁");
    }
}
