//! The Servers tab: each server's state, and its tools with their pins.

use std::collections::HashMap;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;

use super::tab::{Job, Tab, create_action_job, create_job};
use super::widgets::{SelectableTable, TableContent, draw_message, split_area};
use crate::admin::operations::{GetStats, GetStatus, ServerStatus, ToolNames};
use crate::cli::options::GlobalOptions;
use crate::cli::pin;
use crate::cli::servers::{EnableArgs, set_servers_enabled};
use crate::cli::stats::columns::format_latency;
use crate::cli::stats::format_token_estimate;
use crate::config::{Config, Expose};
use crate::policy::{Grant, Scope, ToolAttributes};
use crate::stats::{ReportRow, StatsQuery, StatsReport};
use crate::{clock, text};

const ERROR_PANEL_HEIGHT: u16 = 5;

#[derive(Default)]
pub struct ServersTab {
    /// `None` until the first refresh.
    snapshot: Option<ServersSnapshot>,
    server_table: SelectableTable,
    tool_table: SelectableTable,
    is_tool_table_focused: bool,
}

struct ServersSnapshot {
    config: Config,
    servers: Vec<ServerStatus>,
    /// Covers the last 24 hours.
    usage: StatsReport,
}

impl Tab for ServersTab {
    fn create_refresh_job(&self) -> Job {
        let load_snapshot = |options: &GlobalOptions| {
            let query = StatsQuery { since: clock::get_unix_seconds() - clock::DAY, ..StatsQuery::default() };
            Ok(ServersSnapshot {
                config: options.load_config()?,
                servers: options.send_request(GetStatus)?.servers,
                usage: options.send_request(GetStats { query })?,
            })
        };
        create_job(load_snapshot, |tab: &mut Self, snapshot| tab.snapshot = Some(snapshot))
    }

    fn handle_key(&mut self, key: KeyCode) -> Option<Job> {
        let ServersSnapshot { config, servers, .. } = self.snapshot.as_ref()?;
        let server = self.server_table.get_selected(servers)?;
        match key {
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('l') => {
                self.is_tool_table_focused = server.tools.is_some()
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Char('h') => self.is_tool_table_focused = false,
            KeyCode::Char('p') if self.is_tool_table_focused => {
                let tool = self.tool_table.get_selected(server.tools.as_ref()?)?;
                return Some(create_pin_toggle_job(
                    config,
                    tool.public_name.clone(),
                    find_pins(config, server, tool),
                ));
            }
            _ if self.is_tool_table_focused => _ = self.tool_table.handle_key(key),
            KeyCode::Char('p') => {
                let server_pins = config.pin.iter().filter(|pin| pin.trim_end_matches("__*") == server.name);
                return Some(create_pin_toggle_job(
                    config,
                    server.name.clone(),
                    server_pins.cloned().collect(),
                ));
            }
            KeyCode::Char(' ') => return Some(create_toggle_job(server)),
            _ if self.server_table.handle_key(key) => self.tool_table = SelectableTable::default(),
            _ => {}
        }
        None
    }

    fn draw_tab(&mut self, frame: &mut Frame, area: Rect) {
        let Some(snapshot) = &self.snapshot else { return };
        let Some(server) = self.server_table.get_selected(&snapshot.servers) else {
            return draw_message(frame, area, "Servers", "There are none yet. Add one with `mcphub add`.");
        };
        let [server_area, mut tool_area] = split_area(area, snapshot.servers.len());
        let server_content = TableContent {
            title: "Servers, with the calls of the last 24h",
            headings: ["SERVER", "STATE", "TOOLS>", "CALLS>", "ERRORS>", "P95>", "LAST ERROR"],
            rows: snapshot.servers.iter().map(|server| format_server_row(server, &snapshot.usage)).collect(),
            is_cursor_visible: !self.is_tool_table_focused,
        };
        self.server_table.draw_table(frame, server_area, server_content);

        if let Some(error) = &server.error {
            let layout = Layout::vertical([Constraint::Length(ERROR_PANEL_HEIGHT), Constraint::Fill(1)]);
            let [error_area, remaining_area] = layout.areas(tool_area);
            draw_message(frame, error_area, "Last error", error);
            tool_area = remaining_area;
        }
        let title = format!("Tools of {}", server.name);
        let Some(tools) = &server.tools else {
            return draw_message(frame, tool_area, &title, "They are not known until it has started once.");
        };
        let tool_content = TableContent {
            title: &title,
            headings: ["TOOL", "CALLS>", "ERRORS>", "P95>", "TOKENS>", ""],
            rows: format_tool_rows(snapshot, server, tools),
            is_cursor_visible: self.is_tool_table_focused,
        };
        self.tool_table.draw_table(frame, tool_area, tool_content);
    }

    fn get_key_help(&self) -> &'static str {
        if self.is_tool_table_focused {
            "↑↓ move · p pin or unpin · esc back"
        } else {
            "↑↓ move · space on/off · enter tools · p pin all"
        }
    }
}

