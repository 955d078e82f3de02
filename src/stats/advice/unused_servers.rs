//! Suggests removing the servers that nobody calls, or that one agent or profile never calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::inputs::{AdviceInputs, MAX_ITEMS};
use crate::config::{Config, Mode, ServerName};
use crate::policy::{AccessTarget, Grant, Scope};
use crate::stats::query::StatsQuery;
use crate::stats::report::{Advice, StatsReport, estimate_tokens};
use crate::text::{self, quote_shell_arg};

/// Fewer calls do not show which servers a caller needs.
const MIN_CALLER_CALLS: u64 = 20;
const MAX_SERVER_LIST_BYTES: usize = 200;

/// The config entry that determines a caller's servers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ScopeSource {
    Agent(String),
    Profile(String),
}

/// The usage of all callers under one [`ScopeSource`].
#[derive(Default)]
struct SourceUsage<'a> {
    call_count: u64,
    called_servers: BTreeSet<&'a str>,
}

pub fn find_unused_servers(inputs: &AdviceInputs, report: &StatsReport, query: &StatsQuery) -> Vec<Advice> {
    let mut advice = Vec::new();
    let idle_servers = if query.agent.is_none() { list_idle_servers(inputs, report) } else { Vec::new() };
    if !idle_servers.is_empty() {
        let scope = Scope::resolve_grant(inputs.config, &Grant::default());
        let command = format!("mcphub disable {}", format_arguments(&idle_servers));
        advice.push(build_advice(inputs, "No agent called a tool of", &scope, &idle_servers, command));
    }
    let mut usage_by_source = Vec::from_iter(group_by_scope_source(inputs, report, query));
    usage_by_source.retain(|(_, usage)| usage.call_count >= MIN_CALLER_CALLS);
    usage_by_source.sort_by_key(|(_, usage)| Reverse(usage.call_count));
    let source_advice = usage_by_source
        .iter()
        .filter_map(|(source, usage)| advise_on_source(inputs, source, usage, &idle_servers));
    advice.extend(source_advice.take(MAX_ITEMS));
    advice
}

/// The enabled servers that no caller has used, sorted by name.
fn list_idle_servers(inputs: &AdviceInputs, report: &StatsReport) -> Vec<ServerName> {
    if report.totals.counts.calls < MIN_CALLER_CALLS {
        return Vec::new();
    }
    let was_called =
        |server: &ServerName| report.servers.iter().any(|row| row.name == **server && row.counts.calls > 0);
    // The calls of an agent in direct mode bypass the hub.
    let has_direct_agent = |server: &ServerName| {
        let mut agents = inputs.config.agents.values();
        agents
            .any(|agent| agent.mode == Mode::Direct && !agent.disabled && agent.servers.includes_item(server))
    };
    let mut servers = Vec::from_iter(inputs.config.list_enabled_servers().map(|(name, _)| name.clone()));
    servers
        .retain(|server| may_have_tools(inputs, server) && !was_called(server) && !has_direct_agent(server));
    servers.sort();
    servers
}

fn group_by_scope_source<'a>(
    inputs: &AdviceInputs,
    report: &'a StatsReport,
    query: &StatsQuery,
) -> BTreeMap<ScopeSource, SourceUsage<'a>> {
    let mut usage_by_source = BTreeMap::<ScopeSource, SourceUsage>::new();
    // A profile whose callers all have an agent gets its advice through those agents.
    let mut profiles_without_agent = BTreeSet::new();
    for row in &report.agents {
        let Grant { agent, mut profiles, .. } = inputs.get_caller_grant(&row.name);
        // A report on one token omits the other callers that share its profile or agent.
        if query.agent.is_some() && agent.as_ref() != Some(&row.name) {
            continue;
        }
        match &agent {
            Some(name) => {
                profiles.extend(inputs.config.agents.get(name).and_then(|agent| agent.profile.clone()))
            }
            None => profiles_without_agent.extend(profiles.clone()),
        }
        let called_servers = report.called_servers_by_agent.get(row.name.as_str());
        for source in profiles.into_iter().map(ScopeSource::Profile).chain(agent.map(ScopeSource::Agent)) {
            let usage = usage_by_source.entry(source).or_default();
            usage.call_count += row.counts.calls;
            usage.called_servers.extend(called_servers.into_iter().flatten().map(|server| &**server));
        }
    }
    // Usage does not record an OIDC user's profile, so the usage of a profile that OIDC assigns is incomplete.
    let oidc_profiles =
        BTreeSet::from_iter(inputs.config.oidc.iter().flat_map(|oidc| oidc.profiles.values()));
    usage_by_source.retain(|source, _| match source {
        ScopeSource::Agent(_) => true,
        ScopeSource::Profile(name) => profiles_without_agent.contains(name) && !oidc_profiles.contains(name),
    });
    usage_by_source
}

