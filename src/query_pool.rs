//! Runs the work whose cost a caller chooses (search, `grep` and `path`) with bounded concurrency, work and time.
//! The pool is separate from the store's, so that queries never delay storage.

use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each running query holds a thread and its input, such as a stored result and its decoded text.
const MAX_RUNNING_QUERIES: usize = 8;
/// Below [`MAX_RUNNING_QUERIES`], so that one identity cannot delay the queries of another.
const MAX_RUNNING_QUERIES_PER_IDENTITY: usize = 2;
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// The work allowed for any query, in units of about one scanned byte.
const BASE_WORK_UNITS: u64 = 256 << 20;
/// The work allowed per byte of the input. JSONPath's `..` scans each byte twice per level, for up to 512 levels.
const WORK_UNITS_PER_BYTE: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The message names the argument and the correction.
    #[error("{0}")]
    Invalid(String),
    #[error("the query exceeds the work limit for an input of this size; use a simpler query")]
    WorkLimit,
    #[error("the query exceeds the time limit of {QUERY_TIMEOUT:?}; use a simpler query")]
    Timeout,
    #[error("the query was cancelled")]
    Cancelled,
}

/// Admits queries in arrival order. Waiting queries hold no thread and no input.
pub struct QueryPool {
    global_slots: Arc<Semaphore>,
    /// An entry expires when its identity has no running or waiting query.
    slots_by_identity: Mutex<HashMap<Arc<str>, Weak<Semaphore>>>,
}

/// The right to run one query.
pub struct QueryPermit {
    _identity_slot: OwnedSemaphorePermit,
    _global_slot: OwnedSemaphorePermit,
}

/// The work that a running query may still do. Every loop of a query charges it, which is also how
/// the query observes cancellation.
pub struct QueryBudget {
    remaining_units: Cell<u64>,
    is_cancelled: Arc<AtomicBool>,
}

impl Default for QueryPool {
    fn default() -> Self {
        Self { global_slots: Semaphore::new(MAX_RUNNING_QUERIES).into(), slots_by_identity: Mutex::default() }
    }
}

impl QueryPool {
    pub async fn acquire_permit(&self, identity: &Arc<str>) -> QueryPermit {
        let identity_slot = self.get_identity_slots(identity).acquire_owned().await;
        let global_slot = self.global_slots.clone().acquire_owned().await;
        QueryPermit {
            _identity_slot: identity_slot.expect("the semaphore is never closed"),
            _global_slot: global_slot.expect("the semaphore is never closed"),
        }
    }

    fn get_identity_slots(&self, identity: &Arc<str>) -> Arc<Semaphore> {
        let mut slots_by_identity = self.slots_by_identity.lock();
        if let Some(slots) = slots_by_identity.get(identity).and_then(Weak::upgrade) {
            return slots;
        }
        slots_by_identity.retain(|_, slots| slots.strong_count() > 0);
        let slots = Arc::new(Semaphore::new(MAX_RUNNING_QUERIES_PER_IDENTITY));
        slots_by_identity.insert(identity.clone(), Arc::downgrade(&slots));
        slots
    }
}

impl QueryPermit {
    /// Runs `query` on a blocking thread, with a budget for an input of `input_bytes`. Dropping the
    /// future cancels the query; the permit is released when its thread has stopped.
    pub async fn run_query<T: Send + 'static>(
        self,
        input_bytes: usize,
        query: impl FnOnce(&QueryBudget) -> T + Send + 'static,
    ) -> Result<T, QueryError> {
        let budget = QueryBudget::new(input_bytes);
        let _cancel_on_drop = DropGuard::new(budget.is_cancelled.clone(), |flag| flag.store(true, Relaxed));
        let output = tokio::task::spawn_blocking(move || {
            let _permit = self;
            query(&budget)
        });
        match tokio::time::timeout(QUERY_TIMEOUT, output).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Ok(Err(_)) => Err(QueryError::Cancelled),
            Err(_) => Err(QueryError::Timeout),
        }
    }
}

impl QueryBudget {
    pub fn new(input_bytes: usize) -> Self {
        let work_units = BASE_WORK_UNITS + WORK_UNITS_PER_BYTE * input_bytes as u64;
        Self { remaining_units: work_units.into(), is_cancelled: Arc::default() }
    }

    /// Fails once the budget is exhausted or the query has been cancelled.
    pub fn charge_work(&self, work_units: usize) -> Result<(), QueryError> {
        if self.is_cancelled.load(Relaxed) {
            return Err(QueryError::Cancelled);
        }
        let remaining_units = self.remaining_units.get().checked_sub(work_units as u64);
        self.remaining_units.set(remaining_units.ok_or(QueryError::WorkLimit)?);
        Ok(())
    }
}
