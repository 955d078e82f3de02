//! Prints the measurements as Markdown tables.

use std::time::Duration;

use comfy_table::Table;

use crate::calls::Comparison;
use crate::spool::{SpoolMetrics, Timing};
use crate::text::{KB, MB};

/// One measurement. `value` and `goal` are both in milliseconds or both in bytes.
pub struct Metric {
    name: String,
    value: f64,
    format_value: fn(f64) -> String,
    goal: Option<f64>,
}

impl Metric {
    pub fn from_duration(name: impl Into<String>, duration: Duration) -> Self {
        let format_value = |millis| format_duration(Duration::from_secs_f64(millis / 1000.0));
        Self { name: name.into(), value: duration.as_secs_f64() * 1000.0, format_value, goal: None }
    }

    pub fn from_bytes(name: impl Into<String>, bytes: f64) -> Self {
        Self { name: name.into(), value: bytes, format_value: format_size, goal: None }
    }

    /// The goal is met if the value is at most `goal`.
    pub fn with_goal(self, goal: f64) -> Self {
        Self { goal: Some(goal), ..self }
    }
}

pub fn print_metrics(title: &str, metrics: &[Metric]) {
    let build_row = |Metric { name, value, format_value, goal }: &Metric| {
        vec![
            name.clone(),
            format_value(*value),
            goal.map(|goal| format_goal(format_value(goal), *value <= goal)).unwrap_or_default(),
        ]
    };
    print_table(&[title, "Measured", "Goal"], metrics.iter().map(build_row).collect());
}

pub fn print_comparisons(comparisons: &[Comparison]) {
    let build_row = |comparison: &Comparison| {
        let Comparison { scenario, gateway, nginx } = comparison;
        let (round, ratio) = (&gateway.median_round, comparison.get_cpu_ratio());
        let mut cpu_cell = format_duration(round.cpu_per_call);
        if !round.proxy_cpu_per_call.is_zero() {
            cpu_cell += &format!(", proxy {}", format_duration(round.proxy_cpu_per_call));
        }
        vec![
            scenario.name.into(),
            format!("{:.0}", round.calls_per_second),
            format_duration(round.p99_latency),
            format_size(gateway.rss_bytes),
            cpu_cell,
            format_duration(nginx.median_round.cpu_per_call),
            format!("{ratio:.2}"),
            scenario.goal_ratio.map(|goal| format_goal(goal.to_string(), ratio <= goal)).unwrap_or_default(),
        ]
    };
    print_table(
        &["Scenario", "Calls/s", "p99", "RSS", "CPU/call", "nginx", "× nginx", "Goal"],
        comparisons.iter().map(build_row).collect(),
    );
}

pub fn print_spool_metrics(metrics: &[SpoolMetrics]) {
    let format_timing = |timing: &Timing| {
        format!("{} ({})", format_duration(timing.elapsed), format_duration(timing.cpu_time))
    };
    let build_row = |SpoolMetrics { result_bytes, store, page, grep, peak_rss_bytes }: &SpoolMetrics| {
        vec![
            format_size(*result_bytes as f64),
            format_timing(store),
            format_timing(page),
            format_timing(grep),
            format_size(*peak_rss_bytes),
        ]
    };
    print_table(
        &["Result", "Spool (CPU)", "Middle page (CPU)", "grep (CPU)", "Peak RSS"],
        metrics.iter().map(build_row).collect(),
    );
}

fn print_table(header: &[&str], rows: Vec<Vec<String>>) {
    if !rows.is_empty() {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
        println!("\n{table}");
    }
}

fn format_goal(goal: String, is_met: bool) -> String {
    format!("{goal} {}", if is_met { "met" } else { "missed" })
}

fn format_duration(duration: Duration) -> String {
    format!("{duration:.1?}")
}

fn format_size(bytes: f64) -> String {
    let (unit_bytes, unit_name) = if bytes >= MB as f64 { (MB, "MB") } else { (KB, "KB") };
    format!("{:.1} {unit_name}", bytes / unit_bytes as f64)
}
