//! Named locks among replicas, as session-level advisory locks. A lock is lost with its connection.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::pool::{ConnectionPool, PooledConnection};
use super::runtime::run_with_timeout;
use crate::store::engine::StoreAccess;
use crate::store::error::Result;

const UNLOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// Holds an exclusive lock, and the connection that owns it, until it is dropped.
pub struct AdvisoryLockGuard {
    connection: Option<PooledConnection>,
    runtime: Handle,
}

impl AdvisoryLockGuard {
    /// Returns `None` if another connection holds the lock `name`.
    pub async fn try_acquire_lock(pool: &ConnectionPool, name: &str) -> Result<Option<Self>> {
        let connection = pool.acquire_connection().await?;
        if try_advisory_lock(&connection, name, StoreAccess::Exclusive).await? {
            return Ok(Some(Self { connection: Some(connection), runtime: Handle::current() }));
        }
        connection.return_to_pool();
        Ok(None)
    }
}

impl Drop for AdvisoryLockGuard {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        // If this fails, closing the connection releases the lock.
        self.runtime.spawn(run_with_timeout(UNLOCK_TIMEOUT, async move {
            connection.batch_execute("SELECT pg_advisory_unlock_all()").await?;
            connection.return_to_pool();
            Ok(())
        }));
    }
}

/// Returns whether `client` has acquired the lock `name`. Each SQL schema has its own locks.
pub async fn try_advisory_lock(client: &Client, name: &str, access: StoreAccess) -> Result<bool> {
    let function = match access {
        StoreAccess::Shared => "pg_try_advisory_lock_shared",
        StoreAccess::Exclusive => "pg_try_advisory_lock",
    };
    let sql = format!("SELECT {function}(hashtextextended(current_schema() || $1, 0))");
    Ok(client.query_typed_one(&sql, &[(&name, Type::TEXT)]).await?.get(0))
}
