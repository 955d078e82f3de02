//! `mcphub pin` and `unpin`: edit the tools that are listed under `expose: lazy`.

use anyhow::{bail, ensure};
use serde_json::json;

use super::options::GlobalOptions;
use super::{output, stats};
use crate::admin::operations::GetStats;
use crate::config::edit::ConfigEdit;
use crate::config::{Agent, Config, ConfigDuration, Expose, UnknownNameError};
use crate::stats::StatsQuery;
use crate::text;

#[derive(clap::Args)]
pub struct PinListArgs {
    /// server, server__* or server__tool
    pins: Vec<String>,
    /// This agent's own list [default: the top-level one]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

#[derive(clap::Args)]
pub struct PinArgs {
    #[command(flatten)]
    list: PinListArgs,
    /// Pin the N most called tools
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Count the calls of the last 24h, 7d and so on
    #[arg(long, value_name = "PERIOD", requires = "top")]
    since: Option<ConfigDuration>,
}

/// Without any pins to add, prints the current ones.
pub fn run_pin(options: &GlobalOptions, args: PinArgs) -> anyhow::Result<()> {
    let PinListArgs { mut pins, agent } = args.list;
    let config = options.load_config()?;
    if let Some(tool_count) = args.top {
        let query = StatsQuery {
            since: stats::get_period_start(args.since),
            agent: agent.clone(),
            ..StatsQuery::default()
        };
        pins.extend(list_most_called_tools(options, &config, query)?.into_iter().take(tool_count));
        ensure!(!pins.is_empty(), "no tool has been called in that time, so nothing was pinned");
    }
    if pins.is_empty() {
        let current_pins = get_current_pins(&config, agent.as_deref())?;
        return options.print_output(&json!({"pin": current_pins}), |_| {
            current_pins.iter().for_each(output::print_line)
        });
    }
    if !may_use_lazy_mode(&config, agent.as_deref()) {
        output::print_notice("note: pins matter only with `expose: lazy`");
    }
    add_pins(options, agent, &pins)
}

pub fn run_unpin(options: &GlobalOptions, args: PinListArgs) -> anyhow::Result<()> {
    remove_pins(options, args.agent, &args.pins)
}

/// Edits the list of `agent`, or the top-level list.
pub fn add_pins(options: &GlobalOptions, agent: Option<String>, pins: &[String]) -> anyhow::Result<()> {
    options.edit_config("pin", pins, |config| {
        let mut new_pins = get_current_pins(config, agent.as_deref())?.to_vec();
        for pin in pins {
            if !new_pins.contains(pin) {
                new_pins.push(pin.clone());
            }
        }
        Ok(vec![build_pin_edit(agent.as_deref(), &new_pins)])
    })
}

/// Edits the list of `agent`, or the top-level list.
pub fn remove_pins(options: &GlobalOptions, agent: Option<String>, pins: &[String]) -> anyhow::Result<()> {
    options.edit_config("unpin", pins, |config| {
        let mut current_pins = get_current_pins(config, agent.as_deref())?.to_vec();
        ensure!(!pins.is_empty(), "name the pins to remove; `mcphub pin` lists them");
        if let Some(unknown_pin) = pins.iter().find(|pin| !current_pins.contains(pin)) {
            bail!(text::format_unknown_name("pin", unknown_pin, current_pins.iter().map(String::as_str)));
        }
        current_pins.retain(|pin| !pins.contains(pin));
        Ok(vec![build_pin_edit(agent.as_deref(), &current_pins)])
    })
}

fn build_pin_edit(agent: Option<&str>, pins: &[String]) -> ConfigEdit {
    match agent {
        Some(agent) => ConfigEdit::set_value(&["agents", agent, "pin"], pins),
        None => ConfigEdit::set_value(&["pin"], pins),
    }
}

/// An agent without a list of its own inherits the top-level one.
fn get_current_pins<'a>(config: &'a Config, agent: Option<&str>) -> Result<&'a [String], UnknownNameError> {
    let agent_pins = match agent {
        Some(name) => config.get_agent(name)?.pin.as_deref(),
        None => None,
    };
    Ok(agent_pins.unwrap_or(&config.pin))
}

/// The `server__tool` names of the configured servers' tools that have been called, most called first.
fn list_most_called_tools(
    options: &GlobalOptions,
    config: &Config,
    query: StatsQuery,
) -> anyhow::Result<Vec<String>> {
    let mut rows = options.send_request(GetStats { query })?.tools;
    // A name in parentheses is a placeholder in the stats, and not a tool.
    rows.retain(|row| {
        row.counts.calls > 0 && !row.name.starts_with('(') && config.servers.contains_key(&*row.server)
    });
    Ok(rows.iter().map(|row| format!("{}__{}", row.server, row.name)).collect())
}

/// Whether any caller that can use the pins of `agent`, or the top-level pins, has `expose: lazy`.
fn may_use_lazy_mode(config: &Config, agent: Option<&str>) -> bool {
    let is_lazy = |agent: &Agent| agent.expose.unwrap_or(config.expose) == Expose::Lazy;
    let has_lazy_agent = match agent.and_then(|name| config.agents.get(name)) {
        Some(agent) => is_lazy(agent),
        None => config.expose == Expose::Lazy || config.agents.values().any(is_lazy),
    };
    has_lazy_agent || config.profiles.values().any(|profile| profile.expose == Some(Expose::Lazy))
}
