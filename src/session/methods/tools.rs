//! `tools/list` and `tools/call`.

use crate::protocol::{RpcError, RpcResult};
use crate::proxy::{self, CallTarget};
use crate::session::meta_tools::call_meta_tool;
use crate::session::method_context::{MethodContext, get_required_string};
use crate::upstream::LISTING_TIMEOUT;
use crate::view::{ListType, MetaTool, ServerBinding, View};

pub async fn list_tools(context: &MethodContext<'_>) -> RpcResult {
    let request = context.request;
    let may_be_listed =
        |view: &View, binding: &ServerBinding| view.scope.presentation.may_list_server(&binding.name);
    let view = proxy::fetch_missing_catalogs(request, LISTING_TIMEOUT, may_be_listed).await?;
    context.mark_list_sent(&view, ListType::Tools);
    let tool_list = view.get_tool_list(request.generation);
    if !std::mem::replace(&mut context.client_state.lock().has_listed_tools, true) {
        proxy::record_tool_list(request, tool_list);
    }
    Ok(tool_list.result.clone())
}

pub async fn call_tool(context: &MethodContext<'_>) -> RpcResult {
    let MethodContext { request, params, .. } = *context;
    let name = get_required_string(params, "name")?;
    if params.get_member("arguments").is_some_and(|arguments| !arguments.is_object() && !arguments.is_null())
    {
        return Err(RpcError::invalid_params("`params.arguments` must be an object"));
    }
    let call = context.build_call(CallTarget::Tool(&name));
    // A single-server endpoint has no meta-tools.
    let outcome = match MetaTool::from_name(&name).filter(|_| request.client.grant.server.is_none()) {
        Some(meta_tool) => Box::pin(call_meta_tool(context, meta_tool, call)).await,
        None => proxy::execute_call(request, &call).await,
    };
    outcome.or_else(|error| error.into_tool_response(request.generation))
}