fn format_server_row(server: &ServerStatus, usage: &StatsReport) -> (Color, [String; 7]) {
    let [calls, errors, p95, _tokens] =
        format_usage_cells(usage.servers.iter().find(|row| row.name == server.name));
    let color = match server.state.as_str() {
        "failed" | "needs login" => Color::Red,
        "running" => Color::Green,
        "disabled" => Color::DarkGray,
        _ => Color::Reset,
    };
    let tool_count = server.tools.as_ref().map_or("?".into(), |tools| tools.len().to_string());
    let last_error = server.error.clone().unwrap_or_default();
    (color, [server.name.clone(), server.state.clone(), tool_count, calls, errors, p95, last_error])
}

fn format_tool_rows(
    snapshot: &ServersSnapshot,
    server: &ServerStatus,
    tools: &[ToolNames],
) -> Vec<(Color, [String; 6])> {
    let usage_rows = snapshot.usage.tools.iter().filter(|row| row.server == server.name);
    let usage_by_tool: HashMap<_, _> = usage_rows.map(|row| (&row.name, row)).collect();
    let format_row = |tool: &ToolNames| {
        let [calls, errors, p95, tokens] =
            format_usage_cells(usage_by_tool.get(&tool.upstream_name).copied());
        let (color, label) = if server.held_definitions.contains(&tool.public_name) {
            (Color::Yellow, "held")
        } else if !find_pins(&snapshot.config, server, tool).is_empty() {
            (Color::Cyan, "pinned")
        } else {
            (Color::Reset, "")
        };
        (color, [tool.upstream_name.clone(), calls, errors, p95, tokens, label.into()])
    };
    tools.iter().map(format_row).collect()
}

/// Calls, errors, p95 and tokens. `usage` is `None` if there were no calls.
fn format_usage_cells(usage: Option<&ReportRow>) -> [String; 4] {
    let Some(row) = usage else { return ["0", "0", "-", "-"].map(String::from) };
    [
        row.counts.calls.to_string(),
        row.counts.errors.to_string(),
        format_latency(row, row.p95_ms),
        format_token_estimate(row.counts.get_delivered_bytes()),
    ]
}

/// The entries of the top-level `pin` list that match `tool`.
fn find_pins(config: &Config, server: &ServerStatus, tool: &ToolNames) -> Vec<String> {
    let Ok((server_name, _)) = config.get_server(&server.name) else { return Vec::new() };
    let attributes = ToolAttributes {
        name: &tool.upstream_name,
        public_name: &tool.public_name,
        tier: None,
        is_held: false,
    };
    config.pin.iter().filter(|pin| attributes.is_pinned_by(server_name, pin)).cloned().collect()
}

/// Enables a disabled server, and disables an enabled one.
fn create_toggle_job(server: &ServerStatus) -> Job {
    let name = server.name.clone();
    let should_enable = !server.is_enabled;
    create_action_job(move |options| {
        set_servers_enabled(options, EnableArgs { names: vec![name.clone()], agent: None }, should_enable)?;
        Ok(format!("{name} is {}.", if should_enable { "on" } else { "off" }))
    })
}

/// Removes `existing_pins` or, if there are none, adds `new_pin`.
fn create_pin_toggle_job(config: &Config, new_pin: String, existing_pins: Vec<String>) -> Job {
    let is_lazy_agent = |agent: &String| {
        let grant = Grant { agent: Some(agent.clone()), ..Grant::default() };
        Scope::resolve_grant(config, &grant).presentation.expose == Expose::Lazy
    };
    let has_lazy_caller = config.expose == Expose::Lazy || config.agents.keys().any(is_lazy_agent);
    create_action_job(move |options| {
        if !existing_pins.is_empty() {
            pin::remove_pins(options, None, &existing_pins)?;
            return Ok(format!("Unpinned {}.", text::join_with_commas(existing_pins)));
        }
        pin::add_pins(options, None, std::slice::from_ref(&new_pin))?;
        let caveat = if has_lazy_caller { "" } else { " Pins matter only with `expose: lazy`." };
        Ok(format!("Pinned {new_pin}.{caveat}"))
    })
}
