//! `mcphub sync`: updates the config files of the agents' clients. `offload` and the studio share its reports.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;

use super::caller::CallerArgs;
use super::options::{AlreadyReportedError, GlobalOptions};
use super::output;
use crate::admin::operations::ReportToolAccess;
use crate::client_config::sync::SyncTarget;
use crate::client_config::{EntryChange, RollbackResult, SyncJournal, SyncPlan, mask_entry};
use crate::config::{Config, Mode, ServerName};
use crate::text;

/// Enough context for a diff to show every member of a changed entry.
const DIFF_CONTEXT_LINES: usize = 100;

#[derive(clap::Args)]
pub struct SyncArgs {
    /// Only these agents [default: all that are not disabled]
    agents: Vec<String>,
    /// Make the changes, after backing up each file
    #[arg(long)]
    write: bool,
    /// Undo the last sync or offload
    #[arg(long, conflicts_with = "agents")]
    rollback: bool,
}

/// The result for one agent.
#[derive(PartialEq, Serialize)]
pub struct SyncReport {
    agent: String,
    /// `None` if the plan could not be built or applied.
    #[serde(flatten)]
    plan: Option<PlanReport>,
    pub error: Option<String>,
}

#[derive(PartialEq, Serialize)]
struct PlanReport {
    path: PathBuf,
    mode: Mode,
    servers: Vec<ServerName>,
    changes: Vec<MaskedChange>,
    notes: Vec<String>,
    #[serde(rename = "backup")]
    backup_path: Option<PathBuf>,
}

/// An `EntryChange` whose secrets are masked.
#[derive(PartialEq, Serialize)]
struct MaskedChange {
    name: String,
    before: Option<Value>,
    after: Option<Value>,
}

impl SyncReport {
    fn get_changes(&self) -> &[MaskedChange] {
        self.plan.as_ref().map_or(&[], |plan| &plan.changes)
    }
}

impl From<EntryChange> for MaskedChange {
    fn from(EntryChange { name, before, after }: EntryChange) -> Self {
        Self { name, before: before.as_ref().map(mask_entry), after: after.as_ref().map(mask_entry) }
    }
}

pub fn run_sync(options: &GlobalOptions, args: SyncArgs) -> anyhow::Result<()> {
    if args.rollback {
        return run_rollback(options);
    }
    let config = options.load_config()?;
    let targets = select_targets(&config, &args.agents)?;
    let reports = sync_targets(options, &config, &targets, args.write)?;
    let result = print_reports(options, args.write, &reports);
    if args.write {
        for warning in targets.iter().flat_map(|target| prefetch_tools(options, target)) {
            output::print_notice(warning);
        }
    }
    result
}

pub fn sync_targets(
    options: &GlobalOptions,
    config: &Config,
    targets: &[SyncTarget],
    should_write: bool,
) -> anyhow::Result<Vec<SyncReport>> {
    execute_plans(options, config, targets, should_write, |target, journal| {
        target.build_plan(config, &options.paths, journal)
    })
}

/// Caches the catalogs of the target's servers, and returns warnings. Clients wait only a second or two for the
/// tool list, which is less than a server's first start takes.
pub fn prefetch_tools(options: &GlobalOptions, target: &SyncTarget) -> Vec<String> {
    if target.get_mode() != Mode::Gateway {
        return Vec::new();
    }
    let name = &target.name;
    let caller = CallerArgs { agent: target.get_scoped_agent(), profile: None }.build_inspected_caller();
    match options.send_request(ReportToolAccess { caller }) {
        Ok(report) => {
            report.failures.iter().map(|failure| format!("warning: for {name}, {failure}")).collect()
        }
        Err(error) => vec![format!("warning: the tools of {name} were not fetched: {error:#}")],
    }
}

/// The agents called `names`, or all agents if `names` is empty. Disabled agents are skipped.
pub fn select_targets<'a>(config: &'a Config, names: &[String]) -> anyhow::Result<Vec<SyncTarget<'a>>> {
    if names.is_empty() {
        let targets = Vec::from_iter(SyncTarget::list_enabled(config));
        if targets.is_empty() {
            output::print_notice(
                "No agent has a `type`. Add one under `agents`, such as `codex: {type: codex}`, or run \
                 `mcphub init --from-agents`.",
            );
        }
        return Ok(targets);
    }
    let mut targets = Vec::new();
    for name in names {
        let target = SyncTarget::from_name(config, name)?;
        // `from_name` also accepts a client type that no agent has.
        config.get_agent(&target.name)?;
        if target.is_disabled() {
            output::print_notice(format!("{} is disabled, so it is skipped.", target.name));
        } else {
            targets.push(target);
        }
    }
    Ok(targets)
}

