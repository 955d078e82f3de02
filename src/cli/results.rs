//! `mcphub results`.

use anyhow::bail;
use serde_json::{Value, json};

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{GetResult, ListResults, PurgeResults, ResultDetails};
use crate::config::ByteSize;
use crate::protocol::Json;
use crate::spool::{CallId, ResultContent, ResultRecord, ResultState};
use crate::{clock, text};

#[derive(clap::Subcommand)]
pub enum ResultsCommand {
    /// List what is stored, oldest first
    List,
    /// Print a result's whole text, or with --json its exact JSON
    Show { id: CallId },
    /// Remove these results, or all of them
    Purge { ids: Vec<CallId> },
}

pub fn run_results(options: &GlobalOptions, command: ResultsCommand) -> anyhow::Result<()> {
    match command {
        ResultsCommand::List => list_results(options),
        ResultsCommand::Show { id } => show_result(options, id),
        ResultsCommand::Purge { ids } => {
            let purged_count = options.send_request(PurgeResults { call_ids: ids })?;
            options.print_output(&json!({"purged": purged_count}), |_| {
                output::print_notice(format!("Removed {}.", text::format_count(purged_count, "result")))
            })
        }
    }
}

fn show_result(options: &GlobalOptions, call_id: CallId) -> anyhow::Result<()> {
    let ResultDetails { record, raw_json } = options.send_request(GetResult { call_id })?;
    let Some(raw_json) = raw_json else {
        match &record.state {
            ResultState::Failed(message) => bail!("call {call_id} failed: {message}"),
            state => bail!("call {call_id} has no result; its outcome is {}", state.get_name()),
        }
    };
    if options.json {
        output::print_json(&raw_json);
    } else {
        let result = Json::parse_bytes(raw_json)?.as_object().unwrap_or_default();
        output::print_raw(&ResultContent::parse_result(&result, record.with_structured).join_text());
    }
    Ok(())
}

fn list_results(options: &GlobalOptions) -> anyhow::Result<()> {
    let records = options.send_request(ListResults)?;
    let json_output =
        json!({"results": Vec::from_iter(records.iter().map(|record| build_record_json(record)))});
    options.print_output(&json_output, |_| {
        if records.is_empty() {
            output::print_notice("No results are stored.");
        } else {
            let headings = ["ID", "WHEN", "STATUS", "SIZE>", "AGENT", "TOOL"];
            output::print_table(headings, records.iter().map(|record| format_record_row(record)));
        }
    })
}

fn build_record_json(record: &ResultRecord) -> Value {
    json!({
        "callId": record.id,
        "when": clock::format_rfc3339(record.millis / 1000),
        "agent": record.origin.agent,
        "server": record.origin.server,
        "tool": record.origin.tool,
        "status": record.state.get_name(),
        "bytes": record.raw_bytes,
    })
}

fn format_record_row(record: &ResultRecord) -> [String; 6] {
    [
        record.id.to_string(),
        clock::format_rfc3339(record.millis / 1000),
        record.state.get_name().into(),
        ByteSize(record.raw_bytes as u64).to_string(),
        record.origin.agent.to_string(),
        format!("{}:{}", record.origin.server, record.origin.tool),
    ]
}
