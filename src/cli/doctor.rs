//! `mcphub doctor`: checks the config, the servers, the store and the agents' files.

use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use serde::Serialize;

use super::agents::{self, AgentState};
use super::caller::{CallerArgs, capture_environment};
use super::options::{AlreadyReportedError, GlobalOptions};
use super::output;
use crate::admin::operations::{GetStats, GetStatus, ProbeServer, ServerStatus};
use crate::config::{Config, ConfigError, ServerName};
use crate::launch::{LaunchRequest, LaunchTarget};
use crate::protocol::ProtocolGeneration;
use crate::stats::StatsQuery;
use crate::text;

const MAX_CONCURRENT_PROBES: usize = 8;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Start or reach each enabled server, and read its tools
    #[arg(long)]
    probe: bool,
    /// Only this server: its registration, routing and usage
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
}

impl DoctorArgs {
    fn includes_server(&self, name: &str) -> bool {
        self.server.as_ref().is_none_or(|selected| selected == name)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    #[serde(rename = "level")]
    severity: Severity,
    subject: String,
    message: String,
}

impl Finding {
    fn new(severity: Severity, subject: impl ToString, message: impl ToString) -> Self {
        Self { severity, subject: subject.to_string(), message: message.to_string() }
    }
}

pub fn run_doctor(options: &GlobalOptions, args: DoctorArgs) -> anyhow::Result<()> {
    let config_path = &options.paths.config;
    let findings = match Config::load_file(config_path) {
        Ok(config) => run_checks(options, &config.into(), &args)?,
        Err(ConfigError::Invalid { problems: diagnostics, .. }) => diagnostics
            .iter()
            .map(|diagnostic| {
                Finding::new(Severity::Fail, "config", format!("{}:{diagnostic}", config_path.display()))
            })
            .collect(),
        Err(error) => vec![Finding::new(Severity::Fail, "config", error)],
    };
    let is_ok = findings.iter().all(|finding| finding.severity != Severity::Fail);
    let json_output = serde_json::json!({"ok": is_ok, "checks": findings});
    options.print_output(&json_output, |_| findings.iter().for_each(print_finding))?;
    ensure!(is_ok, AlreadyReportedError);
    Ok(())
}

fn print_finding(Finding { severity, subject, message }: &Finding) {
    let (style, label) = match severity {
        Severity::Ok => (output::GREEN, "ok"),
        Severity::Warn => (output::BOLD, "warn"),
        Severity::Fail => (output::RED, "FAIL"),
    };
    let indented_message = message.replace('\n', "\n     ");
    output::print_styled(style, format!("{label:5}{subject}: {indented_message}"));
}

fn run_checks(
    options: &GlobalOptions,
    config: &Arc<Config>,
    args: &DoctorArgs,
) -> anyhow::Result<Vec<Finding>> {
    if let Some(name) = &args.server {
        config.get_server(name).map_err(anyhow::Error::msg)?;
    }
    let mut findings = vec![summarize_config(options, config)];
    findings.extend(check_servers(options, config, args));
    match options.send_request(GetStatus) {
        Ok(status) => {
            for server in status.servers.iter().filter(|server| args.includes_server(&server.name)) {
                findings.extend(check_catalog(config, server));
                findings.extend(check_agent_tool_names(config, server));
            }
            findings.push(match status.store_error {
                Some(reason) => Finding::new(Severity::Fail, "store", reason),
                None => Finding::new(Severity::Ok, "store", options.paths.state.display()),
            });
        }
        Err(error) => findings.push(Finding::new(Severity::Fail, "store", format!("{error:#}"))),
    }
    let mut agents = agents::list_agent_states(options, config)?;
    if let Some(server) = &args.server {
        agents.retain(|agent| agent.servers.iter().any(|name| **name == **server));
        findings.push(check_server_usage(options, config, server, &agents)?);
    }
    findings.extend(agents.iter().filter_map(check_agent_file));
    Ok(findings)
}

fn summarize_config(options: &GlobalOptions, config: &Config) -> Finding {
    let counts = text::join_with_commas([
        text::format_count(config.servers.len(), "server"),
        text::format_count(config.agents.len(), "agent"),
        text::format_count(config.profiles.len(), "profile"),
    ]);
    Finding::new(Severity::Ok, "config", format!("{} has {counts}", options.paths.config.display()))
}

/// One finding for each selected server that is enabled, in the order of the config.
fn check_servers(options: &GlobalOptions, config: &Arc<Config>, args: &DoctorArgs) -> Vec<Finding> {
    let check_server = |name: &ServerName| {
        let result = if args.probe { probe_server(options, name) } else { resolve_server(config, name) };
        match result {
            Ok(message) => Finding::new(Severity::Ok, format!("server {name}"), message),
            Err(error) => Finding::new(Severity::Fail, format!("server {name}"), format!("{error:#}")),
        }
    };
    let names = config.list_enabled_servers().map(|(name, _)| name);
    let names: Vec<_> = names.filter(|name| args.includes_server(name)).collect();
    let mut findings = Vec::new();
    for batch in names.chunks(MAX_CONCURRENT_PROBES) {
        std::thread::scope(|scope| {
            let threads: Vec<_> = batch.iter().map(|name| scope.spawn(|| check_server(name))).collect();
            findings.extend(threads.into_iter().map(|thread| thread.join().expect("a check does not panic")));
        });
    }
    findings
}

/// Resolves the server's command and settings, without starting it.
fn resolve_server(config: &Arc<Config>, name: &str) -> anyhow::Result<String> {
    let request = LaunchRequest::new_standalone(config.clone(), name, capture_environment())
        .map_err(anyhow::Error::msg)?;
    let launch = request.resolve_config().0.map_err(anyhow::Error::msg)?;
    match &launch.target {
        LaunchTarget::Process(process) => match process.find_executable() {
            Ok(path) => Ok(format!("runs {}", path.display())),
            Err(error) => Err(anyhow!(launch.mask.mask_text(&error.to_string()))),
        },
        LaunchTarget::AwaitingSecrets(..) => {
            Ok("its settings resolve; --probe runs the commands of its secrets".into())
        }
        LaunchTarget::Remote(_) => Ok("its settings resolve; --probe connects to it".into()),
    }
}

fn probe_server(options: &GlobalOptions, name: &str) -> anyhow::Result<String> {
    if !options.json {
        output::print_notice(format!("probing {name}…"));
    }
    let caller = CallerArgs::default().build_inspected_caller();
    let probe = options.send_request(ProbeServer { caller, server: name.into() })?;
    if let Some(error) = probe.error {
        bail!(error);
    }
    let protocol = match probe.era {
        Some(ProtocolGeneration::Modern) => "protocol version 2026-07-28",
        _ => "the `initialize` handshake",
    };
    Ok(format!("answers with {}, using {protocol}", text::format_count(probe.tools, "tool")))
}

/// Warns of invalid and held definitions in the server's saved catalog, and of deny patterns that match none of it.
fn check_catalog(config: &Config, server: &ServerStatus) -> Vec<Finding> {
    let mut warnings = server.definition_issues.clone();
    if !server.held_definitions.is_empty() {
        let held_count = text::format_count(server.held_definitions.len(), "definition");
        warnings.push(format!("{held_count} held; see `mcphub review`"));
    }
    warnings.extend(find_unmatched_deny_patterns(config, server));
    let subject = format!("server {}", server.name);
    warnings.into_iter().map(|warning| Finding::new(Severity::Warn, &subject, warning)).collect()
}

/// Warns of each entry of an agent's `tools` that names this server but none of its tools.
fn check_agent_tool_names(config: &Config, server: &ServerStatus) -> Vec<Finding> {
    let Some(tools) = &server.tools else { return Vec::new() };
    let mut findings = Vec::new();
    for (agent_name, agent) in &config.agents {
        for entry in agent.tools.list_entries() {
            let Some((server_name, tool_name)) = config.split_tool_name(entry) else { continue };
            let is_known =
                tools.iter().any(|tool| tool.public_name == *entry || tool.upstream_name == tool_name);
            if **server_name != *server.name || is_known {
                continue;
            }
            let suggestion =
                text::find_closest_match(entry, tools.iter().map(|tool| tool.public_name.as_str()));
            let suggestion = suggestion.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            let message = format!("{server_name} has no tool `{entry}`{suggestion}");
            findings.push(Finding::new(Severity::Warn, format!("agent {agent_name}"), message));
        }
    }
    findings
}

/// A warning for each deny pattern that names this server but matches none of its tools. A typo in such a pattern
/// leaves the tool allowed.
pub fn find_unmatched_deny_patterns(config: &Config, server: &ServerStatus) -> Vec<String> {
    let Some(tools) = &server.tools else { return Vec::new() };
    let qualified_names =
        Vec::from_iter(tools.iter().map(|tool| format!("{}:{}", server.name, tool.upstream_name)));
    let mut warnings = Vec::new();
    for (profile_name, profile) in &config.profiles {
        for pattern in profile.tools.deny.iter() {
            let has_match = tools.iter().any(|tool| pattern.matches_tool(&server.name, &tool.upstream_name));
            if pattern.get_literal_server() != Some(&server.name) || has_match {
                continue;
            }
            let example =
                text::find_closest_match(&pattern.to_string(), qualified_names.iter().map(String::as_str));
            let example = example.map(|name| format!(", such as `{name}`")).unwrap_or_default();
            warnings.push(format!(
                "profile {profile_name} denies `{pattern}`, which matches no tool; patterns use the server's own \
                 names{example}"
            ));
        }
    }
    warnings
}

/// `agents` are those that route to `server`.
fn check_server_usage(
    options: &GlobalOptions,
    config: &Config,
    server: &str,
    agents: &[AgentState],
) -> anyhow::Result<Finding> {
    let query = StatsQuery { server: Some(server.into()), ..StatsQuery::default() };
    let report = options.send_request(GetStats { query })?;
    let call_count = text::format_count(report.totals.counts.calls as usize, "call");
    let (severity, message) = if !config.servers[server].enabled {
        (Severity::Warn, format!("it is disabled, after {call_count}; run `mcphub enable {server}`"))
    } else if agents.is_empty() {
        (Severity::Ok, format!("no named agent routes to it, and it has had {call_count}"))
    } else {
        let agent_names = text::join_with_commas(agents.iter().map(|agent| &agent.name));
        (Severity::Ok, format!("it is routed to {agent_names}, and has had {call_count}"))
    };
    Ok(Finding::new(severity, format!("server {server}"), message))
}

/// `None` for an agent that has no file to check.
fn check_agent_file(agent: &AgentState) -> Option<Finding> {
    let subject = format!("agent {}", agent.name);
    match (&agent.path, &agent.problem) {
        (None, None) => None,
        (Some(_), None) => Some(Finding::new(Severity::Ok, subject, "its file is in sync")),
        (Some(_), Some(problem)) => Some(Finding::new(Severity::Warn, subject, problem)),
        (None, Some(problem)) => Some(Finding::new(Severity::Fail, subject, problem)),
    }
}
