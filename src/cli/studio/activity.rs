//! The Activity tab: graphs of the last half hour, above the latest calls and refusals.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Sparkline;

use super::tab::{Job, Tab, create_job};
use super::widgets::{BORDER_SIZE, SelectableTable, TableContent, build_panel, draw_message};
use crate::admin::operations::{GetStats, ListRecentCalls};
use crate::cli::options::GlobalOptions;
use crate::cli::stats::columns::{CALL_HEADINGS, format_call_row, format_duration};
use crate::stats::{CallOutcome, RecentCall, ReportRow, StatsQuery, StatsReport};
use crate::{clock, text};

const GRAPH_MINUTES: usize = 30;
const GRAPH_HEIGHT: u16 = 6;
const DETAIL_HEIGHT: u16 = 4;
const MAX_CALL_COUNT: usize = 1000;
const TIME_PATTERN: &str = "%H:%M:%S";

struct Graph {
    title: &'static str,
    color: Color,
    /// Receives the totals of one minute.
    get_value: fn(&ReportRow) -> u64,
    format_value: fn(u64) -> String,
}

const GRAPHS: [Graph; 3] = [
    Graph {
        title: "Calls a minute",
        color: Color::Blue,
        get_value: |row| row.counts.calls,
        format_value: text::format_compact_number,
    },
    Graph {
        title: "Errors, refusals",
        color: Color::Red,
        get_value: |row| row.counts.errors + row.counts.refusals,
        format_value: text::format_compact_number,
    },
    Graph {
        title: "p95",
        color: Color::Yellow,
        get_value: |row| (row.p95_ms * 1e3) as u64,
        format_value: |micros| format_duration(micros as f64 / 1e3),
    },
];

#[derive(Default)]
pub struct ActivityTab {
    /// `None` until the first refresh.
    report: Option<StatsReport>,
    /// Newest first.
    calls: Vec<RecentCall>,
    is_filtered_to_failures: bool,
    /// Set when the cursor is moved. `calls` is then not refreshed, so that the selected row stays the same.
    is_paused: bool,
    table: SelectableTable,
}

impl Tab for ActivityTab {
    fn create_refresh_job(&self) -> Job {
        let load_activity = |options: &GlobalOptions| {
            let mut calls = options
                .send_request(ListRecentCalls { query: StatsQuery::default(), max_count: MAX_CALL_COUNT })?;
            calls.reverse();
            let since = clock::get_unix_seconds() - GRAPH_MINUTES as u64 * clock::MINUTE;
            let report =
                options.send_request(GetStats { query: StatsQuery { since, ..StatsQuery::default() } })?;
            Ok((report, calls))
        };
        create_job(load_activity, |tab: &mut Self, (report, calls)| {
            let is_first_refresh = tab.report.replace(report).is_none();
            if is_first_refresh || !tab.is_paused {
                tab.calls = calls;
            }
        })
    }

    fn handle_key(&mut self, key: KeyCode) -> Option<Job> {
        match key {
            KeyCode::Char('f') => self.is_filtered_to_failures = !self.is_filtered_to_failures,
            KeyCode::Esc => {
                self.is_paused = false;
                self.table = SelectableTable::default();
            }
            _ => self.is_paused |= self.table.handle_key(key),
        }
        None
    }

    fn draw_tab(&mut self, frame: &mut Frame, area: Rect) {
        let Some(report) = &self.report else { return };
        let detail_height = if self.is_paused { DETAIL_HEIGHT } else { 0 };
        let constraints =
            [Constraint::Length(GRAPH_HEIGHT), Constraint::Fill(1), Constraint::Length(detail_height)];
        let [graph_area, table_area, detail_area] = Layout::vertical(constraints).areas(area);
        draw_graphs(frame, graph_area, report);

        let mut calls = Vec::from_iter(&self.calls);
        let mut title = "Latest calls";
        if self.is_filtered_to_failures {
            calls.retain(|call| call.outcome != CallOutcome::Done);
            title = "Latest failures and refusals";
        }
        let Some(selected_call) = self.table.get_selected(&calls) else {
            return draw_message(frame, table_area, title, "None yet. They appear here as they end.");
        };
        let [_, agent, tool, .., outcome] = format_call_row(selected_call, TIME_PATTERN);
        draw_message(frame, detail_area, &format!("{agent}, {tool}"), &outcome);
        let rows =
            calls.iter().map(|call| (get_outcome_color(call), format_call_row(call, TIME_PATTERN))).collect();
        let content =
            TableContent { title, headings: CALL_HEADINGS, rows, is_cursor_visible: self.is_paused };
        self.table.draw_table(frame, table_area, content);
    }

    fn get_key_help(&self) -> &'static str {
        if self.is_paused {
            "↑↓ move · esc go live · f only failures"
        } else {
            "↑↓ pause and inspect · f only failures"
        }
    }
}

fn get_outcome_color(call: &RecentCall) -> Color {
    match call.outcome {
        CallOutcome::Done => Color::Reset,
        CallOutcome::Failed => Color::Red,
        CallOutcome::Cancelled | CallOutcome::Refused => Color::Yellow,
    }
}

fn draw_graphs(frame: &mut Frame, area: Rect, report: &StatsReport) {
    let graph_areas: [Rect; 3] = Layout::horizontal([Constraint::Fill(1); 3]).areas(area);
    let minute_count = usize::from(area.width / 3).saturating_sub(BORDER_SIZE).min(GRAPH_MINUTES);
    for (graph, graph_area) in GRAPHS.iter().zip(graph_areas) {
        // The last `minute_count` values, oldest first, padded with zeros if the timeline is shorter.
        let mut values =
            Vec::from_iter(report.timeline.points.iter().rev().map(|point| (graph.get_value)(&point.line)));
        values.resize(minute_count, 0);
        values.reverse();
        let peak = (graph.format_value)(values.iter().copied().max().unwrap_or(0));
        let caption = Line::from(format!(" {minute_count}m, peak {peak} ")).right_aligned();
        let bar_width = usize::from(graph_area.width).saturating_sub(BORDER_SIZE) / minute_count.max(1);
        let column_values = values.iter().flat_map(|value| std::iter::repeat_n(*value, bar_width));
        let sparkline = Sparkline::default().data(column_values).fg(graph.color);
        frame.render_widget(sparkline.block(build_panel(graph.title).title_bottom(caption)), graph_area);
    }
}
