//! Leases keep an instance running while calls use it. A caller can lease the same instance again
//! without a message to the upstream actor.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use tokio::sync::OwnedSemaphorePermit;

use crate::digest::Digest;
use crate::upstream::instance::Instance;

/// The usage of one instance, shared between the pool and the callers.
#[derive(Default)]
pub(super) struct LeaseCounter {
    lease_count: AtomicUsize,
    is_closed: AtomicBool,
    /// Whether a lease was created since the last `take_usage_flag`.
    was_used: AtomicBool,
}

impl LeaseCounter {
    pub fn create_lease(self: &Arc<Self>, instance: Arc<Instance>) -> Lease {
        self.lease_count.fetch_add(1, SeqCst);
        self.was_used.store(true, SeqCst);
        Lease { instance, was_reset: false, counter: self.clone(), permit: None }
    }

    /// Makes every later `WeakLease::upgrade` fail, so that `is_busy` covers all remaining leases.
    pub fn close_counter(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub fn is_busy(&self) -> bool {
        self.lease_count.load(SeqCst) > 0
    }

    /// Whether the instance is in use, or was since the last call of this method.
    pub fn take_usage_flag(&self) -> bool {
        self.was_used.swap(false, SeqCst) || self.is_busy()
    }
}

/// The pool does not stop an instance for idleness or a config change while it has a lease.
pub struct Lease {
    pub instance: Arc<Instance>,
    /// The caller's previous instance has stopped, and its state is lost.
    pub was_reset: bool,
    counter: Arc<LeaseCounter>,
    /// Counts toward `MAX_CALLS_PER_SERVER`.
    permit: Option<OwnedSemaphorePermit>,
}

impl Lease {
    /// The id of the instance's launch config, which includes the values of its secrets.
    pub fn get_launch_id(&self) -> Digest {
        self.instance.get_launch().id
    }

    /// The instance finishes its calls, and the next lease request starts a new one.
    pub fn retire_instance(&self) {
        self.counter.close_counter();
    }

    pub fn downgrade(&self) -> WeakLease {
        WeakLease { instance: Arc::downgrade(&self.instance), counter: self.counter.clone() }
    }

    pub(in crate::upstream) fn with_permit(mut self, permit: OwnedSemaphorePermit) -> Self {
        self.permit = Some(permit);
        self
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.counter.lease_count.fetch_sub(1, SeqCst);
    }
}

/// Yields further leases for the same caller, until the pool removes the instance.
pub struct WeakLease {
    instance: Weak<Instance>,
    counter: Arc<LeaseCounter>,
}

impl WeakLease {
    pub(in crate::upstream) fn upgrade(&self) -> Option<Lease> {
        // Counting before checking `is_closed` means that the pool sees this lease, or this sees the close.
        let lease = self.counter.create_lease(self.instance.upgrade()?);
        (!self.counter.is_closed() && !lease.instance.is_closed()).then_some(lease)
    }
}
