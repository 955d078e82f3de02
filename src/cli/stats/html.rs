//! The report as one self-contained HTML page, without scripts.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{Chart, Series};
use super::columns::{TableKind, build_table, format_duration, format_latency};
use super::summary::{ESTIMATE_LEGEND, format_savings, format_token_estimate};
use crate::cli::output::RIGHT_ALIGN_MARKER;
use crate::config::ConfigDuration;
use crate::stats::{StatsQuery, StatsReport, Timeline, estimate_tokens};
use crate::{clock, text};

/// Further rows of a table are collapsed.
const MAX_EXPANDED_ROWS: usize = 15;
const TIME_PATTERN: &str = "%Y-%m-%d %H:%M";

const CALL_SERIES: [Series; 3] = [
    Series::new("succeeded", "blue", |point| (point.line.counts.calls - point.line.counts.errors) as f64),
    Series::new("failed", "red", |point| point.line.counts.errors as f64),
    Series::new("refused", "amber", |point| point.line.counts.refusals as f64),
];
const LATENCY_SERIES: [Series; 3] = [
    Series::new("p50", "blue", |point| point.line.p50_ms),
    Series::new("p95", "amber", |point| point.line.p95_ms),
    Series::new("p99", "red", |point| point.line.p99_ms),
];
const DELIVERED_TOKEN_SERIES: [Series; 2] = [
    Series::new("results", "blue", |point| point.line.estimated_tokens as f64),
    Series::new("searches and pages", "amber", |point| estimate_tokens(point.context.read_back_bytes) as f64),
];
const SAVED_TOKEN_SERIES: [Series; 3] = [
    Series::new("spooling", "green", |point| estimate_tokens(point.context.spooled_bytes) as f64),
    Series::new("lazy mode", "violet", |point| estimate_tokens(point.context.lazy_bytes) as f64),
    Series::new("budgets", "amber", |point| estimate_tokens(point.context.budget_bytes) as f64),
];

/// With an `empty_message`, the page shows that instead of the report.
pub fn render_page(report: &StatsReport, query: &StatsQuery, empty_message: Option<&str>) -> String {
    let start_time = clock::format_time(report.timeline.start, TIME_PATTERN);
    let end_time = clock::format_time(clock::get_unix_seconds(), TIME_PATTERN);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "mcphub usage" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                header {
                    h1 { "mcphub usage" }
                    p {
                        (start_time) " to " (end_time) " UTC"
                        @if let Some(agent) = &query.agent { " · agent " (text::sanitize_cell(agent)) }
                        @if let Some(server) = &query.server { " · server " (text::sanitize_cell(server)) }
                    }
                }
                @match empty_message {
                    Some(message) => p { (message) },
                    None => (render_report(report)),
                }
            }
        }
    };
    page.into_string()
}

fn render_report(report: &StatsReport) -> Markup {
    html! {
        (render_totals(report))
        (render_charts(&report.timeline))
        @if let Some(savings) = format_savings(report) { p { (savings) } }
        @if !report.advice.is_empty() {
            h2 { "What to change" }
            ul.advice {
                @for advice in &report.advice {
                    li { (text::sanitize_cell(&advice.text)) code { (text::sanitize_cell(&advice.command)) } }
                }
            }
        }
        (render_section("Servers", TableKind::Servers, report))
        (render_section("Agents", TableKind::Agents, report))
        (render_section("Tools", TableKind::Tools, report))
        footer { (ESTIMATE_LEGEND) }
    }
}

fn render_totals(report: &StatsReport) -> Markup {
    let totals = &report.totals;
    let error_percent = 100.0 * totals.counts.errors as f64 / totals.counts.calls.max(1) as f64;
    let mut metrics = vec![
        (text::format_compact_number(totals.counts.calls), "calls"),
        (format!("{error_percent:.1}%"), "failed"),
        (text::format_compact_number(totals.counts.refusals), "refused"),
        (format_latency(totals, totals.p50_ms), "median"),
        (format_latency(totals, totals.p99_ms), "p99"),
    ];
    if let Some(savings) = report.context
        && let Ok(saved_bytes) = u64::try_from(savings.net_bytes)
    {
        metrics.push((format_token_estimate(saved_bytes), "tokens saved, net"));
    }
    html! { ul.figures { @for (value, label) in metrics { li { b { (value) } (label) } } } }
}

fn render_charts(timeline: &Timeline) -> Markup {
    let build_chart =
        |title: &str, series, format_value| Chart { title: title.into(), timeline, series, format_value };
    let step_name = match timeline.step {
        clock::MINUTE => "minute".into(),
        clock::HOUR => "hour".into(),
        clock::DAY => "day".into(),
        step_seconds => ConfigDuration::from_secs(step_seconds).to_string(),
    };
    let format_count = |value: f64| text::format_compact_number(value as u64);
    html! {
        div.charts {
            (build_chart(&format!("Calls per {step_name}"), &CALL_SERIES, format_count).render_bars())
            (build_chart("Latency", &LATENCY_SERIES, format_duration).render_lines())
            (build_chart("~Tokens into context", &DELIVERED_TOKEN_SERIES, format_count).render_bars())
            (build_chart("~Tokens kept out", &SAVED_TOKEN_SERIES, format_count).render_bars())
        }
    }
}

fn render_section(title: &str, kind: TableKind, report: &StatsReport) -> Markup {
    let table = build_table(kind, kind.select_rows(report), None);
    let (expanded_rows, collapsed_rows) = table.rows.split_at(table.rows.len().min(MAX_EXPANDED_ROWS));
    html! {
        h2 { (title) }
        (render_table(&table.headings, expanded_rows))
        @if !collapsed_rows.is_empty() {
            details { summary { (collapsed_rows.len()) " more" } (render_table(&table.headings, collapsed_rows)) }
        }
    }
}

fn render_table(headings: &[String], rows: &[Vec<String>]) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for heading in headings { th { (heading.trim_end_matches(RIGHT_ALIGN_MARKER)) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            }
        }
    }
}
