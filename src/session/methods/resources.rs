//! `resources/list`, `resources/templates/list` and `resources/read`.

use futures_util::future::join_all;
use rmcp::model::ErrorCode;

use crate::protocol::{Json, Object, ProtocolGeneration, RpcResult};
use crate::proxy::{self, CallContext, CallTarget, InvocationMode, RequestContext, uris};
use crate::session::method_context::{MethodContext, get_required_string};
use crate::upstream::{LISTING_TIMEOUT, LeasePurpose, ListKind};
use crate::view::{ListType, ServerBinding, View};

/// Merges the resources or the templates of all servers in scope.
pub async fn list_resources(context: &MethodContext<'_>, kind: ListKind) -> RpcResult {
    let request = context.request;
    let call = context.build_call(CallTarget::AllServers).with_mode(InvocationMode::Listing);
    let mut call_context =
        proxy::admit_call(request, &call).await.map_err(|error| error.into_rpc_error(request.generation))?;
    call_context.view = proxy::fetch_missing_catalogs(request, LISTING_TIMEOUT, View::allows_content).await?;
    let view = &call_context.view;

    let bindings: Vec<&ServerBinding> =
        view.list_content_servers().filter(|binding| binding.has_capability("resources")).collect();
    let server_lists =
        join_all(bindings.iter().map(|binding| list_server_entries(request, &call_context, binding, kind)))
            .await;
    let uri_key = if kind == ListKind::TEMPLATES { "uriTemplate" } else { "uri" };
    let mut merged_entries = Vec::new();
    for (binding, entries) in bindings.iter().zip(server_lists) {
        for entry in entries {
            merged_entries.push(
                uris::rewrite_member(request, view, &binding.name, &entry, uri_key)
                    .unwrap_or(entry)
                    .into_json(),
            );
        }
    }
    context.mark_list_sent(view, ListType::Resources);
    Ok(Object::from_members([(kind.key, &Json::from_item_refs(&merged_entries))]))
}

pub async fn read_resource(context: &MethodContext<'_>) -> RpcResult {
    let outcome =
        context.forward_call(CallTarget::Resource(&get_required_string(context.params, "uri")?)).await;
    match outcome {
        // Protocol version 2026-07-28 has no code of its own for this error.
        Err(error)
            if error.get_code() == ErrorCode::RESOURCE_NOT_FOUND
                && context.request.generation == ProtocolGeneration::Modern =>
        {
            Err(error.with_member("code", &Json::from_value(&ErrorCode::INVALID_PARAMS)))
        }
        outcome => outcome,
    }
}

/// Asks the caller's instance if one is running, because resources change without notification. Otherwise it uses the
/// saved catalog, unless that may list another caller's resources: then it starts the instance.
async fn list_server_entries(
    request: &RequestContext,
    context: &CallContext,
    binding: &ServerBinding,
    kind: ListKind,
) -> Vec<Object> {
    let Some(catalog) = binding.get_catalog() else { return Vec::new() };
    let saved_entries = if kind == ListKind::TEMPLATES { &catalog.templates } else { &catalog.resources };
    // Identities with private working directories share one saved catalog, which may come from any of them.
    let has_private_directory = binding.launch.as_ref().is_ok_and(|launch| launch.has_private_directory());
    let is_from_other_directory = has_private_directory || !binding.has_exact_catalog();
    let is_saved_list_usable =
        kind == ListKind::TEMPLATES || saved_entries.is_empty() || !is_from_other_directory;

    let purpose = if is_saved_list_usable { LeasePurpose::UseRunning } else { LeasePurpose::Call };
    match proxy::fetch_live_list(request, context, binding, kind, purpose).await {
        Some(entries) => entries.iter().filter_map(Json::as_object).collect(),
        None if is_saved_list_usable => saved_entries.clone(),
        None => Vec::new(),
    }
}
