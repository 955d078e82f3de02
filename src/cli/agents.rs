//! `mcphub agents`: each agent, and whether its client's config file is up to date.

use std::path::PathBuf;

use serde::Serialize;

use super::options::GlobalOptions;
use super::output;
use crate::client_config::sync::SyncTarget;
use crate::client_config::{GATEWAY_ENTRY_NAME, SyncJournal, SyncPlan};
use crate::config::{Agent, Config, Mode, ServerName};
use crate::policy::{Grant, Scope};
use crate::text;

/// The column headings of `format_row`.
pub const HEADINGS: [&str; 5] = ["AGENT", "MODE", "SYNC", "FILE", "SERVERS"];

#[derive(Serialize)]
pub struct AgentState {
    pub name: String,
    pub mode: Mode,
    pub servers: Vec<ServerName>,
    /// The path of the client's config file, if it could be read.
    pub path: Option<PathBuf>,
    /// The label of its `SyncStatus`.
    pub sync: &'static str,
    /// A description of the problem, if any, with its fix.
    pub problem: Option<String>,
}

enum SyncStatus {
    InSync,
    /// The agent has `disabled: true`.
    Disabled,
    /// The agent has no `type`.
    NoFile,
    Unreadable(anyhow::Error),
    /// Holds the names of the user's own entries that mcphub would have to overwrite.
    Conflict(Vec<String>),
    Drifted,
    /// The client does not load the gateway entry.
    GatewayDisabled,
}

impl SyncStatus {
    fn from_plan(plan: &SyncPlan, requires_gateway: bool) -> Self {
        if !plan.conflicts.is_empty() {
            Self::Conflict(plan.conflicts.clone())
        } else if !plan.changes.is_empty() {
            Self::Drifted
        } else if requires_gateway && !plan.file.has_enabled_entry(GATEWAY_ENTRY_NAME) {
            Self::GatewayDisabled
        } else {
            Self::InSync
        }
    }

    fn get_label(&self) -> &'static str {
        match self {
            Self::InSync => "in sync",
            Self::Disabled => "disabled",
            Self::NoFile => "no file",
            Self::Unreadable(_) => "unreadable",
            Self::Conflict(_) => "clash",
            Self::Drifted => "drifted",
            Self::GatewayDisabled => "off",
        }
    }

    fn describe_problem(&self) -> Option<String> {
        match self {
            Self::InSync | Self::Disabled | Self::NoFile => None,
            Self::Unreadable(error) => Some(format!("{error:#}; fix that file")),
            Self::Conflict(names) => {
                Some(format!("rename or remove your own entry `{}`", text::join_with_commas(names)))
            }
            Self::Drifted => Some("its file is out of date; run `mcphub sync --write`".into()),
            Self::GatewayDisabled => Some(format!(
                "its `{GATEWAY_ENTRY_NAME}` entry is disabled or missing; enable it in that client, or run \
                 `mcphub connect` again"
            )),
        }
    }
}

pub fn run_agents(options: &GlobalOptions) -> anyhow::Result<()> {
    let agents = list_agent_states(options, &options.load_config()?)?;
    options.print_output(&serde_json::json!({"agents": agents}), |_| {
        if agents.is_empty() {
            output::print_notice(
                "There are no agents; `mcphub init --from-agents` finds those that are installed.",
            );
        } else {
            output::print_table(HEADINGS, agents.iter().map(format_row));
        }
    })
}

pub fn format_row(agent: &AgentState) -> [String; 5] {
    let path = agent.path.as_ref().map_or("-".into(), |path| path.display().to_string());
    [
        agent.name.clone(),
        agent.mode.to_string(),
        agent.sync.into(),
        path,
        text::join_with_commas(&agent.servers),
    ]
}

pub fn list_agent_states(options: &GlobalOptions, config: &Config) -> anyhow::Result<Vec<AgentState>> {
    let journal = SyncJournal::open_journal(&options.paths)?;
    let build_state = |(name, agent): (&String, &Agent)| {
        let (status, path) = match SyncTarget::from_name(config, name) {
            _ if agent.disabled => (SyncStatus::Disabled, None),
            Err(_) => (SyncStatus::NoFile, None),
            Ok(target) => match target.build_plan(config, &options.paths, &journal) {
                Ok(plan) => {
                    let requires_gateway =
                        agent.mode == Mode::Gateway || journal.bindings.contains_key(&plan.file.path);
                    (SyncStatus::from_plan(&plan, requires_gateway), Some(plan.file.path))
                }
                Err(error) => (SyncStatus::Unreadable(error), None),
            },
        };
        AgentState {
            name: name.clone(),
            mode: agent.mode,
            servers: list_agent_servers(config, name),
            path,
            sync: status.get_label(),
            problem: status.describe_problem(),
        }
    };
    Ok(config.agents.iter().map(build_state).collect())
}

/// The servers in the scope of the agent called `agent_name`.
pub fn list_agent_servers(config: &Config, agent_name: &str) -> Vec<ServerName> {
    Scope::resolve_grant(config, &Grant { agent: Some(agent_name.into()), ..Grant::default() }).list_servers()
}
