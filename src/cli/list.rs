//! `mcphub list`: the servers and agents of the config. It starts no server.

use serde_json::{Value, json};

use super::agents::list_agent_servers;
use super::options::GlobalOptions;
use super::output;
use crate::config::{Agent, Config, Server};
use crate::text;

pub fn run_list(options: &GlobalOptions) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let servers = Vec::from_iter(config.servers.iter().map(|(name, server)| serialize_server(name, server)));
    let agents =
        Vec::from_iter(config.agents.iter().map(|(name, agent)| serialize_agent(&config, name, agent)));
    options.print_output(&json!({"servers": servers, "agents": agents}), |_| {
        if config.servers.is_empty() {
            output::print_notice(format!(
                "There are no servers yet; add them to {}.",
                options.paths.config.display()
            ));
        } else {
            print_tables(&config);
        }
    })
}

fn serialize_server(name: &str, server: &Server) -> Value {
    json!({
        "name": name,
        "enabled": server.enabled,
        "transport": server.get_transport(),
        "target": format_target(server),
        "description": server.description,
        "tags": server.tags,
    })
}

fn serialize_agent(config: &Config, name: &str, agent: &Agent) -> Value {
    json!({
        "name": name,
        "type": agent.client_type,
        "mode": agent.mode,
        "servers": list_agent_servers(config, name),
        "tools": agent.tools,
        "profile": agent.profile,
    })
}

fn print_tables(config: &Config) {
    let server_rows = config.servers.iter().map(|(name, server)| format_server_row(name, server));
    output::print_table(["SERVER", "ENABLED", "TRANSPORT", "TARGET", "DESCRIPTION"], server_rows);
    if !config.agents.is_empty() {
        let agent_rows = config.agents.iter().map(|(name, agent)| format_agent_row(config, name, agent));
        output::print_line("");
        output::print_table(["AGENT", "MODE", "PROFILE", "TOOLS", "SERVERS"], agent_rows);
    }
}

fn format_server_row(name: &str, server: &Server) -> [String; 5] {
    let enabled = if server.enabled { "yes" } else { "no" };
    [
        name.into(),
        enabled.into(),
        server.get_transport().to_string(),
        format_target(server),
        server.description.clone(),
    ]
}

fn format_agent_row(config: &Config, name: &str, agent: &Agent) -> [String; 5] {
    let profile = agent.profile.as_deref().unwrap_or("-");
    let tool_count =
        if agent.tools.is_all() { "all".into() } else { agent.tools.list_entries().count().to_string() };
    let servers = list_agent_servers(config, name);
    let servers = if servers.is_empty() { "none".into() } else { text::join_with_commas(servers) };
    [name.into(), agent.mode.to_string(), profile.into(), tool_count, servers]
}

/// The program or the URL's origin. Arguments and the rest of a URL may contain secrets.
fn format_target(server: &Server) -> String {
    let target = match &server.command {
        // An absolute path may contain spaces. In any other command they would precede arguments.
        Some(command) if command.starts_with('/') => Some(command.clone()),
        Some(command) => command.split_whitespace().next().map(String::from),
        None => server.url.as_deref().and_then(parse_origin),
    };
    target.unwrap_or("(a reference)".into())
}

/// `url` is a template, which a URL parser may reject.
fn parse_origin(url: &str) -> Option<String> {
    let (scheme, remainder) = url.split_once("://")?;
    let authority = remainder.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?;
    Some(format!("{scheme}://{host}"))
}
