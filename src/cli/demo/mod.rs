//! `mcphub demo`: runs a real hub in a temporary directory, with the example server as its only upstream.

pub mod server;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use serde_json::{Value, json};

use super::caller::CallerArgs;
use super::mcp_client::{CliMcpClient, extract_error_message, extract_text_blocks};
use super::output::{self, ReportPrinter};
use super::search::{SearchReply, print_matches};
use super::stats::{TableKind, print_report};
use crate::admin::AttachRequest;
use crate::admin::control::client::{send_request, stop_hub};
use crate::admin::operations::GetStats;
use crate::config::Paths;
use crate::launch::LaunchEnvironment;
use crate::protocol::Json;
use crate::{os, text};

/// `MCPHUB` is replaced by the path of this executable.
const DEMO_CONFIG: &str = "\
response_budget: 1KB
servers:
  files: {command: MCPHUB, args: [example-server]}
agents:
  reader:
    tools: [files__list_files, files__read_file]
  scout:
    expose: lazy
";
const SAMPLE_FILE_NAME: &str = "README.md";
/// A sample file of this size needs several pages at the demo's `response_budget`, but not too many.
const SAMPLE_FILE_BYTES: Range<usize> = 2048..1 << 20;

pub fn run_demo() -> anyhow::Result<()> {
    let temporary_directory = tempfile::Builder::new().prefix("mcphub-demo-").tempdir()?;
    let root = temporary_directory.path();
    let paths = Paths::resolve_paths(Some(&root.join("mcphub.yaml")), Some(&root.join("state")))?;
    let quoted_executable = serde_json::to_string(&os::get_current_executable()?)?;
    std::fs::write(
        &paths.config,
        format!("linger: 2s\n{}", DEMO_CONFIG.replace("MCPHUB", &quoted_executable)),
    )?;
    let demo_result = run_demo_steps(&paths, &select_project_directory(root)?);
    let stop_result = stop_hub(&paths);
    demo_result.and(stop_result.map(drop))
}

/// The current directory if it has a suitable sample file, and otherwise a new one with mcphub's own README.
fn select_project_directory(temporary_directory: &Path) -> anyhow::Result<PathBuf> {
    if std::fs::symlink_metadata(SAMPLE_FILE_NAME).is_ok_and(|metadata| metadata.is_file())
        && std::fs::read_to_string(SAMPLE_FILE_NAME)
            .is_ok_and(|content| SAMPLE_FILE_BYTES.contains(&content.len()))
    {
        return Ok(std::env::current_dir()?);
    }
    let project_directory = temporary_directory.join("project");
    std::fs::create_dir(&project_directory)?;
    std::fs::write(project_directory.join(SAMPLE_FILE_NAME), include_str!("../../../README.md"))?;
    Ok(project_directory)
}

fn run_demo_steps(paths: &Paths, project_directory: &Path) -> anyhow::Result<()> {
    print_heading(&format!(
        "A hub starts with this config. Its one server reads {}.",
        project_directory.display()
    ));
    output::print_line(DEMO_CONFIG.replace("MCPHUB", "mcphub").trim_end());
    let mut reader = connect_agent(paths, "reader", project_directory)?;
    let mut scout = connect_agent(paths, "scout", project_directory)?;

    print_heading("Each agent is shown its own tools.");
    print_tool_summary("reader", &mut reader)?;
    print_tool_summary("scout", &mut scout)?;

    let query = "find text in files";
    print_heading(&format!("The lazy agent searches for \"{query}\", and calls the best match."));
    let reply: SearchReply = scout.call_meta_tool("search_tools", json!({"query": query, "max_hits": 2}))?;
    print_matches(&reply);
    let tool_name = &reply.matches.first().context("the search found nothing")?.name;
    let arguments = json!({"pattern": "^#", "path": SAMPLE_FILE_NAME, "limit": 3});
    output::print_line(format!("> {tool_name} {arguments}"));
    let result = scout
        .call_tool("call_tool", &Json::from_value(&json!({"tool": tool_name, "arguments": arguments})))?;
    output::print_line(extract_text_blocks(&result).join("\n").trim_end());

    print_heading("The other agent tries the same tool, and is refused.");
    let refusal = reader.call_tool(tool_name, &Json::from_value(&arguments))?;
    output::print_line(extract_error_message(&refusal));

    print_heading(&format!(
        "{SAMPLE_FILE_NAME} is over the budget, so the reader gets a receipt and pages through it."
    ));
    page_through_sample_file(&mut reader)?;

    print_heading("`mcphub stats` shows what was used.");
    let report = send_request(paths, GetStats::default())?.response;
    print_report(&report, &[TableKind::Tools, TableKind::Agents], ReportPrinter { is_markdown: false });
    output::print_line("\nNothing was kept. To set up your own servers, run `mcphub init`.");
    Ok(())
}

fn connect_agent(paths: &Paths, agent_name: &str, project_directory: &Path) -> anyhow::Result<CliMcpClient> {
    let caller = CallerArgs { agent: Some(agent_name.into()), profile: None };
    let environment = Arc::new(LaunchEnvironment::from_current_process(Some(project_directory.into())));
    CliMcpClient::connect_to_hub(paths, AttachRequest { environment, ..caller.build_attach_request() })
}

fn print_tool_summary(agent_name: &str, client: &mut CliMcpClient) -> anyhow::Result<()> {
    let tools = client.list_tools()?;
    let names = tools.iter().filter_map(|tool| tool.get_str("name"));
    let (server_tools, meta_tools): (Vec<_>, Vec<_>) = names.partition(|name| name.contains("__"));
    let server_tools =
        if server_tools.is_empty() { "nothing else".into() } else { text::join_with_commas(server_tools) };
    output::print_line(format!(
        "{agent_name}: {} and {server_tools}",
        text::format_count(meta_tools.len(), "meta-tool")
    ));
    Ok(())
}

/// Reads every page, and prints the first two and the last.
fn page_through_sample_file(client: &mut CliMcpClient) -> anyhow::Result<()> {
    let preview: Value = client.call_meta_tool("files__read_file", json!({"path": SAMPLE_FILE_NAME}))?;
    output::print_line(&preview);
    let mut cursor = json!(0);
    for page_number in 1.. {
        let page: Value =
            client.call_meta_tool("get_result", json!({"callId": preview["callId"], "cursor": cursor}))?;
        let is_last_page = page["done"] == true;
        if page_number <= 2 || is_last_page {
            output::print_line(format!("page {page_number}: {page}"));
        }
        if is_last_page {
            break;
        }
        cursor = page["nextCursor"].clone();
    }
    Ok(())
}

fn print_heading(heading: &str) {
    output::print_styled(output::BOLD, format!("\n== {heading}"));
}
