//! Everything that one call holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::byte_budget::BytePermit;
use super::call_record::CallRecord;
use super::concurrency::ConcurrencyPermit;
use super::state::ProxyState;
use crate::catalog::Tool;
use crate::view::View;

/// Dropping it releases the permits, and records an unfinished call as cancelled. A detached call moves it to its own
/// task, and a suspended call to the session actor.
pub struct CallContext {
    pub view: Arc<View>,
    /// Counts toward the caller's `max_concurrent`. `None` for a retry that is about to take over a suspended call.
    pub(super) permit: Option<ConcurrencyPermit>,
    /// The messages of a batch share the permit for its bytes.
    pub(super) bytes: Option<Arc<BytePermit>>,
    /// Delays a graceful shutdown.
    pub(super) shutdown_guard: Option<TaskTrackerToken>,
    /// Set when the request is first forwarded.
    pub(super) deadline: Option<Deadline>,
    /// The tool that the call is attributed to, once that is known.
    pub(super) tool: Option<Arc<Tool>>,
    pub(super) record: CallRecord,
}

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub expires_at: Instant,
    /// What `expires_at` was computed from.
    pub timeout: Duration,
}

impl CallContext {
    pub(super) fn new(proxy: &Arc<ProxyState>, view: Arc<View>) -> Self {
        Self {
            view,
            permit: None,
            bytes: None,
            shutdown_guard: None,
            deadline: None,
            tool: None,
            record: CallRecord::new(proxy),
        }
    }

    /// Call it when no client waits for the call any longer, so that other requests do not wait for its bytes.
    pub fn mark_detached(&self) {
        if let Some(bytes) = &self.bytes {
            bytes.mark_retained();
        }
    }
}
