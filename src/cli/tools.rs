//! `mcphub tools`.

use serde::Deserialize;
use serde_json::json;

use super::caller::CallerArgs;
use super::mcp_client::CliMcpClient;
use super::options::GlobalOptions;
use super::output;
use crate::protocol::{Json, Object};
use crate::text;

const MAX_SUMMARY_BYTES: usize = 100;

#[derive(clap::Args)]
pub struct ToolsArgs {
    #[command(flatten)]
    caller: CallerArgs,
}

/// The members of the `list_servers` meta-tool's reply that explain missing tools.
#[derive(Deserialize)]
struct ServerList {
    servers: Vec<ServerListEntry>,
}

#[derive(Deserialize)]
struct ServerListEntry {
    name: String,
    state: Option<String>,
    error: Option<String>,
}

pub fn run_tools(options: &GlobalOptions, args: ToolsArgs) -> anyhow::Result<()> {
    let mut client = CliMcpClient::connect_to_hub(&options.paths, args.caller.build_attach_request())?;
    let tools = client.list_tools()?;
    if options.json {
        let definitions = Json::from_item_refs(tools.iter().map(Object::as_json));
        output::print_json(&Object::from_members([("tools", &definitions)]).as_json().to_string());
    } else {
        output::print_table(["TOOL", "DESCRIPTION"], tools.iter().map(format_tool_row));
    }
    let server_list: ServerList = client.call_meta_tool("list_servers", json!({}))?;
    for ServerListEntry { name, state, error } in server_list.servers {
        if let Some(error) = error {
            output::print_notice(format!("warning: server {name} {error}"));
        } else if state.as_deref() == Some("starting") {
            output::print_notice(format!("warning: server {name} is still starting"));
        }
    }
    Ok(())
}

fn format_tool_row(tool: &Object) -> [String; 2] {
    let name = tool.get_str("name").unwrap_or_default();
    let description = tool.get_str("description").unwrap_or_default();
    [name.into(), summarize_description(&description)]
}

/// The first sentence of `description`, on one line.
pub fn summarize_description(description: &str) -> String {
    let line = text::collapse_whitespace(description);
    let first_sentence = line.split_inclusive(". ").next().unwrap_or_default().trim();
    text::truncate_bytes(first_sentence, MAX_SUMMARY_BYTES).into()
}
