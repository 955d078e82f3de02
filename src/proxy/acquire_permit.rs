//! Stage 1: admits a call within its caller's limits.

use std::sync::Arc;

use super::call::{Call, InvocationMode};
use super::call_context::CallContext;
use super::concurrency::{ConcurrencyPermit, MAX_LISTINGS, MAX_SUBSCRIPTIONS};
use super::error::{CallError, LimitError};
use super::identity_state::IdentityState;
use super::input_rounds;
use super::request_context::RequestContext;
use crate::policy::Scope;

/// Gives `context` its concurrency permit and its bytes, and charges the rate limits. A refused call uses up nothing.
pub(super) async fn acquire_permit(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call<'_>,
) -> Result<(), CallError> {
    let call_tracker = &request.get_proxy().call_tracker;
    context.shutdown_guard = Some(call_tracker.token());
    if call_tracker.is_closed() {
        return Err(CallError::Stopping);
    }
    // The suspended call holds a permit already, and this request continues it.
    if input_rounds::find_suspension(request, call).is_some() {
        return Ok(());
    }

    let (identity, scope) = (&request.client.identity, &context.view.scope);
    let permit = acquire_concurrency_permit(identity, scope, call.mode)?;
    let bytes = match &request.admitted_bytes {
        Some(bytes) => Some(bytes.clone()),
        None => {
            let byte_count = call.params.as_json().get_size_bytes();
            identity.admit_request_bytes(context.view.get_config(), byte_count).await?.map(Arc::new)
        }
    };
    let rates = identity.list_rates(scope)?;
    if !rates.is_empty() && call.mode != InvocationMode::Listing {
        request.client.session.charge_rates(rates).await?;
    }
    context.permit = Some(permit);
    context.bytes = bytes;
    Ok(())
}

/// Subscriptions are counted apart from calls, because they last indefinitely and would otherwise block every call.
fn acquire_concurrency_permit(
    identity: &IdentityState,
    scope: &Scope,
    mode: InvocationMode,
) -> Result<ConcurrencyPermit, LimitError> {
    let limit = identity.get_concurrency_limit(scope);
    match mode {
        InvocationMode::Subscription => {
            let limit = limit.min(MAX_SUBSCRIPTIONS);
            identity.subscriptions.try_acquire(limit).ok_or(LimitError::Subscriptions(limit))
        }
        InvocationMode::Listing => {
            identity.listings.try_acquire(MAX_LISTINGS).ok_or(LimitError::Concurrency(MAX_LISTINGS))
        }
        _ => identity.calls.try_acquire(limit).ok_or(LimitError::Concurrency(limit)),
    }
}
