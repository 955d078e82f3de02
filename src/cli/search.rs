//! `mcphub search`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::CallerArgs;
use super::mcp_client::CliMcpClient;
use super::options::GlobalOptions;
use super::{output, tools};

#[derive(clap::Args)]
pub struct SearchArgs {
    /// What the tool should do, or its name
    #[arg(required = true)]
    query: Vec<String>,
    /// How many matches to show
    #[arg(long, short = 'n', default_value_t = 5, value_name = "N")]
    max_hits: usize,
    /// Only this server's tools
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    #[command(flatten)]
    caller: CallerArgs,
}

/// The members of the `search_tools` meta-tool's reply that the text output shows.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SearchReply {
    pub matches: Vec<SearchMatch>,
    note: Option<String>,
}

#[derive(Deserialize)]
pub struct SearchMatch {
    pub name: String,
    signature: Option<String>,
    description: Option<String>,
}

pub fn run_search(options: &GlobalOptions, args: SearchArgs) -> anyhow::Result<()> {
    let arguments = json!({"query": args.query.join(" "), "max_hits": args.max_hits, "server": args.server});
    let mut client = CliMcpClient::connect_to_hub(&options.paths, args.caller.build_attach_request())?;
    // `--json` prints the whole reply, as an agent receives it.
    let json_output: Value = client.call_meta_tool("search_tools", arguments)?;
    let reply = SearchReply::deserialize(&json_output)?;
    options.print_output(&json_output, |_| print_matches(&reply))
}

pub fn print_matches(reply: &SearchReply) {
    for SearchMatch { name, signature, description } in &reply.matches {
        output::print_styled(output::BOLD, format!("{name}{}", signature.as_deref().unwrap_or_default()));
        output::print_line(format!(
            "    {}",
            tools::summarize_description(description.as_deref().unwrap_or_default())
        ));
    }
    if let Some(note) = &reply.note {
        output::print_notice(note);
    }
}
