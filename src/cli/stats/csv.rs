//! Reports as CSV, with exact numbers.

use super::columns::TableKind;
use crate::cli::output;
use crate::stats::{RecentCall, ReportRow, StatsReport};
use crate::{clock, text};

const REPORT_HEADINGS: [&str; 15] = [
    "kind",
    "name",
    "server",
    "calls",
    "errors",
    "cancelled",
    "refusals",
    "p50_ms",
    "p95_ms",
    "p99_ms",
    "bytes_in",
    "bytes_out",
    "bytes_kept_out",
    "estimated_tokens",
    "definition_bytes",
];
const CALL_HEADINGS: [&str; 8] =
    ["when", "agent", "server", "tool", "outcome", "latency_ms", "bytes_out", "cause"];

pub fn print_report_rows(report: &StatsReport, table_kinds: &[TableKind]) {
    let records = table_kinds
        .iter()
        .flat_map(|&kind| kind.select_rows(report).iter().map(move |row| format_report_record(kind, row)));
    print_csv(REPORT_HEADINGS, records);
}

pub fn print_calls(calls: &[RecentCall]) {
    print_csv(CALL_HEADINGS, calls.iter().map(format_call_record));
}

fn format_report_record(kind: TableKind, row: &ReportRow) -> [String; 15] {
    [
        kind.get_name().into(),
        escape_formula(&row.name),
        escape_formula(&row.server),
        row.counts.calls.to_string(),
        row.counts.errors.to_string(),
        row.counts.cancelled.to_string(),
        row.counts.refusals.to_string(),
        row.p50_ms.to_string(),
        row.p95_ms.to_string(),
        row.p99_ms.to_string(),
        row.counts.bytes_in.to_string(),
        row.counts.bytes_out.to_string(),
        row.counts.bytes_kept_out.to_string(),
        row.estimated_tokens.to_string(),
        row.definition_bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
    ]
}

fn format_call_record(call: &RecentCall) -> [String; 8] {
    [
        clock::format_rfc3339(call.millis / 1000),
        escape_formula(&call.agent),
        escape_formula(&call.server),
        escape_formula(&call.tool),
        call.outcome.get_name().into(),
        call.latency_ms.to_string(),
        call.bytes_out.to_string(),
        escape_formula(call.cause.as_deref().unwrap_or_default()),
    ]
}

/// Prefixes an apostrophe to a cell that a spreadsheet would evaluate as a formula. In locales whose separator is a
/// semicolon, a new cell starts after each semicolon, so each of those parts is checked too.
fn escape_formula(cell: &str) -> String {
    let escape_part = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    Vec::from_iter(text::sanitize_cell(cell).split(';').map(escape_part)).join(";")
}

fn print_csv<const N: usize>(headings: [&str; N], records: impl Iterator<Item = [String; N]>) {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in std::iter::once(headings.map(String::from)).chain(records) {
        writer.write_record(record).expect("all records have N fields, and writing to a Vec cannot fail");
    }
    let csv_bytes = writer.into_inner().expect("writing to a Vec cannot fail");
    output::print_raw(&String::from_utf8_lossy(&csv_bytes));
}

#[cfg(test)]
mod tests {
    use super::escape_formula;

    #[test]
    fn escapes_formula_at_start_of_cell_and_after_semicolon() {
        assert_eq!(escape_formula("=1+1"), "'=1+1");
        assert_eq!(escape_formula("a; @b"), "a;' @b");
        assert_eq!(escape_formula("a-b"), "a-b");
    }
}
