//! Counts what one identity has in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

// These limits are for one identity, across all of its clients. Their sum stays well below what one server accepts from
// all callers.
pub const MAX_CONCURRENT_CALLS: usize = 16_000;
pub(super) const MAX_SUBSCRIPTIONS: usize = 4096;
pub(super) const MAX_LISTINGS: usize = 4096;

/// Unlike a semaphore it has no fixed capacity, because the limit depends on the profiles of each request.
#[derive(Default)]
pub(super) struct ConcurrencyCounter(Arc<AtomicUsize>);

/// Counts until it is dropped.
pub struct ConcurrencyPermit(Arc<AtomicUsize>);

impl ConcurrencyCounter {
    /// `None` if `limit` permits are held already.
    pub fn try_acquire(&self, limit: usize) -> Option<ConcurrencyPermit> {
        self.0.try_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).ok()?;
        Some(ConcurrencyPermit(self.0.clone()))
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
