//! `get_result` and `poll_result`.

use std::sync::Arc;

use serde_json::json;

use super::arguments::Arguments;
use super::error::{MetaToolError, MetaToolResult, build_json_result};
use super::paging::PageRequest;
use crate::clock;
use crate::protocol::{Json, Object};
use crate::proxy::{self, RequestContext, receipt};
use crate::query_pool::QueryBudget;
use crate::spool::{ResultContent, ResultOrigin, ResultRecord, ResultState, Selection};
use crate::view::View;

/// The size of a page for a caller with no response budget.
const DEFAULT_PAGE_BYTES: usize = 1 << 20;
const DEFAULT_CONTEXT_LINE_COUNT: usize = 2;
const MAX_CONTEXT_LINE_COUNT: usize = 50;

pub async fn get_result(request: &RequestContext, view: &Arc<View>, arguments: &Arguments) -> MetaToolResult {
    let page = PageRequest {
        cursor: arguments.get_count("cursor")?.unwrap_or(0),
        max_bytes: view.get_response_budget().unwrap_or(DEFAULT_PAGE_BYTES),
    };
    let is_raw = match arguments.get_string("format")?.as_deref() {
        None | Some("text") => false,
        Some("raw") => true,
        Some(_) => return Err(MetaToolError::InvalidArgument { name: "format", expected: "text or raw" }),
    };
    let selection = parse_selection(arguments)?;
    if is_raw && selection.is_some() {
        return Err(MetaToolError::Usage(
            "`format: raw` is for the whole result; leave out `grep` and `path`".into(),
        ));
    }
    let record = find_record(request, view, arguments).await?;
    if let Some(status) = describe_missing_result(&record) {
        return status;
    }
    let spool = &request.get_proxy().spool;
    match selection {
        None if is_raw => spool.run_on_store(move |results| page.read_raw_page(results, &record)).await,
        None => spool.run_on_store(move |results| page.read_text_page(results, &record)).await,
        Some(selection) => {
            let select_page = move |record: &ResultRecord, result: Object, budget: &QueryBudget| {
                page.build_selection_page(
                    &selection,
                    &ResultContent::parse_result(&result, record.with_structured),
                    budget,
                )
            };
            query_result(request, record, select_page).await
        }
    }
}

pub async fn poll_result(
    request: &RequestContext,
    view: &Arc<View>,
    arguments: &Arguments,
) -> MetaToolResult {
    let record = find_record(request, view, arguments).await?;
    if let Some(status) = describe_missing_result(&record) {
        return status;
    }
    let response_budget = view.get_response_budget();
    let build_outcome = move |record: &ResultRecord, result: Object, _: &QueryBudget| match response_budget {
        Some(budget) if record.text_bytes > budget => Ok(receipt::build_receipt(
            record.id,
            &result,
            &ResultContent::parse_result(&result, record.with_structured),
            budget,
        )),
        _ => Ok(result),
    };
    query_result(request, record, build_outcome).await
}

/// With both arguments, `grep` searches what `path` selects.
fn parse_selection(arguments: &Arguments) -> Result<Option<Selection>, MetaToolError> {
    let context_line_count =
        arguments.get_count("context")?.unwrap_or(DEFAULT_CONTEXT_LINE_COUNT).min(MAX_CONTEXT_LINE_COUNT);
    Ok(match (arguments.get_string("grep")?, arguments.get_string("path")?) {
        (Some(pattern), path) => Some(Selection::Grep { pattern, context_line_count, path }),
        (None, path) => path.map(Selection::Path),
    })
}

/// The record of the argument `callId`, if it is the caller's, its tool is in scope, and it has not expired.
async fn find_record(
    request: &RequestContext,
    view: &Arc<View>,
    arguments: &Arguments,
) -> Result<Arc<ResultRecord>, MetaToolError> {
    let id = arguments.get_required_string("callId")?.parse().map_err(|_| MetaToolError::UnknownResult)?;
    let ttl_millis = view.get_config().spool.ttl.0.as_millis() as u64;
    let view =
        if view.has_uncached_servers() { proxy::fetch_complete_view(request).await? } else { view.clone() };
    let is_in_scope = move |origin: &ResultOrigin| view.allows_tool(&origin.server, &origin.tool);
    let record = request
        .get_proxy()
        .spool
        .find_record(id, request.client.identity.key.clone(), Box::new(is_in_scope))
        .await?;
    record
        .filter(|record| {
            record.state == ResultState::Pending || record.millis + ttl_millis > clock::get_unix_millis()
        })
        .ok_or(MetaToolError::UnknownResult)
}

/// The response for a call that has no result to read. `None` if it has one.
fn describe_missing_result(record: &ResultRecord) -> Option<MetaToolResult> {
    match &record.state {
        ResultState::Stored => None,
        ResultState::Pending => {
            Some(Ok(build_json_result(&json!({"status": "pending", "callId": record.id}))))
        }
        ResultState::Failed(reason) => Some(Err(MetaToolError::DetachedCallFailed(reason.clone()))),
        ResultState::Unknown | ResultState::Erased => Some(Err(MetaToolError::UnknownOutcome)),
    }
}

/// Loads the whole result of `record`, and runs `query` on it in the query pool. Only the read occupies the store, so a
/// slow query delays nobody's access to that.
async fn query_result(
    request: &RequestContext,
    record: Arc<ResultRecord>,
    query: impl FnOnce(&ResultRecord, Object, &QueryBudget) -> MetaToolResult + Send + 'static,
) -> MetaToolResult {
    let spool = &request.get_proxy().spool;
    let permit = spool.queries.acquire_permit(&request.client.identity.key).await;
    let raw_result = spool.read_raw_result(&record).await?;
    let result_bytes = raw_result.len();
    let parse_and_query = move |budget: &QueryBudget| {
        let result = Json::parse_bytes(raw_result)
            .ok()
            .and_then(|json| json.as_object())
            .ok_or(MetaToolError::DamagedResult)?;
        query(&record, result, budget)
    };
    permit.run_query(result_bytes, parse_and_query).await?
}
