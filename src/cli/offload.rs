//! `mcphub offload`: removes a client's own entries for the servers that the gateway now provides to it.

use anyhow::{Context, bail, ensure};

use super::caller::CallerArgs;
use super::options::GlobalOptions;
use super::sync;
use crate::admin::operations::{ProbeServer, ReportToolAccess};
use crate::client_config::sync::SyncTarget;
use crate::client_config::{GATEWAY_ENTRY_NAME, ServerDeclaration, ServerEntry, SyncJournal, SyncPlan};
use crate::config::{Config, Mode, ServerName};

#[derive(clap::Args)]
pub struct OffloadArgs {
    /// Only these agents [default: all in gateway mode]
    agents: Vec<String>,
    /// Remove the duplicate entries, after backing up each file
    #[arg(long)]
    write: bool,
}

pub fn run_offload(options: &GlobalOptions, args: OffloadArgs) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let mut targets = sync::select_targets(&config, &args.agents)?;
    targets.retain(|target| target.get_mode() == Mode::Gateway);
    let reports = sync::execute_plans(options, &config, &targets, args.write, |target, journal| {
        build_offload_plan(options, &config, target, journal)
    })?;
    sync::print_reports(options, args.write, &reports)
}

fn build_offload_plan(
    options: &GlobalOptions,
    config: &Config,
    target: &SyncTarget,
    journal: &SyncJournal,
) -> anyhow::Result<SyncPlan> {
    let SyncPlan { file, changes, conflicts, .. } = target.build_plan(config, &options.paths, journal)?;
    ensure!(
        changes.is_empty() && conflicts.is_empty() && file.list_entries().contains_key(GATEWAY_ENTRY_NAME),
        "its gateway entry is missing or out of date; run `mcphub sync --write` first"
    );
    ensure!(
        file.has_enabled_entry(GATEWAY_ENTRY_NAME),
        "the client's settings disable `{GATEWAY_ENTRY_NAME}`; enable it there first"
    );
    let profile = journal.bindings.get(&file.path).map(|binding| binding.profile.clone());
    let caller = CallerArgs { agent: target.get_scoped_agent(), profile };
    let servers_in_scope = target.list_servers(config);
    let mut duplicate_names = Vec::new();
    let mut notes = Vec::new();
    for result in file.list_declarations() {
        match result {
            Ok(declaration) => {
                match check_gateway_equivalent(options, config, &caller, &servers_in_scope, &declaration) {
                    Ok(()) => duplicate_names.push(declaration.name),
                    Err(error) => notes.push(format!("{} stays: {error}", declaration.name)),
                }
            }
            Err(entry) => notes.push(format!("{} stays: {}", entry.name, entry.error)),
        }
    }
    let mut plan = SyncPlan::from_removed_entries(file, &duplicate_names, journal);
    plan.notes = notes;
    Ok(plan)
}

/// Fails unless the gateway gives `caller` a working server that is identical to `declaration` and exposes no
/// additional tools.
fn check_gateway_equivalent(
    options: &GlobalOptions,
    config: &Config,
    caller: &CallerArgs,
    servers_in_scope: &[ServerName],
    declaration: &ServerDeclaration,
) -> anyhow::Result<()> {
    ensure!(declaration.is_enabled, "it is disabled in the client");
    let server = servers_in_scope
        .iter()
        .find(|name| ServerEntry::from_server(&config.servers[*name]) == declaration.entry)
        .context("the gateway has no identical server for this agent")?;
    let probe = options
        .send_request(ProbeServer { caller: caller.build_inspected_caller(), server: server.to_string() })?;
    if let Some(error) = probe.error {
        bail!("through the gateway it {error}");
    }
    if declaration.has_tool_filter() {
        for access in
            options.send_request(ReportToolAccess { caller: caller.build_inspected_caller() })?.tools
        {
            if access.allowed && access.server == **server && !declaration.exposes_tool(&access.tool) {
                bail!("it hides {}, which the gateway offers; deny that in a profile", access.tool);
            }
        }
    }
    Ok(())
}
