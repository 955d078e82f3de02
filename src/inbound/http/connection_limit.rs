//! Keeps the number of HTTP connections below the file descriptor limit, without letting one party
//! exclude the others. There are two separate limits:
//!
//! - A connection is *unauthenticated* until one of its requests has valid credentials. When these reach
//!   a quarter of the descriptor limit, the oldest is closed for each new one.
//! - *Authenticated* connections are limited to `max_connections`, at most half of the descriptor limit.
//!   At the limit, an identity displaces a connection of the identity that has the most, if that makes
//!   their shares more equal. Otherwise its request is rejected.
//!
//! The last quarter of the descriptors remains for servers, the control socket and the store.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The time that a new connection has for its TLS handshake and first request before it can be evicted.
const MIN_EVICTION_AGE: Duration = Duration::from_secs(1);

/// Increases in order of acceptance.
type ConnectionId = u64;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "too many connections: the limit is {limit} (`max_connections`, at most half of the hub's file \
     descriptor limit); reuse or close a connection, or retry later"
)]
pub struct ConnectionLimitError {
    limit: usize,
}

pub struct ConnectionLimiter {
    descriptor_limit: usize,
    unauthenticated_permits: Arc<Semaphore>,
    table: Mutex<ConnectionTable>,
}

#[derive(Default)]
struct ConnectionTable {
    last_id: ConnectionId,
    unauthenticated: BTreeMap<ConnectionId, UnauthenticatedConnection>,
    /// By the identity of the connection's first authenticated request.
    authenticated: HashMap<String, BTreeMap<ConnectionId, AbortHandle>>,
    authenticated_count: usize,
}

struct UnauthenticatedConnection {
    accepted_at: Instant,
    abort_handle: AbortHandle,
    _permit: OwnedSemaphorePermit,
}

/// One connection's entry in the limiter. Dropping it removes the entry.
pub struct ConnectionSlot {
    limiter: Arc<ConnectionLimiter>,
    id: ConnectionId,
    identity: OnceLock<String>,
}

impl ConnectionLimiter {
    pub fn from_descriptor_limit() -> Arc<Self> {
        Self::new(crate::os::get_descriptor_limit())
    }

    fn new(descriptor_limit: usize) -> Arc<Self> {
        let unauthenticated_permits = Arc::new(Semaphore::new(descriptor_limit / 4));
        Arc::new(Self { descriptor_limit, unauthenticated_permits, table: Mutex::default() })
    }

    /// Registers a new, unauthenticated connection, which `abort_handle` closes if it is evicted. At the
    /// limit, waits for up to [`MIN_EVICTION_AGE`].
    pub async fn acquire_slot(self: &Arc<Self>, abort_handle: AbortHandle) -> ConnectionSlot {
        let permit = self.acquire_unauthenticated_permit().await;
        let connection =
            UnauthenticatedConnection { accepted_at: Instant::now(), abort_handle, _permit: permit };
        let mut table = self.table.lock();
        table.last_id += 1;
        let id = table.last_id;
        table.unauthenticated.insert(id, connection);
        ConnectionSlot { limiter: self.clone(), id, identity: OnceLock::new() }
    }

    async fn acquire_unauthenticated_permit(&self) -> OwnedSemaphorePermit {
        let permits = &self.unauthenticated_permits;
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            return permit;
        }
        loop {
            let retry_delay = self.evict_oldest_unauthenticated();
            if let Ok(Ok(permit)) = tokio::time::timeout(retry_delay, permits.clone().acquire_owned()).await {
                return permit;
            }
        }
    }

    /// Aborts the oldest unauthenticated connection if it has reached [`MIN_EVICTION_AGE`]. Its permit is
    /// released once its task has ended. Returns how long to wait for a permit before trying again.
    fn evict_oldest_unauthenticated(&self) -> Duration {
        let table = self.table.lock();
        if let Some(oldest) = table.unauthenticated.values().next() {
            if let Some(remaining_time) = MIN_EVICTION_AGE.checked_sub(oldest.accepted_at.elapsed()) {
                return remaining_time;
            }
            oldest.abort_handle.abort();
        }
        MIN_EVICTION_AGE
    }
}

