//! The instances of one server: which one a caller gets, and when each starts and stops.

mod backoff;
mod key;
mod lease;
mod pending_start;
mod pooled_instance;
mod state;

pub use key::PoolKey;
pub use lease::{Lease, WeakLease};
pub use pending_start::{LISTING_TIMEOUT, StartOutcome};
pub use state::Pool;
