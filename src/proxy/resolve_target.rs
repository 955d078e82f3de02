//! Stage 2: finds the tool, prompt, resource or task of a call in the caller's view.

use super::call::{Call, CallTarget, ResolvedTarget, TargetKind};
use super::call_context::CallContext;
use super::error::CallError;
use super::leases::{acquire_lease, fetch_complete_view};
use super::request_context::RequestContext;
use super::{task_ids, uris};
use crate::text::truncate_bytes;
use crate::upstream::LeasePurpose;
use crate::view::{LookupError, ServerBinding, ToolEntry, View};

/// May replace the view of `context` with a newer one. It starts a server only to fetch a catalog that is in scope.
pub(super) async fn resolve_target(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call<'_>,
) -> Result<ResolvedTarget, CallError> {
    if could_be_on_any_server(&context.view, call.target) && context.view.has_uncached_servers() {
        context.view = Box::pin(fetch_complete_view(request)).await?;
    }
    match call.target {
        CallTarget::Tool(name) => {
            let endpoint_server = request.client.grant.server.as_deref();
            resolve_tool(request, context, |view| view.find_called_tool(endpoint_server, name)).await
        }
        CallTarget::ToolArgument { name, server } => {
            resolve_tool(request, context, |view| view.find_by_any_name(name, server)).await
        }
        target => find_content_target(request, &context.view, target),
    }
}

/// Finds a prompt, resource or task in `view` as it is.
pub fn find_content_target(
    request: &RequestContext,
    view: &View,
    target: CallTarget,
) -> Result<ResolvedTarget, CallError> {
    match target {
        CallTarget::Prompt(public_name) => {
            let find_on_server = |binding| Some((binding, find_prompt_name(view, binding, public_name)?));
            let (binding, name) = view
                .list_content_servers()
                .find_map(find_on_server)
                .ok_or_else(|| CallError::UnknownPrompt(truncate_bytes(public_name, 128).into()))?;
            Ok(ResolvedTarget {
                server: binding.name.clone(),
                kind: TargetKind::Prompt { name: name.into() },
            })
        }
        CallTarget::Resource(public_uri) => {
            let (binding, uri) = uris::find_server(request, view, public_uri)
                .ok_or_else(|| CallError::UnknownResource(public_uri.into()))?;
            Ok(ResolvedTarget {
                server: binding.name.clone(),
                kind: TargetKind::Resource { uri: uri.into() },
            })
        }
        CallTarget::Task(sealed_id) => {
            let (tool, id) =
                task_ids::open_task_id(request, view, sealed_id).ok_or(CallError::UnknownTask)?;
            Ok(ResolvedTarget { server: tool.server.clone(), kind: TargetKind::Task { id, tool } })
        }
        CallTarget::Tool(_) | CallTarget::ToolArgument { .. } | CallTarget::AllServers => {
            unreachable!("the target is not a prompt, a resource or a task")
        }
    }
}

/// Whether `target` does not name its server, so that every catalog is needed to find it.
fn could_be_on_any_server(view: &View, target: CallTarget) -> bool {
    match target {
        CallTarget::Tool(_) => false,
        CallTarget::ToolArgument { name, server } => {
            server.is_none() && view.get_config().split_tool_name(name).is_none()
        }
        _ => true,
    }
}

async fn resolve_tool(
    request: &RequestContext,
    context: &mut CallContext,
    find_tool: impl Fn(&View) -> Result<ToolEntry, LookupError>,
) -> Result<ResolvedTarget, CallError> {
    let mut entry = find_tool(&context.view)?;
    if !entry.tool.is_listed {
        context.tool = Some(entry.tool.clone());
        if Box::pin(fetch_catalog(request, &context.view, &entry)).await? {
            context.view = request.get_view().await?;
            entry = find_tool(&context.view)?;
        }
    }
    let view = &context.view;
    // On its own endpoint, a server answers for names that it does not list. And a name that policy denies is denied
    // whether or not the tool exists, which reveals nothing about servers out of scope.
    let is_resolved = entry.tool.is_listed
        || view.scope.is_single_server()
        || entry.explain_decision(&view.scope).is_denied_by_name();
    if !is_resolved {
        return Err(view.report_unknown_tool(&entry.tool.public_name).into());
    }
    context.tool = Some(entry.tool.clone());
    Ok(ResolvedTarget { server: entry.tool.server.clone(), kind: TargetKind::Tool(entry) })
}

/// Asks the server of a tool that `view` does not list, in case the server's current catalog has it. Returns whether the
/// catalog may have changed.
async fn fetch_catalog(request: &RequestContext, view: &View, entry: &ToolEntry) -> Result<bool, CallError> {
    let Some(binding) = view.servers.get(&entry.tool.server) else { return Ok(false) };
    let is_denied_by_name = entry.explain_decision(&view.scope).is_denied_by_name();
    if is_denied_by_name && binding.cached_catalog.is_some() {
        return Ok(false);
    }
    let purpose = if binding.has_exact_catalog() { LeasePurpose::UseRunning } else { LeasePurpose::Call };
    match acquire_lease(request, view, binding, purpose).await {
        Ok(lease) => {
            // The server may have announced the tool a moment ago.
            lease.instance.wait_for_catalog().await;
            Ok(true)
        }
        Err(_) if purpose == LeasePurpose::UseRunning || is_denied_by_name => Ok(false),
        Err(error) => Err(CallError::Upstream { server: binding.name.clone(), error }),
    }
}

/// The upstream's own name of the prompt `public_name`, if the server of `binding` has it.
fn find_prompt_name<'a>(view: &View, binding: &'a ServerBinding, public_name: &'a str) -> Option<&'a str> {
    if view.scope.is_single_server() {
        return Some(public_name);
    }
    let catalog = binding.get_catalog()?;
    let by_public_name = catalog.prompts.iter().find(|prompt| *prompt.public_name == *public_name);
    let prompt =
        by_public_name.or_else(|| catalog.find_prompt(binding.name.strip_server_prefix(public_name)?))?;
    Some(&prompt.name)
}
