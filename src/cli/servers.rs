//! The commands that edit the config's servers: `add`, `remove`, `enable`, `disable`, `groups` and `use`.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::RemoveOrphanedLogins;
use crate::client_config::import::sanitize_server_name;
use crate::client_config::{ClientConfigFormat, ServerEntry};
use crate::config::edit::{self, ConfigEdit};
use crate::config::{Config, FileFormat, ServerName, Transport, UnknownNameError, read_config_file};
use crate::text;

#[derive(clap::Args)]
pub struct AddArgs {
    /// The server's name; or the `mcpServers` JSON from a README, as text, a file, or - for standard input
    name: String,
    /// A URL, or a command and its arguments; put -- before a command that has options
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    target: Vec<String>,
    /// The URL of a remote server
    #[arg(long)]
    url: Option<String>,
    /// The transport of a remote server
    #[arg(long)]
    transport: Option<Transport>,
    /// An environment variable for the command; the value may be a reference such as '${TOKEN}'
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = parse_pair)]
    env: Vec<(String, String)>,
    /// A header for the URL
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = parse_pair)]
    header: Vec<(String, String)>,
    /// The server's purpose, which search indexes
    #[arg(long)]
    description: Option<String>,
}

#[derive(clap::Args)]
pub struct EnableArgs {
    #[arg(required = true, value_name = "SERVER")]
    pub names: Vec<String>,
    /// For this agent only, by editing its `servers`
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

/// A server to add to the config.
struct NewServer {
    name: String,
    settings: Value,
}

fn parse_pair(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once(['=', ':']).context("write NAME=VALUE")?;
    Ok((name.trim().into(), value.trim_start().into()))
}

pub fn run_add(options: &GlobalOptions, mut args: AddArgs) -> anyhow::Result<()> {
    let description = args.description.take();
    let is_snippet = args.target.is_empty() && args.url.is_none();
    let mut servers = if is_snippet { parse_snippet(&args.name)? } else { vec![build_server(args)?] };
    if let Some(description) = description {
        for server in &mut servers {
            server.settings["description"] = json!(description);
        }
    }
    let names = Vec::from_iter(servers.iter().map(|server| server.name.clone()));
    options.edit_config("add", &names, |config| {
        if let Some(name) = names.iter().find(|name| config.servers.contains_key(name.as_str())) {
            bail!("server {name} exists; run `mcphub remove {}` first", text::quote_shell_arg(name));
        }
        Ok(servers
            .iter()
            .map(|server| ConfigEdit::set_value(&["servers", &server.name], &server.settings))
            .collect())
    })
}

/// The server that the command-line arguments describe.
fn build_server(args: AddArgs) -> anyhow::Result<NewServer> {
    let mut entry = ServerEntry {
        env: args.env.into_iter().collect(),
        url: args.url,
        transport: args.transport,
        headers: args.header.into_iter().collect(),
        ..ServerEntry::default()
    };
    if let [target, arguments @ ..] = &args.target[..] {
        let is_url = target.starts_with("http://") || target.starts_with("https://");
        ensure!(!is_url || arguments.is_empty(), "nothing can follow a URL; put the options before it");
        if is_url && entry.url.is_none() {
            entry.url = Some(target.clone());
        } else {
            entry.command = Some(resolve_command_path(target));
            entry.args = arguments.to_vec();
        }
    }
    Ok(NewServer { name: args.name, settings: json!(entry) })
}

/// Makes a relative path absolute. In the config it would be relative to the config's directory instead.
fn resolve_command_path(command: &str) -> String {
    let is_relative_path = command.contains('/') && !command.starts_with(['/', '~', '$']);
    if is_relative_path && let Ok(path) = std::path::absolute(command) {
        return path.display().to_string();
    }
    command.into()
}

/// `argument` is JSON text, the path of a JSON file, or `-` for standard input.
fn parse_snippet(argument: &str) -> anyhow::Result<Vec<NewServer>> {
    let mut source = match argument.trim_start() {
        "-" => std::io::read_to_string(std::io::stdin())?,
        json if json.starts_with(['{', '"']) => json.into(),
        path if Path::new(path).is_file() => std::fs::read_to_string(path)?,
        name => bail!(
            "a command or a URL is required: `mcphub add {0} -- COMMAND ARGS` or `mcphub add {0} URL`",
            text::quote_shell_arg(name)
        ),
    };
    // READMEs often omit the outer braces.
    if source.trim_start().starts_with('"') {
        source = format!("{{{source}}}");
    }
    let snippet = edit::parse_document(&source, Path::new("the snippet"), FileFormat::Json)?;
    let entries = [&snippet["mcpServers"], &snippet["servers"], &snippet["mcp"]["servers"], &snippet]
        .into_iter()
        .find_map(Value::as_object)
        .filter(|entries| !entries.is_empty())
        .context("the snippet has no `mcpServers`")?;
    let mut servers = Vec::new();
    for (name, value) in entries {
        let entry = ServerEntry::from_client_value(value, &ClientConfigFormat::README)
            .map_err(|error| anyhow!("cannot add `{name}`: {error}"))?;
        let mut settings = json!(entry);
        if value["disabled"] == true {
            settings["enabled"] = false.into();
        }
        servers.push(NewServer { name: sanitize_server_name(name), settings });
    }
    Ok(servers)
}

/// Removes the servers, and every reference to them or their tools.
pub fn run_remove(options: &GlobalOptions, names: Vec<String>) -> anyhow::Result<()> {
    let path = &options.paths.config;
    options.edit_config("remove", &names, |config| {
        let servers = resolve_server_names(config, &names)?;
        // `config` has sorted some lists and normalized the patterns, so the edits are based on the file.
        let document = edit::parse_document(&read_config_file(path)?, path, FileFormat::from_path(path))?;
        let mut edits = build_reference_removals(config, &document, &servers);
        edits.extend(servers.iter().map(|server| ConfigEdit::remove_key(&["servers", server])));
        Ok(edits)
    })?;
    options.send_request(RemoveOrphanedLogins)
}

/// A list that becomes empty is kept, because an omitted list would select everything.
fn build_reference_removals(config: &Config, document: &Value, servers: &[ServerName]) -> Vec<ConfigEdit> {
    let is_reference = |item: &str| {
        let tool_server = config.split_tool_name(item).map(|(server, _)| server);
        servers.iter().any(|server| **server == *item || tool_server == Some(server))
    };
    let mut edits = Vec::new();
    for path in list_reference_paths(config) {
        match path.iter().fold(document, |value, key| &value[key]) {
            Value::Array(items) => {
                let retained_items = items.iter().filter(|item| !item.as_str().is_some_and(is_reference));
                edits.push(ConfigEdit::set_value(&path, Vec::from_iter(retained_items)));
            }
            Value::Object(members) => {
                for key in members.keys().filter(|key| is_reference(key)) {
                    edits.push(ConfigEdit::remove_key(&[&path[..], &[key.as_str()]].concat()));
                }
            }
            _ => {}
        }
    }
    edits
}

/// The key path of each list or map that can refer to a server or to its tools.
fn list_reference_paths(config: &Config) -> Vec<Vec<&str>> {
    let mut paths = vec![vec!["pin"]];
    for group in config.groups.keys() {
        paths.push(vec!["groups", group]);
    }
    for agent in config.agents.keys() {
        paths.extend(["servers", "tools", "pin"].map(|key| vec!["agents", agent, key]));
    }
    for profile in config.profiles.keys() {
        paths.extend(["servers", "pin"].map(|key| vec!["profiles", profile, key]));
        paths.extend(["allow", "deny", "classify"].map(|key| vec!["profiles", profile, "tools", key]));
    }
    paths
}

pub fn set_servers_enabled(
    options: &GlobalOptions,
    args: EnableArgs,
    is_enabled: bool,
) -> anyhow::Result<()> {
    let verb = if is_enabled { "enable" } else { "disable" };
    options.edit_config(verb, &args.names, |config| {
        let servers = resolve_server_names(config, &args.names)?;
        match &args.agent {
            Some(agent) => build_agent_edits(config, agent, &servers, is_enabled),
            None => Ok(build_enabled_edits(config, |server| servers.contains(server).then_some(is_enabled))),
        }
    })
}

/// Adds `servers` to the agent's `servers`, or removes them and their tools.
fn build_agent_edits(
    config: &Config,
    agent_name: &str,
    servers: &[ServerName],
    is_enabled: bool,
) -> anyhow::Result<Vec<ConfigEdit>> {
    let agent = config.get_agent(agent_name)?;
    let is_selected = |server: &ServerName| {
        if servers.contains(server) { is_enabled } else { agent.servers.includes_item(server) }
    };
    let mut edits = Vec::new();
    if servers.iter().any(|server| agent.servers.includes_item(server) != is_enabled) {
        let selected_servers = Vec::from_iter(config.servers.keys().filter(|server| is_selected(server)));
        edits.push(ConfigEdit::set_value(&["agents", agent_name, "servers"], selected_servers));
    }
    let (retained_tools, removed_tools): (Vec<_>, Vec<_>) = agent
        .tools
        .list_entries()
        .partition(|tool| config.split_tool_name(tool).is_none_or(|(server, _)| is_selected(server)));
    if !removed_tools.is_empty() {
        edits.push(ConfigEdit::set_value(&["agents", agent_name, "tools"], retained_tools));
    }
    Ok(edits)
}

/// Enables the servers of `group`. With `is_exclusive`, also disables all others.
pub fn run_use(options: &GlobalOptions, group: String, is_exclusive: bool) -> anyhow::Result<()> {
    options.edit_config("use", std::slice::from_ref(&group), |config| {
        let Some(members) = config.groups.get(&group) else {
            bail!(text::format_unknown_name("group", &group, config.groups.keys().map(String::as_str)));
        };
        Ok(build_enabled_edits(config, |server| {
            let is_member = members.contains(server);
            (is_member || is_exclusive).then_some(is_member)
        }))
    })
}

pub fn run_groups(options: &GlobalOptions) -> anyhow::Result<()> {
    let groups = options.load_config()?.groups;
    options.print_output(&json!({"groups": groups}), |_| {
        if groups.is_empty() {
            output::print_notice(
                "There are no groups; add some to the config, such as `groups: {coding: [files, git]}`.",
            );
        } else {
            let rows = groups.iter().map(|(name, servers)| [name.clone(), text::join_with_commas(servers)]);
            output::print_table(["GROUP", "SERVERS"], rows);
        }
    })
}

fn resolve_server_names(config: &Config, names: &[String]) -> Result<Vec<ServerName>, UnknownNameError> {
    names.iter().map(|name| Ok(config.get_server(name)?.0.clone())).collect()
}

/// `get_desired_state` returns a server's new `enabled`, or `None` to leave it unchanged.
fn build_enabled_edits(
    config: &Config,
    get_desired_state: impl Fn(&ServerName) -> Option<bool>,
) -> Vec<ConfigEdit> {
    let mut edits = Vec::new();
    for (name, server) in &config.servers {
        if let Some(is_enabled) = get_desired_state(name)
            && is_enabled != server.enabled
        {
            edits.push(ConfigEdit::set_value(&["servers", name, "enabled"], is_enabled));
        }
    }
    edits
}
