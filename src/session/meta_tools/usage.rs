//! `stats`: the caller's own usage.

use serde_json::json;

use super::error::{MetaToolResult, build_json_result};
use crate::clock;
use crate::proxy::RequestContext;
use crate::session::app_state::AppState;
use crate::stats::{StatsQuery, StatsReport, StatsStore};
use crate::view::View;

const MAX_TOOL_ROWS: usize = 20;

pub async fn report_usage(app: &AppState, request: &RequestContext, view: &View) -> MetaToolResult {
    let (owner, agent) = (request.client.identity.key.to_string(), request.client.get_label().to_string());
    let query = StatsQuery { owner: Some(owner), agent: Some(agent.clone()), ..StatsQuery::default() };
    let build_report = move |stats: &StatsStore| {
        StatsReport::from_history(&stats.history, &query, clock::get_unix_seconds())
    };
    let mut report = app.stores.read_stats(build_report).await?;
    // A model has no use for the trends.
    report.tools.iter_mut().chain([&mut report.totals]).for_each(|row| row.trend.clear());
    let tool_rows: Vec<_> = report
        .tools
        .iter()
        .filter(|row| view.allows_tool(&row.server, &row.name))
        .take(MAX_TOOL_ROWS)
        .collect();
    Ok(build_json_result(&json!({"agent": agent, "totals": report.totals, "tools": tool_rows})))
}
