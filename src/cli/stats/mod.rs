//! `mcphub stats`, in each of its formats.

mod chart;
pub mod columns;
mod csv;
mod html;
mod summary;

use std::path::PathBuf;

use super::options::GlobalOptions;
use super::output::{self, ReportPrinter};
use crate::admin::operations::{GetStats, ListRecentCalls};
use crate::clock;
use crate::config::ConfigDuration;
use crate::stats::{MAX_RECENT_CALLS, StatsQuery, StatsReport};
pub use columns::TableKind;
pub use summary::format_token_estimate;

const NO_CALLS_MESSAGE: &str =
    "No calls yet. Have an agent launch `mcphub mcp serve`, or try `mcphub tools` and `mcphub call TOOL`.";
const NO_MATCH_MESSAGE: &str = "No calls match.";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").conflicts_with("json"))]
pub struct StatsArgs {
    /// A row for each tool [default: for each server]
    #[arg(long)]
    tools: bool,
    /// A row for each agent
    #[arg(long)]
    agents: bool,
    /// Only calls to this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only calls by this agent or token
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only the last 90m, 24h, 7d and so on
    #[arg(long, value_name = "PERIOD")]
    since: Option<ConfigDuration>,
    /// List the last N calls, one by one
    #[arg(long, value_name = "N", conflicts_with_all = ["tools", "agents", "html"],
        value_parser = clap::value_parser!(u16).range(1..=MAX_RECENT_CALLS as i64))]
    recent: Option<u16>,
    /// Print Markdown
    #[arg(long, group = "format")]
    markdown: bool,
    /// Print the rows as CSV
    #[arg(long, group = "format")]
    csv: bool,
    /// Write a page with charts, which needs no other file
    #[arg(long, value_name = "FILE", group = "format")]
    html: Option<PathBuf>,
}

impl StatsArgs {
    fn list_table_kinds(&self) -> Vec<TableKind> {
        match (self.tools, self.agents) {
            (false, false) => vec![TableKind::Servers],
            (true, false) => vec![TableKind::Tools],
            (false, true) => vec![TableKind::Agents],
            (true, true) => vec![TableKind::Tools, TableKind::Agents],
        }
    }
}

/// The time that lies `period` before now, or 0 for no limit.
pub fn get_period_start(period: Option<ConfigDuration>) -> clock::Seconds {
    period.map_or(0, |period| clock::get_unix_seconds().saturating_sub(period.0.as_secs()))
}

pub fn run_stats(options: &GlobalOptions, args: StatsArgs) -> anyhow::Result<()> {
    let is_filtered = args.since.is_some() || args.agent.is_some() || args.server.is_some();
    let empty_message = if is_filtered { NO_MATCH_MESSAGE } else { NO_CALLS_MESSAGE };
    let printer = ReportPrinter { is_markdown: args.markdown };
    let query = StatsQuery {
        since: get_period_start(args.since),
        agent: args.agent.clone(),
        server: args.server.clone(),
        ..StatsQuery::default()
    };

    if let Some(max_count) = args.recent {
        let calls = options.send_request(ListRecentCalls { query, max_count: max_count.into() })?;
        return options.print_output(&serde_json::json!({"recent": calls}), |_| {
            if args.csv {
                csv::print_calls(&calls);
            } else if calls.is_empty() {
                output::print_notice(empty_message);
            } else {
                printer.print_table(
                    columns::CALL_HEADINGS,
                    columns::format_call_rows(&calls, printer.get_width()),
                );
            }
        });
    }

    let report = options.send_request(GetStats { query: query.clone() })?;
    let is_empty = report.totals.counts.calls + report.totals.counts.refusals == 0;
    if let Some(path) = &args.html {
        let page = html::render_page(&report, &query, is_empty.then_some(empty_message));
        output::write_output_file(path, page.as_bytes(), false)?;
        output::print_notice(format!("Wrote {}.", path.display()));
        return Ok(());
    }
    options.print_output(&report, |report| {
        if args.csv {
            csv::print_report_rows(report, &args.list_table_kinds());
        } else if is_empty {
            output::print_notice(empty_message);
        } else {
            print_report(report, &args.list_table_kinds(), printer);
        }
    })
}

pub fn print_report(report: &StatsReport, table_kinds: &[TableKind], printer: ReportPrinter) {
    printer.print_paragraph(&summary::format_summary(report));
    for &kind in table_kinds {
        let table = columns::build_table(kind, kind.select_rows(report), printer.get_width());
        printer.print_grid(&table.headings, table.rows);
    }
    if let Some(savings) = summary::format_savings(report) {
        printer.print_paragraph(&savings);
    }
    printer.print_paragraph(summary::ESTIMATE_LEGEND);
    for advice in &report.advice {
        printer.print_suggestion(&advice.text, &advice.command);
    }
}
