//! `call_tool`.

use std::time::Duration;

use super::arguments::Arguments;
use super::detached::start_detached_call;
use super::error::{MetaToolError, build_response};
use crate::catalog::Tool;
use crate::protocol::{Json, Object};
use crate::proxy::{
    self, Call, CallContext, CallError, CallTarget, InvocationMode, RequestContext, ResolvedTarget,
};
use crate::text::{join_with_commas, truncate_bytes};
use crate::view::MetaTool;

const ARGUMENT_NAMES: [&str; 5] = ["tool", "server", "arguments", "detach", "timeout_ms"];

/// The call of the tool that `call_tool` names, resolved and authorized.
struct InnerCall {
    target: ResolvedTarget,
    /// The `params` of `call_tool` with the tool's own `arguments`. They keep `_meta` and any input responses.
    params: Object,
    timeout: Option<Duration>,
}

/// The inner call is recorded under its own tool. Only a `call_tool` that does not get that far counts as a meta-tool.
pub async fn call_tool(
    request: &RequestContext,
    outer_call: Call<'_>,
    arguments: &Arguments,
) -> Result<Object, CallError> {
    let is_detached = matches!(arguments.get_bool("detach"), Ok(Some(true)));
    let outer_call =
        outer_call.with_mode(if is_detached { InvocationMode::Detached } else { InvocationMode::CallTool });
    let mut context = proxy::admit_call(request, &outer_call).await?;
    let error = match prepare_inner_call(request, &mut context, outer_call, arguments).await {
        Ok(InnerCall { target, params, timeout }) if is_detached => {
            match Box::pin(start_detached_call(request, context, target, params, timeout)).await {
                Ok(acceptance) => return Ok(acceptance),
                Err(error) => error,
            }
        }
        Ok(InnerCall { target, params, timeout }) => {
            let call = Call { params: &params, timeout, ..outer_call };
            return proxy::complete_call(request, &mut context, &call, &target).await;
        }
        Err(error) => error,
    };
    Ok(proxy::record_meta_tool_call(request, MetaTool::CallTool, async {
        build_response(request, Err(error))
    })
    .await)
}

async fn prepare_inner_call(
    request: &RequestContext,
    context: &mut CallContext,
    outer_call: Call<'_>,
    arguments: &Arguments,
) -> Result<InnerCall, MetaToolError> {
    let timeout = arguments
        .get_count("timeout_ms")?
        .filter(|millis| *millis > 0)
        .map(|millis| Duration::from_millis(millis as u64));
    arguments.get_bool("detach")?;
    let (name, server) = (arguments.get_required_string("tool")?, arguments.get_string("server")?);
    let call =
        Call { target: CallTarget::ToolArgument { name: &name, server: server.as_deref() }, ..outer_call };
    let target = proxy::prepare_call(request, context, &call).await?;

    let tool_arguments = read_tool_arguments(arguments)?;
    target.get_tool().map(|tool| check_required_arguments(tool, &tool_arguments)).transpose()?;
    Ok(InnerCall {
        target,
        params: outer_call.params.with_member("arguments", tool_arguments.as_json()),
        timeout,
    })
}

fn read_tool_arguments(arguments: &Arguments) -> Result<Object, MetaToolError> {
    if !arguments.0.contains_key("arguments")
        && let Some(misplaced_name) = arguments.0.iter_keys().find(|name| !ARGUMENT_NAMES.contains(&&**name))
    {
        let name = truncate_bytes(&misplaced_name, 40);
        return Err(MetaToolError::Usage(format!(
            "put the tool's own arguments, such as `{name}`, inside `arguments`"
        )));
    }
    let value = arguments.get_json("arguments").unwrap_or(Json::EMPTY_OBJECT);
    // Some models can send an object of unknown shape only as JSON in a string.
    let parse_string = || Json::parse_bytes(value.as_str()?.into_owned()).ok()?.as_object();
    value
        .as_object()
        .or_else(parse_string)
        .ok_or(MetaToolError::InvalidArgument { name: "arguments", expected: "an object" })
}

fn check_required_arguments(tool: &Tool, tool_arguments: &Object) -> Result<(), MetaToolError> {
    let missing_names = tool.list_missing_arguments(tool_arguments);
    if missing_names.is_empty() {
        return Ok(());
    }
    let (missing_names, signature) = (join_with_commas(missing_names), tool.format_signature());
    Err(MetaToolError::Usage(format!(
        "`arguments` lacks {missing_names}. The signature is {}{signature}",
        tool.public_name
    )))
}
