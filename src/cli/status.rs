//! `mcphub status`.

use serde::Serialize;
use serde_json::json;

use super::agents::{self, AgentState};
use super::caller::CallerArgs;
use super::options::GlobalOptions;
use super::output::{self, ReportPrinter};
use crate::admin::HubStatus;
use crate::admin::operations::{GetStats, GetStatus, MeasureToolLists, ServerStatus, ToolListSizes};
use crate::config::{ByteSize, Mode};
use crate::stats::{StatsQuery, StatsReport, estimate_tokens};
use crate::text;

const MAX_HELD_LIST_BYTES: usize = 300;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Only this server, with the agents that route to it and its calls
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Compare what each agent's tool list costs with `expose: all` and with `lazy`
    #[arg(long = "what-if", conflicts_with = "server")]
    compare_exposure: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

/// The `--json` output.
#[derive(Serialize)]
struct StatusOutput {
    hub: Option<HubStatus>,
    servers: Vec<ServerRow>,
    agents: Vec<AgentState>,
    /// The enabled servers that have had no call.
    never_used: Vec<String>,
}

#[derive(Serialize)]
struct ServerRow {
    name: String,
    state: String,
    #[serde(rename = "instances")]
    instance_count: usize,
    /// `None` if the server has no saved catalog.
    #[serde(rename = "tools")]
    tool_count: Option<usize>,
    /// `None` if the stats cannot be read.
    #[serde(rename = "calls")]
    call_count: Option<u64>,
    error: Option<String>,
    #[serde(rename = "held")]
    held_definitions: Vec<String>,
}

pub fn run_status(options: &GlobalOptions, args: StatusArgs) -> anyhow::Result<()> {
    let printer = ReportPrinter { is_markdown: args.markdown };
    if args.compare_exposure {
        return compare_exposure_modes(options, printer);
    }
    let mut status = options.send_request(GetStatus)?;
    // A running hub still reports its servers while the config file is invalid or the database is unreachable, so
    // neither condition is an error here.
    let mut agents = match options.load_config() {
        Ok(config) => agents::list_agent_states(options, &config)?,
        Err(_) => Vec::new(),
    };
    if let Some(name) = &args.server {
        options.load_config()?.get_server(name).map_err(anyhow::Error::msg)?;
        status.servers.retain(|server| server.name == *name);
        agents.retain(|agent| agent.servers.iter().any(|server| **server == **name));
    }
    let usage = options
        .send_request(GetStats { query: StatsQuery { server: args.server, ..StatsQuery::default() } })
        .inspect_err(|error| output::print_notice(format!("warning: calls are not shown: {error}")))
        .ok();

    let mut status_output =
        StatusOutput { hub: status.hub, servers: Vec::new(), agents, never_used: Vec::new() };
    for server in status.servers {
        let call_count = usage.as_ref().map(|usage| count_calls(usage, &server.name));
        let ServerStatus { name, is_enabled, state, instance_count, error, tools, held_definitions, .. } =
            server;
        if is_enabled && call_count == Some(0) {
            status_output.never_used.push(name.clone());
        }
        let tool_count = tools.map(|tools| tools.len());
        let row = ServerRow { name, state, instance_count, tool_count, call_count, error, held_definitions };
        status_output.servers.push(row);
    }
    options.print_output(&status_output, |status_output| print_status(status_output, printer))
}

fn count_calls(usage: &StatsReport, server: &str) -> u64 {
    usage.servers.iter().find(|row| row.name == server).map_or(0, |row| row.counts.calls)
}

fn print_status(status: &StatusOutput, printer: ReportPrinter) {
    match &status.hub {
        Some(hub) => printer.print_paragraph(&describe_hub(hub)),
        None => printer.print_paragraph("No hub is running; one starts when an agent needs it."),
    }
    let format_row = |server: &ServerRow| {
        [
            server.name.clone(),
            server.state.clone(),
            server.instance_count.to_string(),
            server.tool_count.map_or("?".into(), |count| count.to_string()),
            server.call_count.map_or("?".into(), |count| count.to_string()),
            server.error.clone().unwrap_or_default(),
        ]
    };
    let headings = ["SERVER", "STATE", "INSTANCES>", "TOOLS>", "CALLS>", "LAST ERROR"];
    printer.print_table(headings, status.servers.iter().map(format_row).collect());
    printer.print_table(agents::HEADINGS, status.agents.iter().map(agents::format_row).collect());
    for warning in list_warnings(status) {
        printer.print_paragraph(&warning);
    }
}

