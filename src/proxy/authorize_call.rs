//! Stage 3: enforces the access decision on a resolved call.
//!
//! A resource or a task resolves only if it is in scope, so there is nothing left to decide for those.

use std::sync::Arc;

use super::call::{Call, CallTarget, InvocationMode, ResolvedTarget, TargetKind};
use super::call_context::CallContext;
use super::error::CallError;
use super::request_context::RequestContext;
use crate::catalog::{Catalog, Definition, Tool};
use crate::config::ServerName;
use crate::policy::{AccessTarget, PromptAttributes, decide_access};
use crate::upstream::{DeliveryStatus, Lease, UpstreamError};
use crate::view::{ToolEntry, View};

/// Decides on the definition in the caller's view.
pub(super) fn authorize_call(
    request: &RequestContext,
    context: &CallContext,
    call: &Call,
    target: &ResolvedTarget,
) -> Result<(), CallError> {
    let view = &context.view;
    let denial = match &target.kind {
        TargetKind::Tool(entry) if !entry.is_allowed => entry.explain_decision(&view.scope).format_denial(),
        TargetKind::Tool(entry) => return check_param_headers(request, call, &entry.tool),
        TargetKind::Prompt { name } => {
            let catalog =
                view.servers[&target.server].get_catalog().filter(|catalog| catalog.has_prompt_list);
            catalog.and_then(|catalog| find_prompt_denial(request, view, &target.server, catalog, name))
        }
        TargetKind::Resource { .. } | TargetKind::Task { .. } => None,
    };
    denial.map_or(Ok(()), |reason| Err(CallError::Denied(reason)))
}

/// Decides again if the leased instance lists other definitions than the view, which may come from a saved catalog.
/// Returns the tool as the instance defines it, if the catalogs differ.
pub(super) async fn authorize_instance(
    request: &RequestContext,
    view: &View,
    target: &ResolvedTarget,
    lease: &Lease,
) -> Result<Option<Arc<Tool>>, CallError> {
    let server = &target.server;
    let build_error = |error| CallError::Upstream { server: server.clone(), error };
    let has_profile = view.scope.has_profile();
    let denial = match &target.kind {
        TargetKind::Tool(entry) => {
            let catalog = match has_profile {
                true => lease.instance.get_current_catalog().await.map_err(build_error)?,
                false => lease.instance.get_catalog(),
            };
            if view.servers[server]
                .get_catalog()
                .is_some_and(|known_catalog| Arc::ptr_eq(known_catalog, &catalog))
            {
                return Ok(None);
            }
            let current_entry = build_tool_entry(request, view, &catalog, &entry.tool);
            match current_entry.explain_decision(&view.scope).format_denial().filter(|_| has_profile) {
                Some(reason) => reason,
                None => return Ok(Some(current_entry.tool)),
            }
        }
        TargetKind::Prompt { name } if has_profile => {
            let catalog = lease.instance.get_current_catalog().await.map_err(build_error)?;
            match find_prompt_denial(request, view, server, &catalog, name) {
                Some(_) if !catalog.has_prompt_list => {
                    return Err(build_error(UpstreamError::not_sent(
                        "did not list its prompts for review; retry later",
                    )));
                }
                Some(reason) => reason,
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    };
    // A newly listed definition would have outdated the view. So if the view is current, the instance predates an
    // upgrade of the server, and no review could admit its definition.
    if view.is_current() {
        lease.retire_instance();
        return Err(build_error(UpstreamError::new(
            DeliveryStatus::InstanceClosed,
            "has changed since it started; try again",
        )));
    }
    Err(CallError::Denied(denial))
}

/// A prompt or resource of a server that is out of scope is reported to the caller as unknown. This returns the actual
/// reason for the audit log, if the name of the prompt or a saved catalog shows which server it belongs to.
pub(super) fn find_hidden_denial(request: &RequestContext, view: &View, call: &Call) -> Option<String> {
    let config = view.get_config();
    let find_denial = |server| decide_access(&view.scope, server, AccessTarget::Content).format_denial();
    match call.target {
        CallTarget::Prompt(name) => find_denial(config.split_tool_name(name)?.0),
        CallTarget::Resource(uri) => config.servers.keys().find_map(|server| {
            let reason = find_denial(server)?;
            let catalog = request.get_proxy().catalogs.list_catalogs(server).into_iter().next()?;
            catalog
                .resources
                .iter()
                .any(|resource| resource.get_str("uri").as_deref() == Some(uri))
                .then_some(reason)
        }),
        _ => None,
    }
}

/// The entry of `tool` as `catalog` defines it.
fn build_tool_entry(request: &RequestContext, view: &View, catalog: &Catalog, tool: &Tool) -> ToolEntry {
    let current_tool = catalog
        .find_tool(&tool.name)
        .cloned()
        .unwrap_or_else(|| Arc::new(Tool::new_unlisted(&tool.server, &tool.name)));
    let is_held = request.get_proxy().catalogs.is_held(
        view.get_config(),
        &tool.server,
        &Definition::Tool(current_tool.clone()),
    );
    ToolEntry::new(&view.scope, current_tool, is_held)
}

fn find_prompt_denial(
    request: &RequestContext,
    view: &View,
    server: &ServerName,
    catalog: &Catalog,
    name: &str,
) -> Option<String> {
    let is_held = request.get_proxy().catalogs.is_prompt_held(view.get_config(), server, catalog, name);
    decide_access(&view.scope, server, AccessTarget::Prompt(PromptAttributes { name, is_held }))
        .format_denial()
}

/// A proxy in front may have decided on the `Mcp-Param-*` headers, so they must agree with the arguments.
fn check_param_headers(request: &RequestContext, call: &Call, tool: &Tool) -> Result<(), CallError> {
    let Some(headers) = request.headers.as_ref().filter(|_| call.mode == InvocationMode::Direct) else {
        return Ok(());
    };
    match tool
        .param_headers
        .iter()
        .find(|header| !header.matches_argument(&call.get_arguments(), headers.get(&header.name)))
    {
        Some(header) => Err(CallError::HeaderMismatch(header.name.to_string())),
        None => Ok(()),
    }
}
