//! Stage 7: reports calls and refusals to the stats actor, which also writes the audit log.
//!
//! Usage counts tool calls and refusals. A call that is dropped before this stage is reported by its `CallRecord`.

use std::sync::Arc;
use std::time::Instant;

use super::authorize_call::find_hidden_denial;
use super::build_response::ClientResponse;
use super::call::{Call, InvocationMode, ResolvedTarget};
use super::call_context::CallContext;
use super::call_record::CallRecord;
use super::error::{CallError, ErrorSource, LimitError};
use super::identity_state::IdentityState;
use super::request_context::RequestContext;
use super::tool_result::is_error_result;
use crate::catalog::Tool;
use crate::protocol::Object;
use crate::stats::{
    BUDGETED_LIST_TOOL, CallOutcome, CallSample, GATEWAY_SERVER, LAZY_LIST_TOOL, Stats, UNLISTED_TOOL,
    UsageKey,
};
use crate::store::audit::{AuditEvent, AuditKind};
use crate::text::truncate_bytes;
use crate::view::{MetaTool, ToolList};

const MAX_CAUSE_BYTES: usize = 200;
const MAX_ACTION_BYTES: usize = 128;

/// Starts timing a tool call that is about to be forwarded.
pub(super) fn start_record(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call,
    target: &ResolvedTarget,
) {
    if let Some(tool) = target.get_tool() {
        let is_indirect = call.mode != InvocationMode::Direct;
        context.record.start_call(
            build_tool_key(request, Some(tool)),
            call.get_arguments().get_size_bytes(),
            is_indirect,
        );
    }
}

/// Records a call that has a result, and returns that result.
pub(super) fn record_call(context: &mut CallContext, response: ClientResponse) -> Object {
    match response.sample {
        Some(sample) => context.record.finish_call(sample),
        None => context.record.discard_call(),
    }
    response.result
}

/// Records a refusal or a server's failure. A mistake of the client counts as no call.
pub(super) fn record_error(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call,
    error: &CallError,
) {
    match error.get_source() {
        ErrorSource::Policy => record_refusal(request, context, call, error.to_string()),
        ErrorSource::Client if let Some(reason) = find_hidden_denial(request, &context.view, call) => {
            record_refusal(request, context, call, reason);
        }
        ErrorSource::Upstream => {
            // The server may have failed to start while the tool was being resolved.
            if let Some(tool) = context.tool.as_deref().filter(|_| !context.record.is_started()) {
                context.record.start_call(build_tool_key(request, Some(tool)), 0, false);
            }
            let cause = Some(truncate_bytes(&error.format_cause(), MAX_CAUSE_BYTES).into());
            context.record.finish_call(CallSample {
                outcome: CallOutcome::Failed,
                cause,
                ..CallSample::default()
            });
        }
        ErrorSource::Client | ErrorSource::Gateway => {}
    }
    context.record.discard_call();
}

pub struct MetaToolResponse {
    pub result: Object,
    /// Whether the pipeline has recorded the call already, as a refusal or as a failure of a server.
    pub is_recorded: bool,
}

/// Times `handler`, and records it as a call of the meta-tool `tool`.
pub async fn record_meta_tool_call(
    request: &RequestContext,
    tool: MetaTool,
    handler: impl Future<Output = MetaToolResponse>,
) -> Object {
    let mut record = CallRecord::new(request.get_proxy());
    record.start_call(build_key(request, GATEWAY_SERVER.into(), tool.get_name().into()), 0, false);
    let MetaToolResponse { result, is_recorded } = handler.await;
    if is_recorded {
        record.discard_call();
    }
    let outcome = if is_error_result(&result) { CallOutcome::Failed } else { CallOutcome::Done };
    record.finish_call(CallSample {
        outcome,
        bytes_out: result.as_json().get_size_bytes(),
        ..CallSample::default()
    });
    result
}

/// Records what the meta-tools added to a client's tool list, and what lazy mode and the schema budget omitted.
pub fn record_tool_list(request: &RequestContext, list: &ToolList) {
    let rows = [
        (LAZY_LIST_TOOL, list.meta_tool_bytes, list.unpinned_bytes),
        (BUDGETED_LIST_TOOL, 0, list.over_budget_bytes),
    ];
    for (name, bytes_out, bytes_kept_out) in rows {
        if bytes_out + bytes_kept_out > 0 {
            let sample = CallSample { bytes_out, bytes_kept_out, ..CallSample::default() };
            request.get_proxy().stats.record_call(
                Instant::now(),
                build_key(request, GATEWAY_SERVER.into(), name.into()),
                sample,
            );
        }
    }
}

fn record_refusal(request: &RequestContext, context: &CallContext, call: &Call, reason: String) {
    let is_tool_call = call.method == "tools/call";
    // A limit refuses a call before its tool is resolved.
    let find_called_tool = || {
        let (name, server) = MetaTool::find_called_tool(call.params).filter(|_| is_tool_call)?;
        Some(context.view.find_by_any_name(&name, server.as_deref()).ok()?.tool)
    };
    let tool = context.tool.clone().or_else(find_called_tool);
    let action = match (&context.tool, call.params.get_str("name")) {
        (Some(tool), _) => tool.public_name.to_string(),
        (None, Some(called_name)) if is_tool_call => called_name.into_owned(),
        _ => call.method.into(),
    };

    let key = build_tool_key(request, tool.as_deref());
    report_refusal(&request.get_proxy().stats, &request.client.identity, key, &action, reason);
}

/// Records a message that the byte budget refused outside the stages: a request before it was read, or a reply.
pub fn record_byte_refusal(stats: &Stats, identity: &IdentityState, action: &str, error: &LimitError) {
    let agent = identity.identity.get_label().into();
    let key = UsageKey {
        owner: identity.key.clone(),
        agent,
        server: UNLISTED_TOOL.into(),
        tool: UNLISTED_TOOL.into(),
    };
    report_refusal(stats, identity, key, action, error.to_string());
}

fn report_refusal(stats: &Stats, identity: &IdentityState, key: UsageKey, action: &str, reason: String) {
    let cause = Some(truncate_bytes(&reason, MAX_CAUSE_BYTES).into());
    stats.record_refusal(AuditEvent {
        kind: AuditKind::Denied,
        actor: key.agent.to_string(),
        token: identity.identity.get_token().map(|token| token.terms.name.clone()),
        action: truncate_bytes(action, MAX_ACTION_BYTES).into(),
        reason,
    });
    stats.record_call(
        Instant::now(),
        key,
        CallSample { outcome: CallOutcome::Refused, cause, ..CallSample::default() },
    );
}

/// All names that no catalog lists share one key, so that made-up names cannot grow the store.
fn build_tool_key(request: &RequestContext, tool: Option<&Tool>) -> UsageKey {
    let server = tool.map_or_else(|| UNLISTED_TOOL.into(), |tool| tool.server.clone().into());
    let name =
        tool.filter(|tool| tool.is_listed).map_or_else(|| UNLISTED_TOOL.into(), |tool| tool.name.clone());
    build_key(request, server, name)
}

fn build_key(request: &RequestContext, server: Arc<str>, tool: Arc<str>) -> UsageKey {
    UsageKey { owner: request.client.identity.key.clone(), agent: request.client.get_label(), server, tool }
}