impl ConnectionSlot {
    /// Counts the connection toward `max_connections` as one of `identity`, unless it already counts.
    pub fn mark_authenticated(
        &self,
        identity: &str,
        max_connections: Option<NonZeroUsize>,
    ) -> Result<(), ConnectionLimitError> {
        if self.identity.get().is_some() {
            return Ok(());
        }
        let limit =
            max_connections.map_or(usize::MAX, NonZeroUsize::get).min(self.limiter.descriptor_limit / 2);
        let mut table = self.limiter.table.lock();
        if table.authenticated_count >= limit && !table.evict_from_largest_share(identity) {
            return Err(ConnectionLimitError { limit });
        }
        let connection = table.unauthenticated.remove(&self.id).expect("the slot has not been authenticated");
        let identity = self.identity.get_or_init(|| identity.to_owned());
        table.authenticated.entry(identity.clone()).or_default().insert(self.id, connection.abort_handle);
        table.authenticated_count += 1;
        Ok(())
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.limiter.table.lock();
        match self.identity.get() {
            Some(identity) => drop(table.remove_authenticated(identity, self.id)),
            None => drop(table.unauthenticated.remove(&self.id)),
        }
    }
}

impl ConnectionTable {
    /// Aborts the oldest connection of the identity that has the most, if it has at least two more than
    /// `requester`. Returns whether it did.
    fn evict_from_largest_share(&mut self, requester: &str) -> bool {
        let requester_count = self.authenticated.get(requester).map_or(0, BTreeMap::len);
        let largest_share = self.authenticated.iter().max_by_key(|(_, connections)| connections.len());
        if let Some((identity, connections)) = largest_share
            && connections.len() >= requester_count + 2
            && let Some(&oldest_id) = connections.keys().next()
            && let Some(abort_handle) = self.remove_authenticated(&identity.clone(), oldest_id)
        {
            abort_handle.abort();
            return true;
        }
        false
    }

    fn remove_authenticated(&mut self, identity: &str, id: ConnectionId) -> Option<AbortHandle> {
        let connections = self.authenticated.get_mut(identity)?;
        let abort_handle = connections.remove(&id)?;
        if connections.is_empty() {
            self.authenticated.remove(identity);
        }
        self.authenticated_count -= 1;
        Some(abort_handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a connection of `identity` under `max_connections: 100`.
    async fn open_connection(
        limiter: &Arc<ConnectionLimiter>,
        identity: &str,
    ) -> Result<(ConnectionSlot, AbortHandle), ConnectionLimitError> {
        let (abort_handle, _) = AbortHandle::new_pair();
        let slot = limiter.acquire_slot(abort_handle.clone()).await;
        slot.mark_authenticated(identity, NonZeroUsize::new(100))?;
        Ok((slot, abort_handle))
    }

    #[tokio::test]
    async fn identities_converge_on_equal_shares_of_half_the_descriptor_limit() {
        let limiter = ConnectionLimiter::new(8);
        let mut connections = Vec::new();
        for identity in ["a", "a", "a", "a", "b", "b"] {
            connections.push(open_connection(&limiter, identity).await.unwrap());
        }
        let is_evicted = Vec::from_iter(connections.iter().map(|(_, handle)| handle.is_aborted()));
        assert_eq!(is_evicted, [true, true, false, false, false, false]);

        // Dropping the slots of the evicted connections must not free capacity a second time.
        connections.drain(..2);
        for identity in ["a", "b"] {
            assert_eq!(
                open_connection(&limiter, identity).await.err(),
                Some(ConnectionLimitError { limit: 4 })
            );
        }
        connections.pop();
        assert!(open_connection(&limiter, "a").await.is_ok());
    }
}
