//! The Agents tab: each agent's servers, the size of its tool list, and a preview of its sync.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::tab::{Job, Tab, create_action_job, create_job};
use super::widgets::{SelectableTable, TableContent, TextPane, draw_message, split_area};
use crate::admin::operations::ToolListSizes;
use crate::cli::agents::{self, AgentState};
use crate::cli::options::GlobalOptions;
use crate::cli::stats::format_token_estimate;
use crate::cli::status;
use crate::cli::sync::{self, SyncReport};
use crate::client_config::sync::SyncTarget;
use crate::config::Mode;
use crate::text;

const EMPTY_MESSAGE: &str = "There are none. `mcphub init --from-agents` finds those that are installed.";

#[derive(Default)]
pub struct AgentsTab {
    /// `None` until the first refresh.
    agents: Option<Vec<AgentState>>,
    /// By agent name.
    list_sizes: HashMap<String, anyhow::Result<ToolListSizes>>,
    is_measuring: bool,
    sync_preview: Option<SyncPreview>,
    table: SelectableTable,
    detail_pane: TextPane,
}

/// The result of a dry run of `sync`, which awaits confirmation.
struct SyncPreview {
    agent_name: String,
    report: SyncReport,
}

impl Tab for AgentsTab {
    fn create_refresh_job(&self) -> Job {
        create_job(
            |options| agents::list_agent_states(options, &options.load_config()?),
            |tab: &mut Self, agents| tab.agents = Some(agents),
        )
    }

    /// Measures the tool list of one agent at a time, since a measurement may start that agent's servers.
    fn poll_background_job(&mut self) -> Option<Job> {
        if self.is_measuring {
            return None;
        }
        let is_unmeasured =
            |agent: &&AgentState| agent.mode == Mode::Gateway && !self.list_sizes.contains_key(&agent.name);
        let agent_name = self.agents.iter().flatten().find(is_unmeasured)?.name.clone();
        self.is_measuring = true;
        let measure_list = |options: &GlobalOptions| {
            let sizes = status::get_tool_list_sizes(options, Some(agent_name.clone()));
            Ok((agent_name, sizes))
        };
        Some(create_job(measure_list, |tab: &mut Self, (agent_name, sizes)| {
            tab.list_sizes.insert(agent_name, sizes);
            tab.is_measuring = false;
        }))
    }

    fn invalidate_cache(&mut self) {
        self.list_sizes.clear();
    }

    fn handle_key(&mut self, key: KeyCode) -> Option<Job> {
        let agent_name = self.table.get_selected(self.agents.as_ref()?)?.name.clone();
        match key {
            KeyCode::Char('s') => return Some(create_preview_job(agent_name)),
            KeyCode::Char('y') => return self.sync_preview.take().map(create_sync_job),
            KeyCode::Char('r') => self.invalidate_cache(),
            _ if key == KeyCode::Esc || self.table.handle_key(key) => {
                self.sync_preview = None;
                self.detail_pane = TextPane::default();
            }
            _ => self.detail_pane.handle_key(key),
        }
        None
    }

    fn draw_tab(&mut self, frame: &mut Frame, area: Rect) {
        let Some(agents) = &self.agents else { return };
        let Some(selected_agent) = self.table.get_selected(agents) else {
            return draw_message(frame, area, "Agents", EMPTY_MESSAGE);
        };
        let (detail_title, details) = match &self.sync_preview {
            Some(preview) => (
                format!("A sync of {} would make these changes", preview.agent_name),
                format_preview(preview),
            ),
            None => (selected_agent.name.clone(), self.format_details(selected_agent)),
        };
        let content = TableContent {
            title: "Agents",
            headings: ["AGENT", "MODE", "SYNC", "LIST TOKENS>", "SERVERS"],
            rows: agents.iter().map(|agent| self.format_agent_row(agent)).collect(),
            is_cursor_visible: true,
        };
        let [table_area, detail_area] = split_area(area, agents.len());
        self.table.draw_table(frame, table_area, content);
        self.detail_pane.draw_pane(frame, detail_area, &detail_title, &details);
    }