/// Builds a plan for each target and, with `should_write`, applies it. An error for one target is put in its
/// report, and does not affect the others.
pub fn execute_plans(
    options: &GlobalOptions,
    config: &Config,
    targets: &[SyncTarget],
    should_write: bool,
    build_plan: impl Fn(&SyncTarget, &SyncJournal) -> anyhow::Result<SyncPlan>,
) -> anyhow::Result<Vec<SyncReport>> {
    let mut journal = SyncJournal::open_journal(&options.paths)?;
    let mut agents_by_path = BTreeMap::new();
    let mut execute_plan = |target: &SyncTarget| {
        let plan = build_plan(target, &journal)?;
        if let Some(other_agent) = agents_by_path.insert(plan.file.path.clone(), target.name.clone()) {
            bail!("it has the same file as agent {other_agent}; give one of them its own `path`");
        }
        // A dry run also reports a file that cannot be edited.
        plan.file.render_changes(&plan.changes)?;
        let is_undoable = true;
        let backup_path = if should_write { plan.apply_changes(&mut journal, is_undoable)? } else { None };
        Ok(build_report(config, target, plan, backup_path))
    };
    let reports = targets.iter().map(|target| {
        execute_plan(target).unwrap_or_else(|error| SyncReport {
            agent: target.name.clone(),
            plan: None,
            error: Some(format!("{error:#}")),
        })
    });
    Ok(reports.collect())
}

fn build_report(
    config: &Config,
    target: &SyncTarget,
    plan: SyncPlan,
    backup_path: Option<PathBuf>,
) -> SyncReport {
    let conflict_error = (!plan.conflicts.is_empty()).then(|| {
        let names = text::join_with_commas(&plan.conflicts);
        format!("your own entry `{names}` conflicts with mcphub's and was not changed; rename or remove it")
    });
    let plan = PlanReport {
        path: plan.file.path,
        mode: target.get_mode(),
        servers: target.list_servers(config),
        changes: plan.changes.into_iter().map(MaskedChange::from).collect(),
        notes: plan.notes,
        backup_path,
    };
    SyncReport { agent: target.name.clone(), plan: Some(plan), error: conflict_error }
}

/// Fails, after printing, if any report has an error.
pub fn print_reports(
    options: &GlobalOptions,
    is_written: bool,
    reports: &[SyncReport],
) -> anyhow::Result<()> {
    options.print_output(&json!({"written": is_written, "agents": reports}), |_| {
        reports.iter().for_each(print_report);
        if !is_written && reports.iter().any(|report| !report.get_changes().is_empty()) {
            output::print_notice("This was a dry run. --write makes these changes.");
        }
    })?;
    if reports.iter().any(|report| report.error.is_some()) {
        bail!(AlreadyReportedError);
    }
    Ok(())
}

fn print_report(report: &SyncReport) {
    if let Some(PlanReport { path, mode, servers, changes, .. }) = &report.plan {
        let servers = if servers.is_empty() { "none".into() } else { text::join_with_commas(servers) };
        let suffix = if changes.is_empty() { ": no change" } else { "" };
        let heading = format!("{}: {} ({mode}; servers: {servers}){suffix}", report.agent, path.display());
        output::print_styled(output::BOLD, heading);
        output::print_diff(&format_diff(report), false);
    }
    list_notes(report).into_iter().for_each(output::print_notice);
}

/// A unified diff of each changed entry.
pub fn format_diff(report: &SyncReport) -> String {
    let format_change = |change: &MaskedChange| {
        let before = format_entry(&change.name, change.before.as_ref());
        let after = format_entry(&change.name, change.after.as_ref());
        TextDiff::from_lines(&before, &after).unified_diff().context_radius(DIFF_CONTEXT_LINES).to_string()
    };
    report.get_changes().iter().map(format_change).collect()
}

/// A line for `name` and a line for each member of `entry`. Empty if there is no entry.
fn format_entry(name: &str, entry: Option<&Value>) -> String {
    let Some(Value::Object(members)) = entry else { return String::new() };
    let member_lines = String::from_iter(members.iter().map(|(key, value)| format!("   {key}: {value}\n")));
    format!(" {name}:\n{member_lines}")
}

/// The backup's path, the plan's notes and the error, each as a line for the user.
pub fn list_notes(report: &SyncReport) -> Vec<String> {
    let agent = &report.agent;
    let mut lines = Vec::new();
    if let Some(plan) = &report.plan {
        if let Some(backup_path) = &plan.backup_path {
            lines.push(format!("{agent}: the backup is {}", backup_path.display()));
        }
        lines.extend(plan.notes.iter().map(|note| format!("{agent}: {note}")));
    }
    if let Some(error) = &report.error {
        lines.push(format!("error: {agent}: {error}"));
    }
    lines
}

fn run_rollback(options: &GlobalOptions) -> anyhow::Result<()> {
    let results = SyncJournal::open_journal(&options.paths)?.roll_back_last_run()?;
    let serialize_result = |RollbackResult { path, outcome }: &RollbackResult| match outcome {
        Ok(notes) => json!({"path": path, "notes": notes, "error": null}),
        Err(error) => json!({"path": path, "notes": null, "error": format!("{error:#}")}),
    };
    options.print_output(&json!({"files": Vec::from_iter(results.iter().map(serialize_result))}), |_| {
        for RollbackResult { path, outcome } in &results {
            match outcome {
                Ok(notes) => {
                    let details = String::from_iter(notes.iter().map(|note| format!("; {note}")));
                    output::print_line(format!("{} is rolled back{details}", path.display()));
                }
                Err(error) => output::print_notice(format!("error: {}: {error:#}", path.display())),
            }
        }
    })?;
    if results.iter().any(|result| result.outcome.is_err()) {
        bail!(AlreadyReportedError);
    }
    Ok(())
}
