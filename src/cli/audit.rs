//! `mcphub audit`.

use serde_json::{Value, json};

use super::options::GlobalOptions;
use super::{output, stats};
use crate::admin::operations::ListAuditEntries;
use crate::clock;
use crate::config::ConfigDuration;
use crate::store::audit::{AuditEntry, AuditFilter, AuditKind};

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only the last 90m, 24h, 7d and so on
    #[arg(long, value_name = "PERIOD")]
    since: Option<ConfigDuration>,
    /// Only what concerns this token
    #[arg(long, value_name = "NAME")]
    token: Option<String>,
    /// Only refusals
    #[arg(long)]
    denied: bool,
}

pub fn run_audit(options: &GlobalOptions, args: AuditArgs) -> anyhow::Result<()> {
    let filter =
        AuditFilter { since: stats::get_period_start(args.since), token: args.token, denied: args.denied };
    let entries = options.send_request(ListAuditEntries { filter })?;
    let json_output = json!({"entries": Vec::from_iter(entries.iter().map(build_entry_json))});
    options.print_output(&json_output, |_| {
        if entries.is_empty() {
            output::print_notice("Nothing is on record.");
        } else {
            output::print_table(["WHEN", "WHO", "WHAT", "WHY"], entries.iter().map(format_entry_row));
        }
    })
}

fn build_entry_json(entry: &AuditEntry) -> Value {
    json!({
        "when": clock::format_rfc3339(entry.millis / 1000),
        "kind": entry.event.kind,
        "who": entry.event.actor,
        "token": entry.event.token,
        "what": entry.event.action,
        "why": entry.event.reason,
        "times": entry.times,
    })
}

fn format_entry_row(entry: &AuditEntry) -> [String; 4] {
    let mut action = entry.event.action.clone();
    if entry.event.kind == AuditKind::Denied {
        action = format!("denied {action}");
    }
    if entry.times > 1 {
        action = format!("{action} ×{}", entry.times);
    }
    [
        clock::format_rfc3339(entry.millis / 1000),
        entry.event.actor.clone(),
        action,
        entry.event.reason.clone(),
    ]
}