fn describe_hub(hub: &HubStatus) -> String {
    let listener = match hub.get_url() {
        Some(url) => format!(", at {url} with {}", text::format_count(hub.http_session_count, "session")),
        None => String::new(),
    };
    let clients = match hub.attached_clients.as_slice() {
        [] => "none".into(),
        labels => text::join_with_commas(labels),
    };
    let HubStatus { pid, version, calls_in_flight, .. } = hub;
    format!(
        "The hub is process {pid}, version {version}{listener}.\nAttached: {clients}. Calls in flight: \
         {calls_in_flight}."
    )
}

fn list_warnings(status: &StatusOutput) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(store_error) = status.hub.as_ref().and_then(|hub| hub.store_error.as_ref()) {
        warnings.push(format!("Not ready: {store_error}."));
    }
    for server in status.servers.iter().filter(|server| !server.held_definitions.is_empty()) {
        let labels = text::join_with_commas(&server.held_definitions);
        let labels = text::truncate_bytes(&labels, MAX_HELD_LIST_BYTES);
        warnings.push(format!("{} has changed: {labels} held for review. See `mcphub review`.", server.name));
    }
    for agent in &status.agents {
        if let Some(problem) = &agent.problem {
            warnings.push(format!("{}: {problem}", agent.name));
        }
    }
    if !status.never_used.is_empty() {
        warnings.push(format!("Never used: {}.", text::join_with_commas(&status.never_used)));
    }
    warnings
}

/// `agent` is `None` for a caller that names no agent.
pub fn get_tool_list_sizes(options: &GlobalOptions, agent: Option<String>) -> anyhow::Result<ToolListSizes> {
    options.send_request(MeasureToolLists {
        caller: CallerArgs { agent, profile: None }.build_inspected_caller(),
    })
}

/// One row of `status --what-if`.
#[derive(Serialize)]
struct ExposureComparison {
    agent: String,
    all_bytes: u64,
    lazy_bytes: u64,
}

fn compare_exposure_modes(options: &GlobalOptions, printer: ReportPrinter) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let gateway_agents = config.agents.iter().filter(|(_, agent)| agent.mode == Mode::Gateway);
    let mut agent_names = Vec::from_iter(gateway_agents.map(|(name, _)| Some(name.clone())));
    if agent_names.is_empty() {
        agent_names.push(None);
    }
    let mut comparisons = Vec::new();
    for name in agent_names {
        let ToolListSizes { all_bytes, lazy_bytes, .. } = get_tool_list_sizes(options, name.clone())?;
        comparisons.push(ExposureComparison { agent: name.unwrap_or("(any)".into()), all_bytes, lazy_bytes });
    }
    options.print_output(&json!({"agents": comparisons}), |_| {
        let headings = ["AGENT", "ALL>", "LAZY>", "LAZY SAVES>"];
        printer.print_table(headings, comparisons.iter().map(format_comparison_row).collect());
        printer
            .print_paragraph("This is the size of the tool list, with tokens estimated at four bytes each.");
    })
}

fn format_comparison_row(comparison: &ExposureComparison) -> [String; 4] {
    let format_size = |bytes: u64| format!("{} (about {} tokens)", ByteSize(bytes), estimate_tokens(bytes));
    let saved_percent = 100.0 - 100.0 * comparison.lazy_bytes as f64 / comparison.all_bytes as f64;
    [
        comparison.agent.clone(),
        format_size(comparison.all_bytes),
        format_size(comparison.lazy_bytes),
        format!("{saved_percent:.0}%"),
    ]
}
