//! The handlers of MCP methods, one file for each family.

mod lifecycle;
mod prompts;
mod resources;
mod subscriptions;
mod tools;

use super::method_context::{MethodContext, get_required_string};
use crate::protocol::ProtocolGeneration::{Legacy, Modern};
use crate::protocol::result_metadata::{Cacheability, apply_result_metadata};
use crate::protocol::{Object, RpcError, RpcResult};
use crate::proxy::CallTarget;
use crate::upstream::ListKind;

/// Runs the handler of the request's method, and adapts its result to the client's protocol generation.
pub(super) async fn dispatch_request(context: &MethodContext<'_>) -> RpcResult {
    let (result, cacheability) = match context.method {
        "tools/call" => (tools::call_tool(context).await?, Cacheability::Uncacheable),
        method => {
            let is_cacheable = method.ends_with("/list") || method == "resources/read";
            // Boxed, so that the future of a tool call is not as large as those of the other handlers.
            let result = Box::pin(dispatch_other_request(context)).await?;
            (result, if is_cacheable { Cacheability::Cacheable } else { Cacheability::Uncacheable })
        }
    };
    Ok(apply_result_metadata(result, context.request.generation, cacheability))
}

async fn dispatch_other_request(context: &MethodContext<'_>) -> RpcResult {
    match (context.method, context.request.generation) {
        ("tools/list", _) => tools::list_tools(context).await,
        ("prompts/list", _) => prompts::list_prompts(context).await,
        ("prompts/get", _) => prompts::get_prompt(context).await,
        ("completion/complete", _) => prompts::complete_argument(context).await,
        ("resources/list", _) => resources::list_resources(context, ListKind::RESOURCES).await,
        ("resources/templates/list", _) => resources::list_resources(context, ListKind::TEMPLATES).await,
        ("resources/read", _) => resources::read_resource(context).await,

        ("initialize", Legacy) => lifecycle::initialize_session(context).await,
        ("ping", Legacy) => Ok(Object::default()),
        ("logging/setLevel", Legacy) => lifecycle::set_log_level(context),
        ("resources/subscribe", Legacy) => subscriptions::subscribe_to_resource(context).await,
        ("resources/unsubscribe", Legacy) => subscriptions::unsubscribe_from_resource(context),

        ("server/discover", Modern) => lifecycle::discover_server(context).await,
        ("subscriptions/listen", Modern) => subscriptions::listen_for_changes(context).await,
        ("tasks/get" | "tasks/update" | "tasks/cancel", Modern) => {
            context.forward_call(CallTarget::Task(&get_required_string(context.params, "taskId")?)).await
        }
        (method, _) => Err(RpcError::method_not_found(method)),
    }
}
