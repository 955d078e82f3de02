//! `mcphub mcp serve`, the stdio proxy.

use super::caller::CallerArgs;
use super::options::GlobalOptions;
use crate::admin::AttachRequest;
use crate::admin::control::client::attach_to_hub;
use crate::stdio_proxy::run_stdio_proxy;

#[derive(clap::Subcommand)]
pub enum McpCommand {
    /// Speak MCP on standard input and output; this is the command that agents launch
    Serve(CallerArgs),
}

pub fn run_mcp(options: &GlobalOptions, McpCommand::Serve(caller): McpCommand) -> anyhow::Result<()> {
    run_stdio_proxy(|called_tools| {
        attach_to_hub(&options.paths, AttachRequest { called_tools, ..caller.build_attach_request() })
    })
}
