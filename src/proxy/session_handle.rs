//! What the pipeline needs from the session actor of a call's identity.

use futures_util::future::BoxFuture;

use super::error::CallError;
use super::suspended_call::SuspendedCall;
use crate::actor::ActorUnavailable;
use crate::config::Rate;
use crate::upstream::{ConnectionKind, Lease, LeaseRequest, Upstream, UpstreamError};
use crate::view::{ViewParams, ViewWithHandle};

/// Each method sends a message. A call that has a current view, a cached lease and no rate limit uses none of them.
pub trait SessionHandle: Send + Sync {
    /// Returns the current view for `params`, and the handle by which the client can keep it.
    fn fetch_view(
        &self,
        params: ViewParams,
        connection_kind: ConnectionKind,
    ) -> BoxFuture<'_, Result<ViewWithHandle, ActorUnavailable>>;

    /// Counts one call toward all of `rates`, or toward none if it exceeds one of them.
    fn charge_rates(&self, rates: Vec<Rate>) -> BoxFuture<'_, Result<(), CallError>>;

    fn acquire_lease<'a>(
        &'a self,
        upstream: &'a Upstream,
        request: LeaseRequest,
    ) -> BoxFuture<'a, Result<Lease, UpstreamError>>;

    fn suspend_call(&self, id: u64, call: SuspendedCall);

    /// Hands each suspended call out once, so that its tool never runs twice.
    fn take_suspended_call(&self, id: u64) -> BoxFuture<'_, Option<SuspendedCall>>;

    /// Drops the views and the suspended calls of a client that has gone.
    fn remove_client(&self, client_id: u64);
}