    fn get_key_help(&self) -> &'static str {
        if self.sync_preview.is_some() {
            "y apply · esc cancel"
        } else {
            "↑↓ move · s preview a sync · r measure again"
        }
    }
}

impl AgentsTab {
    fn format_agent_row(&self, agent: &AgentState) -> (Color, [String; 5]) {
        let [name, mode, sync_state, _file, servers] = agents::format_row(agent);
        let list_tokens = match self.list_sizes.get(&agent.name) {
            Some(Ok(sizes)) => format_token_estimate(sizes.current_bytes),
            None if agent.mode == Mode::Gateway => "…".into(),
            _ => "-".into(),
        };
        let color = if agent.problem.is_some() { Color::Yellow } else { Color::Reset };
        (color, [name, mode, sync_state, list_tokens, servers])
    }

    fn format_details(&self, agent: &AgentState) -> String {
        let servers =
            if agent.servers.is_empty() { "none".into() } else { text::join_with_commas(&agent.servers) };
        let mut lines = vec![format!("Servers: {servers}")];
        match self.list_sizes.get(&agent.name) {
            Some(Ok(sizes)) => lines.push(format!(
                "Tool list: {} tokens. With `expose: all`, {}; with `lazy`, {}.",
                format_token_estimate(sizes.current_bytes),
                format_token_estimate(sizes.all_bytes),
                format_token_estimate(sizes.lazy_bytes),
            )),
            Some(Err(error)) => lines.push(format!("Its tool list cannot be measured: {error:#}")),
            None => {}
        }
        if let Some(path) = &agent.path {
            lines.push(format!("File: {}", path.display()));
        }
        if let Some(problem) = &agent.problem {
            lines.push(format!("Sync: {problem}"));
        }
        lines.join("\n")
    }
}

fn format_preview(preview: &SyncPreview) -> String {
    let diff = sync::format_diff(&preview.report);
    let notes = sync::list_notes(&preview.report).join("\n");
    if diff.is_empty() { format!("None.\n{notes}") } else { diff + &notes }
}

fn create_preview_job(agent_name: String) -> Job {
    let run_dry_sync = |options: &GlobalOptions| {
        let report = sync_agent(options, &agent_name, SyncMode::DryRun)?;
        Ok(SyncPreview { agent_name, report })
    };
    create_job(run_dry_sync, |tab: &mut AgentsTab, preview| tab.sync_preview = Some(preview))
}

/// Writes the agent's file only if the changes are still those of `preview`.
fn create_sync_job(preview: SyncPreview) -> Job {
    create_action_job(move |options| {
        let agent_name = &preview.agent_name;
        let current_report = sync_agent(options, agent_name, SyncMode::DryRun)?;
        ensure!(current_report == preview.report, "the plan has changed; press s to see it again");
        let report = sync_agent(options, agent_name, SyncMode::Write)?;
        if let Some(error) = report.error {
            bail!("{error}");
        }
        Ok(format!("{agent_name} is in sync. `mcphub sync --rollback` undoes this."))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum SyncMode {
    DryRun,
    Write,
}

fn sync_agent(options: &GlobalOptions, agent_name: &str, mode: SyncMode) -> anyhow::Result<SyncReport> {
    let config = options.load_config()?;
    ensure!(!config.get_agent(agent_name)?.disabled, "{agent_name} is disabled");
    let targets = [SyncTarget::from_name(&config, agent_name)?];
    let report = sync::sync_targets(options, &config, &targets, mode == SyncMode::Write)?.remove(0);
    if mode == SyncMode::Write {
        // The warnings are discarded, because the Servers tab shows the servers that fail.
        sync::prefetch_tools(options, &targets[0]);
    }
    Ok(report)
}
