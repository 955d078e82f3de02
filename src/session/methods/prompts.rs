//! `prompts/list`, `prompts/get` and `completion/complete`. A prompt's public name is `server__prompt`.

use rmcp::model::ErrorCode;
use serde_json::json;

use crate::catalog::Prompt;
use crate::protocol::{Json, Object, RpcError, RpcResult};
use crate::proxy::{self, CallTarget};
use crate::session::method_context::{MethodContext, get_required_string};
use crate::upstream::LISTING_TIMEOUT;
use crate::view::{ListType, View};

pub async fn list_prompts(context: &MethodContext<'_>) -> RpcResult {
    let view = proxy::fetch_missing_catalogs(context.request, LISTING_TIMEOUT, View::allows_content).await?;
    let build_definition = |prompt: &Prompt| match view.scope.is_single_server() {
        true => prompt.definition.as_json().clone(),
        false => prompt.definition.with_member("name", &Json::from_value(&prompt.public_name)).into_json(),
    };
    let definitions = Json::from_items(view.get_index().list_allowed_prompts().map(build_definition));
    context.mark_list_sent(&view, ListType::Prompts);
    Ok(Object::from_members([("prompts", &definitions)]))
}

pub async fn get_prompt(context: &MethodContext<'_>) -> RpcResult {
    context.forward_call(CallTarget::Prompt(&get_required_string(context.params, "name")?)).await
}

/// Completes an argument of a prompt, or a variable of a resource template.
pub async fn complete_argument(context: &MethodContext<'_>) -> RpcResult {
    let reference = context
        .params
        .get_object("ref")
        .ok_or_else(|| RpcError::invalid_params("`params.ref` must be an object"))?;
    let outcome = if reference.get_str("type").as_deref() == Some("ref/prompt") {
        context.forward_call(CallTarget::Prompt(&get_required_string(&reference, "name")?)).await
    } else {
        context.forward_call(CallTarget::Resource(&get_required_string(&reference, "uri")?)).await
    };
    match outcome {
        // mcphub declares the capability for all servers, including those that lack it.
        Err(error) if error.get_code() == ErrorCode::METHOD_NOT_FOUND => {
            Ok(Object::from_value(&json!({"completion": {"values": []}})))
        }
        outcome => outcome,
    }
}
