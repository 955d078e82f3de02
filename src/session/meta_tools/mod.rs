//! The handlers of the tools that mcphub itself offers. Each shows only what is in the caller's scope.

mod arguments;
mod call_tool;
mod detached;
mod discovery;
mod error;
mod paging;
mod results;
mod usage;

use super::method_context::MethodContext;
use crate::protocol::Object;
use crate::proxy::{self, Call, CallContext, CallError, InvocationMode};
use crate::view::MetaTool;
use arguments::Arguments;
use error::{MetaToolResult, build_response};

/// A meta-tool takes a permit like any other call.
pub(super) async fn call_meta_tool(
    context: &MethodContext<'_>,
    tool: MetaTool,
    call: Call<'_>,
) -> Result<Object, CallError> {
    let (request, arguments) = (context.request, &Arguments::from_params(context.params));
    if tool == MetaTool::CallTool {
        return call_tool::call_tool(request, call, arguments).await;
    }
    let mut call_context = proxy::admit_call(request, &call.with_mode(InvocationMode::MetaTool)).await?;
    let respond = async {
        build_response(request, Box::pin(run_handler(context, &mut call_context, tool, arguments)).await)
    };
    Ok(proxy::record_meta_tool_call(request, tool, respond).await)
}

async fn run_handler(
    context: &MethodContext<'_>,
    call_context: &mut CallContext,
    tool: MetaTool,
    arguments: &Arguments,
) -> MetaToolResult {
    let MethodContext { app, request, .. } = *context;
    match tool {
        MetaTool::ListServers => discovery::list_servers(request).await,
        MetaTool::SearchTools => discovery::search_tools(app, request, arguments).await,
        MetaTool::DescribeTool => discovery::describe_tool(context, call_context, arguments).await,
        MetaTool::ResolveTool => discovery::resolve_tool(app, request, arguments).await,
        MetaTool::GetResult => results::get_result(request, &call_context.view, arguments).await,
        MetaTool::PollResult => results::poll_result(request, &call_context.view, arguments).await,
        MetaTool::Stats => usage::report_usage(app, request, &call_context.view).await,
        MetaTool::CallTool => unreachable!("`call_meta_tool` handles it"),
    }
}