/// Returns `None` if `source` has no unused server apart from `idle_servers`.
fn advise_on_source(
    inputs: &AdviceInputs,
    source: &ScopeSource,
    usage: &SourceUsage,
    idle_servers: &[ServerName],
) -> Option<Advice> {
    let grant = match source {
        ScopeSource::Agent(name) => Grant { agent: Some(name.clone()), ..Grant::default() },
        ScopeSource::Profile(name) => Grant { profiles: vec![name.clone()], ..Grant::default() },
    };
    let scope = Scope::resolve_grant(inputs.config, &grant);
    let mut unused_servers = scope.list_servers();
    unused_servers.retain(|server| {
        may_have_tools(inputs, server)
            && !usage.called_servers.contains(&**server)
            && !idle_servers.contains(server)
    });
    if unused_servers.is_empty() {
        return None;
    }
    let (finding, command) = match source {
        ScopeSource::Agent(name) => (
            format!("Agent {name} called no tool of"),
            format!("mcphub disable --agent {} {}", quote_shell_arg(name), format_arguments(&unused_servers)),
        ),
        ScopeSource::Profile(name) => (
            format!("Callers with profile {name} called no tool of"),
            format_profile_command(inputs.config, name, &unused_servers),
        ),
    };
    Some(build_advice(inputs, &finding, &scope, &unused_servers, command))
}

/// The command that removes `unused_servers` from `profile`.
fn format_profile_command(config: &Config, profile: &str, unused_servers: &[ServerName]) -> String {
    let remaining_servers: Vec<&str> = config
        .servers
        .keys()
        .filter(|server| {
            config.profiles[profile].servers.includes_item(*server) && !unused_servers.contains(server)
        })
        .map(|server| &**server)
        .collect();
    let server_list = remaining_servers.join(",");
    format!("mcphub profile update {} --servers {}", quote_shell_arg(profile), quote_shell_arg(&server_list))
}

/// The text is `finding`, the names of `servers`, and the size of their definitions in `scope`.
fn build_advice(
    inputs: &AdviceInputs,
    finding: &str,
    scope: &Scope,
    servers: &[ServerName],
    command: String,
) -> Advice {
    let definition_bytes: u64 = servers
        .iter()
        .filter_map(|server| inputs.catalogs.get(&**server))
        .flat_map(|catalog| &catalog.tools)
        .filter(|tool| scope.allows_access(&tool.server, AccessTarget::Tool(tool.get_attributes(false))))
        .map(|tool| tool.definition.as_json().get_size_bytes() as u64)
        .sum();
    let cost = match estimate_tokens(definition_bytes) {
        0 => String::new(),
        token_count => {
            format!(", whose definitions take about {} tokens", text::format_compact_number(token_count))
        }
    };
    let server_list = text::join_with_commas(servers);
    let text = format!("{finding} {}{cost}.", text::truncate_bytes(&server_list, MAX_SERVER_LIST_BYTES));
    Advice { kind: "unused".into(), text, command }
}

/// A server without a catalog may have tools.
fn may_have_tools(inputs: &AdviceInputs, server: &str) -> bool {
    inputs.get_definition_bytes(server) != Some(0)
}

fn format_arguments(servers: &[ServerName]) -> String {
    Vec::from_iter(servers.iter().map(|server| quote_shell_arg(server))).join(" ")
}
