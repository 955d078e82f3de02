//! `mcphub access explain`.

use super::caller::CallerArgs;
use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{ExplainAccess, ExplainTarget};
use crate::session::inspect::{AccessExplanation, TargetKind};

#[derive(clap::Subcommand)]
pub enum AccessCommand {
    /// Print each check that a request would meet, the one that blocks it, and what would change that
    Explain {
        #[command(flatten)]
        target: AccessTargetArgs,
        /// As this token
        #[arg(long, value_name = "NAME", conflicts_with = "agent")]
        token: Option<String>,
        #[command(flatten)]
        caller: CallerArgs,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct AccessTargetArgs {
    /// server:tool or server__tool
    #[arg(long)]
    tool: Option<String>,
    /// server:prompt or server__prompt
    #[arg(long)]
    prompt: Option<String>,
    /// A resource's URI, or mcphub://SERVER/URI
    #[arg(long, value_name = "URI")]
    resource: Option<String>,
}

pub fn run_access(options: &GlobalOptions, command: AccessCommand) -> anyhow::Result<()> {
    let AccessCommand::Explain { target, token, caller } = command;
    // An invalid config file is reported here, because a running hub would answer from its previous config.
    options.load_config()?;
    let target = match (target.tool, target.prompt, target.resource) {
        (Some(name), _, _) => ExplainTarget::Tool(name),
        (_, Some(name), _) => ExplainTarget::Prompt(name),
        (_, _, Some(uri)) => ExplainTarget::ResourceUri(uri),
        _ => unreachable!("clap requires --tool, --prompt or --resource"),
    };
    let request = ExplainAccess { caller: caller.build_inspected_caller(), token_name: token, target };
    options.print_output(&options.send_request(request)?, print_explanation)
}

fn print_explanation(explanation: &AccessExplanation) {
    let AccessExplanation { server, tool: upstream_name, name: public_name, .. } = explanation;
    let subject = match explanation.kind {
        TargetKind::Tool => format!("{server}:{upstream_name} ({public_name})"),
        TargetKind::Prompt => format!("Prompt {server}:{upstream_name}"),
        TargetKind::Resource => format!("Resource {upstream_name} of server {server}"),
    };
    let (style, decision) =
        if explanation.allowed { (output::GREEN, "allowed") } else { (output::RED, "refused") };
    output::print_styled(style, format!("{subject} is {decision}.\n"));
    let rows = explanation.checks.iter().map(|check| {
        let result = if check.passed { "pass" } else { "BLOCKS" };
        [check.name.clone(), result.into(), check.detail.clone()]
    });
    output::print_table(["CHECK", "RESULT", "WHY"], rows);
    if let Some(fix) = &explanation.fix {
        output::print_line(format!("\nTo change that: {fix}"));
    }
}
