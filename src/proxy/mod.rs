//! The call pipeline. Every request to a server passes these stages, in this order:
//!
//! | Stage | Does |
//! |---|---|
//! | [`acquire_permit`] | Takes the caller's concurrency permit, rate allowance and byte budget |
//! | [`resolve_target`] | Finds the tool, prompt, resource or task in the caller's view |
//! | [`authorize_call`] | Enforces the access decision |
//! | [`forward_request`] | Leases an instance, sends, and relays progress and server requests until the deadline |
//! | [`redact_response`] | Masks secrets, and what an HTTP caller may not see |
//! | [`build_response`] | Rewrites URIs and task ids, and spools a large result |
//! | [`record_call`] | Reports the call to stats and the audit log, exactly once |
//!
//! A [`CallContext`] owns the permit, the bytes, the deadline and the record from the first stage until it is dropped.

mod acquire_permit;
mod authorize_call;
mod build_response;
mod forward_request;
mod record_call;
mod redact_response;
mod resolve_target;

mod byte_budget;
mod call;
mod call_context;
mod call_record;
mod client_connection;
mod concurrency;
mod error;
mod identity_state;
mod input_rounds;
mod lease_cache;
mod leases;
pub mod receipt;
mod request_context;
mod seal;
mod server_requests;
mod session_handle;
mod state;
mod suspended_call;
mod task_ids;
pub mod tool_result;
mod uri_cache;
pub mod uris;

use std::sync::Arc;

pub use build_response::build_task_status;
pub use byte_budget::{BytePermit, MIN_COUNTED_BYTES};
pub use call::{Call, CallTarget, InvocationMode, ResolvedTarget, TargetKind};
pub use call_context::CallContext;
pub use client_connection::ClientConnection;
pub use concurrency::{ConcurrencyPermit, MAX_CONCURRENT_CALLS};
pub use error::{CallError, ErrorSource, LimitError};
pub use identity_state::IdentityState;
pub use leases::{acquire_lease, fetch_complete_view, fetch_missing_catalogs};
pub use record_call::{MetaToolResponse, record_byte_refusal, record_meta_tool_call, record_tool_list};
pub use request_context::{RequestContext, build_unsupported_version_error, parse_log_level};
pub use resolve_target::find_content_target;
pub use seal::Seal;
pub use session_handle::SessionHandle;
pub use state::ProxyState;
pub use suspended_call::SuspendedCall;

use crate::digest::Digest;
use crate::protocol::{Json, Object};
use crate::upstream::{Lease, LeasePurpose, ListKind, UpstreamSubscription};
use crate::view::{ServerBinding, View};
use acquire_permit::acquire_permit;
use authorize_call::authorize_call;
use build_response::build_response;
use forward_request::forward_request;
use record_call::record_call;
use redact_response::redact_response;
use resolve_target::resolve_target;

/// Runs `call` through all stages. `call_tool` runs the three steps itself, because it checks the tool's arguments
/// before the last and may move that to a task of its own.
pub async fn execute_call(request: &RequestContext, call: &Call<'_>) -> Result<Object, CallError> {
    let mut context = admit_call(request, call).await?;
    let target = prepare_call(request, &mut context, call).await?;
    complete_call(request, &mut context, call, &target).await
}

/// Stage 1.
pub async fn admit_call(request: &RequestContext, call: &Call<'_>) -> Result<CallContext, CallError> {
    let mut context = CallContext::new(request.get_proxy(), request.get_view().await?);
    match acquire_permit(request, &mut context, call).await {
        Ok(()) => Ok(context),
        Err(error) => Err(fail_call(request, &mut context, call, error)),
    }
}

/// Stages 2 and 3.
pub async fn prepare_call(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call<'_>,
) -> Result<ResolvedTarget, CallError> {
    let run_stages = async {
        let target = resolve_target(request, context, call).await?;
        authorize_call(request, context, call, &target)?;
        Ok(target)
    };
    run_stages.await.map_err(|error| fail_call(request, context, call, error))
}

/// Stages 4 to 7.
pub async fn complete_call(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call<'_>,
    target: &ResolvedTarget,
) -> Result<Object, CallError> {
    record_call::start_record(request, context, call, target);
    let run_stages = async {
        let response = forward_request(request, context, call, target).await?;
        let response = redact_response(response);
        build_response(request, context, call, target, response).await
    };
    match run_stages.await {
        Ok(response) => Ok(record_call(context, response)),
        Err(error) => Err(fail_call(request, context, call, error)),
    }
}

/// A subscription to a resource or a task on a server. It counts toward its caller's limit until it is dropped.
pub struct Subscription {
    pub updates: UpstreamSubscription,
    pub launch_id: Option<Digest>,
    _lease: Lease,
    _permit: Option<ConcurrencyPermit>,
}

/// The pipeline for a `call` in `InvocationMode::Subscription`, which has updates in place of a response.
pub async fn open_subscription(request: &RequestContext, call: &Call<'_>) -> Result<Subscription, CallError> {
    let mut context = admit_call(request, call).await?;
    let target = prepare_call(request, &mut context, call).await?;
    match forward_request::forward_subscription(request, &context.view, &target).await {
        Ok((updates, lease)) => Ok(Subscription {
            updates,
            launch_id: context.view.servers[&target.server].get_launch_id(),
            _lease: lease,
            _permit: context.permit.take(),
        }),
        Err(error) => Err(fail_call(request, &mut context, call, error)),
    }
}

/// The pipeline for one server's part of a merged list, under a `context` admitted in `InvocationMode::Listing`.
/// `None` if the server is out of scope, is not running and `purpose` does not start it, or fails.
pub async fn fetch_live_list(
    request: &RequestContext,
    context: &CallContext,
    binding: &ServerBinding,
    kind: ListKind,
    purpose: LeasePurpose,
) -> Option<Vec<Json>> {
    let view: &Arc<View> = &context.view;
    if !view.allows_content(binding) {
        return None;
    }
    acquire_lease(request, view, binding, purpose).await.ok()?.instance.fetch_list(kind).await
}

/// Records `error`, and returns it as the caller may see it. Every error leaves the pipeline through here.
fn fail_call(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call,
    error: CallError,
) -> CallError {
    record_call::record_error(request, context, call, &error);
    redact_response::redact_error(request, error)
}
