//! Stage 6: turns a server's response into the result for the client.

use std::sync::Arc;

use super::call::{Call, CallTarget, InvocationMode, ResolvedTarget, TargetKind};
use super::call_context::CallContext;
use super::error::{CallError, format_error_cause};
use super::redact_response::RedactedResponse;
use super::request_context::RequestContext;
use super::tool_result::{RESET_NOTICE_BYTES, append_reset_notice, build_error_result, is_error_result};
use super::{receipt, task_ids, uris};
use crate::catalog::Tool;
use crate::protocol::{Json, Object, RpcError, RpcResult};
use crate::stats::{CallOutcome, CallSample};
use crate::view::View;

pub(super) struct ClientResponse {
    pub result: Object,
    /// `None` if the call does not count now: it is no tool call, or it continues in a later round.
    pub sample: Option<CallSample>,
}

pub(super) async fn build_response(
    request: &RequestContext,
    context: &CallContext,
    call: &Call<'_>,
    target: &ResolvedTarget,
    response: RedactedResponse,
) -> Result<ClientResponse, CallError> {
    let (view, binding) = (&context.view, &context.view.servers[&target.server]);
    let result = match (response, &target.kind) {
        (RedactedResponse::InputRequired(result), _) => result,
        (RedactedResponse::Final(response), TargetKind::Tool(entry)) => {
            return build_tool_response(request, view, call, &entry.tool, response).await;
        }
        (RedactedResponse::Final(Err(error)), _) => return Err(CallError::ErrorResponse(error)),
        (RedactedResponse::Final(Ok(result)), TargetKind::Prompt { .. }) => {
            uris::rewrite_result(request, view, binding, result, "messages")
        }
        (RedactedResponse::Final(Ok(result)), TargetKind::Resource { .. }) => {
            uris::rewrite_result(request, view, binding, result, "contents")
        }
        (RedactedResponse::Final(Ok(status)), TargetKind::Task { tool, .. }) => {
            let CallTarget::Task(sealed_id) = call.target else {
                unreachable!("only a task id resolves to a task")
            };
            Box::pin(build_task_status(request, view, tool, sealed_id, status)).await
        }
    };
    Ok(ClientResponse { result, sample: None })
}

/// A task's `status` under the client's id for the task. A large result in it is spooled like any other.
pub async fn build_task_status(
    request: &RequestContext,
    view: &View,
    tool: &Tool,
    sealed_id: &str,
    mut status: Object,
) -> Object {
    if let (Some(result), Some(budget)) = (status.get_object("result"), view.get_response_budget()) {
        status = status.with_member(
            "result",
            receipt::spool_if_large(request, view, tool, result, budget).await.as_json(),
        );
    }
    if status.contains_key("taskId") {
        status = status.with_member("taskId", &Json::from_value(sealed_id));
    }
    status
}

async fn build_tool_response(
    request: &RequestContext,
    view: &View,
    call: &Call<'_>,
    tool: &Arc<Tool>,
    response: RpcResult,
) -> Result<ClientResponse, CallError> {
    let (result, cause) = match response {
        Ok(result) if result.get_str("resultType").as_deref() == Some("task") => {
            (task_ids::seal_task_id(request, tool, &result), None)
        }
        Ok(result) => {
            (uris::rewrite_result(request, view, &view.servers[&tool.server], result, "content"), None)
        }
        Err(error) if view.scope.is_single_server() || is_protocol_error(&error) => {
            return Err(CallError::ErrorResponse(error));
        }
        // Some clients repeat a call after a JSON-RPC error, so one from a tool that may have run becomes a result.
        Err(error) => (describe_tool_error(tool, &error), Some(format_error_cause(&error).into())),
    };
    let outcome = if is_error_result(&result) { CallOutcome::Failed } else { CallOutcome::Done };
    let result_bytes = result.as_json().get_size_bytes();
    let was_reset = request.client.state.lock().leases.take_reset_flag(&tool.server);

    let is_detached = call.mode == InvocationMode::Detached;
    let reserved_bytes = if was_reset { RESET_NOTICE_BYTES } else { 0 };
    let mut result = match view.get_response_budget().map(|budget| budget - reserved_bytes) {
        Some(budget) if result_bytes > budget && !is_detached => {
            Box::pin(receipt::spool_if_large(request, view, tool, result, budget)).await
        }
        _ => result,
    };
    let delivered_bytes = if is_detached { 0 } else { result.as_json().get_size_bytes() };
    if was_reset {
        result = append_reset_notice(&result, &tool.server);
    }
    let bytes_kept_out = result_bytes.saturating_sub(delivered_bytes);
    let sample =
        CallSample { outcome, bytes_out: result_bytes, bytes_kept_out, cause, ..CallSample::default() };
    Ok(ClientResponse { result, sample: Some(sample) })
}

/// Whether JSON-RPC or MCP defines the error's code. Clients act on those, so they stay errors.
fn is_protocol_error(error: &RpcError) -> bool {
    matches!(error.get_code().0, -32602..=-32600 | -32700 | -32099..=-32020)
}

fn describe_tool_error(tool: &Tool, error: &RpcError) -> Object {
    let data = error.to_object().get_member("data").map(|data| format!("\n{data}")).unwrap_or_default();
    build_error_result(&format!(
        "server {} failed with error {}: {error}{data}",
        tool.server,
        error.get_code().0
    ))
}
