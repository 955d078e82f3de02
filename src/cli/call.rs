//! `mcphub call`.

use anyhow::{Context, bail, ensure};

use super::caller::CallerArgs;
use super::mcp_client::{CliMcpClient, extract_error_message, extract_text_blocks, is_error_result};
use super::options::{AlreadyReportedError, GlobalOptions};
use super::output;
use crate::protocol::{Json, Object};
use crate::text;
use crate::view::MetaTool;

const INVALID_ARGUMENTS_MESSAGE: &str =
    "the arguments must be a JSON object in single quotes, like '{\"path\": \"README.md\"}'";

#[derive(clap::Args)]
pub struct CallArgs {
    /// server__tool, a meta-tool, or a server's own name for a tool
    tool: String,
    /// The arguments as a JSON object, or - to read them from standard input
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
    #[command(flatten)]
    caller: CallerArgs,
}

pub fn run_call(options: &GlobalOptions, args: CallArgs) -> anyhow::Result<()> {
    let arguments = parse_arguments(args.arguments)?;
    let mut client = CliMcpClient::connect_to_hub(&options.paths, args.caller.build_attach_request())?;
    let result = if MetaTool::from_name(&args.tool).is_some() {
        client.call_tool(&args.tool, &arguments)?
    } else {
        // `call_tool` also accepts a server's own name for a tool, and tools that `tools/list` omits.
        let tool_name = Json::from_value(&args.tool);
        let wrapped_arguments = Object::from_members([("tool", &tool_name), ("arguments", &arguments)]);
        client.call_tool("call_tool", wrapped_arguments.as_json())?
    };
    if options.json {
        output::print_json(&result.as_json().to_string());
        ensure!(!is_error_result(&result), AlreadyReportedError);
    } else if is_error_result(&result) {
        bail!(extract_error_message(&result));
    } else {
        print_result(&result);
    }
    Ok(())
}

/// `argument` is JSON text, or `-` for standard input.
fn parse_arguments(argument: String) -> anyhow::Result<Json> {
    let source = if argument == "-" { std::io::read_to_string(std::io::stdin())? } else { argument };
    let arguments = Json::parse_bytes(text::strip_byte_order_mark(&source).to_owned())
        .context(INVALID_ARGUMENTS_MESSAGE)?;
    ensure!(arguments.is_object(), INVALID_ARGUMENTS_MESSAGE);
    Ok(arguments)
}

fn print_result(result: &Object) {
    let blocks = extract_text_blocks(result);
    for block in &blocks {
        output::print_raw(block);
    }
    if blocks.is_empty()
        && let Some(structured_content) = result.get_member("structuredContent")
    {
        output::print_json(&structured_content.to_string());
    }
    if let Some(call_id) = blocks.first().and_then(|block| find_stored_call_id(block)) {
        output::print_notice(format!(
            "This is a receipt, as an agent would get. `mcphub results show {call_id}` prints the whole result."
        ));
    }
}

/// The `callId` in `block`, if it is the preview of a stored result.
fn find_stored_call_id(block: &str) -> Option<String> {
    let preview = Json::parse_bytes(block.to_owned()).ok()?.as_object()?;
    if preview.get_str("status")? != "stored" {
        return None;
    }
    preview.get_str("callId").map(String::from)
}
