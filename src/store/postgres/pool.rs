//! A deadpool pool whose connections are reused only after a successful operation.

use std::ops::{Deref, DerefMut};

use deadpool_postgres::{Manager, ManagerConfig, Object, Pool, PoolConfig, PoolError, Runtime};
use tokio_postgres::Client;

use super::connector::{CONNECT_TIMEOUT, Connector};
use super::runtime::build_timeout_error;
use crate::store::error::{Result, StoreError};

#[derive(Clone)]
pub struct ConnectionPool(Pool);

/// Dropping it without [`Self::return_to_pool`] closes the connection. After an error or a timeout it may still
/// have a running statement, an open transaction or an advisory lock, and closing it ends all of them.
pub struct PooledConnection(Option<Object>);

impl ConnectionPool {
    pub fn new(connector: &Connector, max_connections: usize) -> Self {
        let manager =
            Manager::from_connect(connector.config.clone(), connector.clone(), ManagerConfig::default());
        let pool = Pool::builder(manager)
            .config(PoolConfig::new(max_connections))
            .create_timeout(Some(CONNECT_TIMEOUT))
            .runtime(Runtime::Tokio1)
            .build();
        Self(pool.expect("the runtime that timeouts need is set"))
    }

    /// Waits while all connections are in use.
    pub async fn acquire_connection(&self) -> Result<PooledConnection> {
        match self.0.get().await {
            Ok(object) => Ok(PooledConnection(Some(object))),
            Err(PoolError::Backend(error)) => Err(error.into()),
            Err(PoolError::Timeout(_)) => Err(build_timeout_error(CONNECT_TIMEOUT)),
            Err(error) => Err(StoreError::Database(error.to_string())),
        }
    }

    /// Closes idle connections until at most `max_idle_count` remain.
    pub fn close_idle_connections(&self, max_idle_count: usize) {
        let mut idle_count = 0;
        self.0.retain(|_, _| {
            idle_count += 1;
            idle_count <= max_idle_count
        });
    }
}

impl PooledConnection {
    pub fn return_to_pool(mut self) {
        self.0 = None;
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if let Some(object) = self.0.take() {
            drop(Object::take(object));
        }
    }
}

impl Deref for PooledConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.0.as_ref().expect("the connection is present until it is dropped")
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Client {
        self.0.as_mut().expect("the connection is present until it is dropped")
    }
}
