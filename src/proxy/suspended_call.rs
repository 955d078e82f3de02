//! A call that waits for a client of protocol version 2026-07-28 to come back with an answer.

use std::time::Duration;

use tokio::time::Instant;

use super::call_context::CallContext;
use crate::upstream::{Lease, PendingRequest, ServerRequest};

/// How long the client has to answer, unless the call's deadline comes first.
pub(super) const SUSPENSION_TIMEOUT: Duration = Duration::from_secs(600);

/// The call keeps its permit, its deadline and its record. Dropping it cancels the request upstream.
pub struct SuspendedCall {
    pub client_id: u64,
    pub(super) context: CallContext,
    pub(super) lease: Lease,
    pub(super) pending_request: PendingRequest,
    /// The server's request that the client is to answer.
    pub(super) server_request: ServerRequest,
}

impl SuspendedCall {
    /// How much longer the call may stay suspended.
    pub fn get_remaining_time(&self) -> Duration {
        let until_deadline = self
            .context
            .deadline
            .map(|deadline| deadline.expires_at.saturating_duration_since(Instant::now()));
        until_deadline.map_or(SUSPENSION_TIMEOUT, |remaining| remaining.min(SUSPENSION_TIMEOUT))
    }
}
