//! `list_servers`, `search_tools`, `describe_tool` and `resolve_tool`.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::error::{MetaToolError, MetaToolResult, build_json_result};
use crate::catalog::Tool;
use crate::catalog::search::{Resolution, SearchIndex};
use crate::protocol::Json;
use crate::proxy::tool_result::build_text_result;
use crate::proxy::{self, CallContext, CallTarget, InvocationMode, RequestContext};
use crate::query_pool::QueryError;
use crate::session::app_state::AppState;
use crate::session::method_context::MethodContext;
use crate::text::{collapse_whitespace, join_with_commas, truncate_bytes};
use crate::view::{LookupError, ServerBinding, View};

const DEFAULT_HIT_COUNT: usize = 5;
const MAX_HIT_COUNT: usize = 50;
const MAX_DESCRIPTION_BYTES: usize = 300;
const MAX_ALTERNATIVE_DESCRIPTION_BYTES: usize = 120;

pub async fn list_servers(request: &RequestContext) -> MetaToolResult {
    let view = &proxy::fetch_complete_view(request).await?;
    let describe_server = async |binding: &ServerBinding| {
        let status = binding.get_status().await;
        let tool_count =
            view.get_index().list_allowed_tools().filter(|tool| tool.server == binding.name).count();
        let mut server = json!({
            "name": binding.name, "state": status.get_state(), "tools": tool_count,
            "description": view.get_config().servers[&binding.name].description,
        });
        if let Some(error) = status.error {
            let error = if request.client.is_http_caller() { error.redact_details() } else { error };
            server["error"] = truncate_bytes(&error.reason, MAX_DESCRIPTION_BYTES).into();
        }
        server
    };
    Ok(build_json_result(&json!({"servers": join_all(view.servers.values().map(describe_server)).await})))
}

/// With a `server` and no `query`, it lists that server's first tools.
pub async fn search_tools(
    app: &Arc<AppState>,
    request: &RequestContext,
    arguments: &Arguments,
) -> MetaToolResult {
    let (query, server) =
        (arguments.get_string("query")?.unwrap_or_default(), arguments.get_string("server")?);
    let hit_count = arguments
        .get_count("max_hits")?
        .filter(|count| *count > 0)
        .unwrap_or(DEFAULT_HIT_COUNT)
        .min(MAX_HIT_COUNT);
    let view = proxy::fetch_complete_view(request).await?;
    if let Some(server) = server.as_ref().filter(|server| !view.servers.contains_key(server.as_str())) {
        let servers_in_scope = view.servers.keys().cloned().collect();
        return Err(
            LookupError::UnknownServer { name: truncate_bytes(server, 64).into(), servers_in_scope }.into()
        );
    }

    let mut response = json!({"matches": []});
    let tools: Vec<Arc<Tool>> = match (query.trim().is_empty(), server) {
        (true, None) => {
            return Err(MetaToolError::Usage(
                "`query` is required; say in a few words what you want to do".into(),
            ));
        }
        (true, Some(server)) => view
            .get_index()
            .list_allowed_tools()
            .filter(|tool| *tool.server == *server)
            .take(hit_count)
            .cloned()
            .collect(),
        (false, server) => {
            let (app, config) = (app.clone(), view.get_index().config.clone());
            let rank_tools = move |index: &SearchIndex| {
                (
                    index.rank_tools(&query, server.as_deref(), hit_count, Some(&app.embedder)),
                    app.embedder.has_model(&config),
                )
            };
            let (ranking, has_model) = run_search(request, &view, rank_tools).await?;
            if has_model {
                response["ranking"] = if ranking.is_semantic { "semantic" } else { "lexical" }.into();
            }
            ranking.hits.into_iter().map(|hit| hit.tool).collect()
        }
    };
    response["matches"] = tools.iter().map(|tool| summarize_tool(tool)).collect();
    if let Some(notice) = describe_uncached_servers(&view) {
        response["note"] = notice.into();
    } else if tools.is_empty() {
        response["note"] = "Nothing matches. Try other words, or list_servers.".into();
    }
    Ok(build_json_result(&response))
}

pub async fn resolve_tool(
    app: &Arc<AppState>,
    request: &RequestContext,
    arguments: &Arguments,
) -> MetaToolResult {
    let (app, query) = (app.clone(), arguments.get_required_string("query")?);
    let view = proxy::fetch_complete_view(request).await?;
    let (resolution, hits) =
        run_search(request, &view, move |index| index.resolve_query(&query, Some(&app.embedder))).await?;

    let mut response = json!({"status": resolution});
    let mut tools = hits.iter().map(|hit| &hit.tool);
    if resolution != Resolution::NoMatch
        && let Some(best_tool) = tools.next()
    {
        response["best"] = summarize_tool(best_tool);
        response["arguments"] = best_tool.build_argument_template();
    }
    let describe_alternative = |tool: &Arc<Tool>| json!({"name": tool.public_name, "description": shorten_description(tool, MAX_ALTERNATIVE_DESCRIPTION_BYTES)});
    response["alternatives"] = tools.map(describe_alternative).collect();
    if let Some(notice) = describe_uncached_servers(&view) {
        response["note"] = notice.into();
    }
    Ok(build_json_result(&response))
}

/// The tool is resolved and authorized as if it were called.
pub async fn describe_tool(
    context: &MethodContext<'_>,
    call_context: &mut CallContext,
    arguments: &Arguments,
) -> MetaToolResult {
    let (name, server) = (arguments.get_required_string("tool")?, arguments.get_string("server")?);
    let call = context.build_call(CallTarget::ToolArgument { name: &name, server: server.as_deref() });
    let target =
        proxy::prepare_call(context.request, call_context, &call.with_mode(InvocationMode::MetaTool)).await?;
    let tool = target.get_tool().expect("a tool's name resolves to a tool");
    let definition = tool.definition.with_member("name", &Json::from_value(&tool.public_name));
    Ok(build_text_result([definition.as_json().to_string()]))
}

/// The caller chooses the cost of a search, so it runs in the query pool.
async fn run_search<T: Send + 'static>(
    request: &RequestContext,
    view: &Arc<View>,
    search: impl FnOnce(&SearchIndex) -> T + Send + 'static,
) -> Result<T, QueryError> {
    let permit = request.get_proxy().spool.queries.acquire_permit(&request.client.identity.key).await;
    let view = view.clone();
    permit.run_query(0, move |_| search(view.get_index().get_search_index())).await
}

fn summarize_tool(tool: &Tool) -> Value {
    json!({
        "name": tool.public_name, "server": tool.server, "tool": tool.name,
        "description": shorten_description(tool, MAX_DESCRIPTION_BYTES), "signature": tool.format_signature(),
    })
}

fn shorten_description(tool: &Tool, max_bytes: usize) -> String {
    truncate_bytes(&collapse_whitespace(&tool.get_description()), max_bytes).into_owned()
}

/// Names the servers that a search could not cover, if there are any.
fn describe_uncached_servers(view: &View) -> Option<String> {
    let bindings = view.servers.values().filter(|binding| binding.cached_catalog.is_none());
    let names: Vec<_> = bindings.map(|binding| &binding.name).collect();
    (!names.is_empty()).then(|| {
        format!("The tools of {} are not known yet; list_servers says why.", join_with_commas(names))
    })
}
