//! Watches the database on a dedicated connection, for other replicas' changes and for outages.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use deadpool_postgres::{ClientWrapper, Connect};
use tokio::sync::watch;

use super::advisory_lock::try_advisory_lock;
use super::connector::{CONNECT_TIMEOUT, Connector};
use super::pool::ConnectionPool;
use super::runtime::run_with_timeout;
use crate::store::engine::StoreAccess;
use crate::store::error::{Result, StoreError};

/// A notification triggers a poll early. Notifications can be lost, so polling never stops.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
const POLL_TIMEOUT: Duration = Duration::from_secs(3);
/// It refers to `mcphub_records` too, so that a lock on that table counts as an outage.
const SELECT_GENERATIONS: &str =
    "SELECT tree, generation, EXISTS (SELECT FROM mcphub_records WHERE false) FROM mcphub_changes";
/// Every process holds this lock on its heartbeat connection: shared, or exclusively for an import.
const ACCESS_LOCK_NAME: &str = "store access";
/// The server releases the lock of a process that has just exited with a short delay.
const ACCESS_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// For each pool.
const MAX_IDLE_CONNECTIONS: usize = 4;

/// The start time of the latest poll, and the change count of each watched table; or why that poll failed.
pub type Heartbeat = std::result::Result<(Instant, BTreeMap<String, i64>), String>;

pub struct HeartbeatMonitor {
    pub connector: Connector,
    pub access: StoreAccess,
    /// The pools whose idle connections it closes.
    pub pools: [ConnectionPool; 2],
}

impl HeartbeatMonitor {
    /// Makes the first connection, and spawns the task that polls until the runtime ends.
    pub async fn start_polling(self) -> Result<watch::Receiver<Heartbeat>> {
        let client = self.connect_listener().await?;
        let (sender, receiver) = watch::channel(Ok((Instant::now(), BTreeMap::new())));
        tokio::spawn(self.poll_with_reconnects(client, sender));
        Ok(receiver)
    }

    async fn poll_with_reconnects(self, first_client: ClientWrapper, sender: watch::Sender<Heartbeat>) {
        let mut connection = Ok(first_client);
        loop {
            let Err(error) = match connection {
                Ok(client) => self.poll_until_failure(client, &sender).await,
                Err(error) => Err(error),
            };
            // After an outage, an idle connection may be broken without having been closed.
            self.close_idle_connections(0);
            let reason = match error {
                StoreError::Database(reason) => reason,
                other_error => other_error.to_string(),
            };
            sender.send_modify(|heartbeat| *heartbeat = Err(reason));
            tokio::time::sleep(POLL_INTERVAL).await;
            connection = self.connect_listener().await;
        }
    }

    async fn poll_until_failure(
        &self,
        client: ClientWrapper,
        sender: &watch::Sender<Heartbeat>,
    ) -> Result<Infallible> {
        loop {
            let poll_time = Instant::now();
            let query = async { Ok(client.query_typed(SELECT_GENERATIONS, &[]).await?) };
            let rows = run_with_timeout(POLL_TIMEOUT, query).await?;
            let generations = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            sender.send_modify(|heartbeat| *heartbeat = Ok((poll_time, generations)));
            self.close_idle_connections(MAX_IDLE_CONNECTIONS);
            let _ = tokio::time::timeout(POLL_INTERVAL, self.connector.notification.notified()).await;
        }
    }

    /// Opens the connection that holds the access lock and receives notifications.
    async fn connect_listener(&self) -> Result<ClientWrapper> {
        let connect = async { Ok(self.connector.connect(&self.connector.config).await?) };
        let (client, task) = run_with_timeout(CONNECT_TIMEOUT, connect).await?;
        let client = ClientWrapper::new(client, task);
        let subscribe = async {
            self.acquire_access_lock(&client).await?;
            Ok(client.batch_execute("LISTEN mcphub").await?)
        };
        run_with_timeout(POLL_TIMEOUT, subscribe).await?;
        Ok(client)
    }

    async fn acquire_access_lock(&self, client: &ClientWrapper) -> Result<()> {
        let started = Instant::now();
        while !try_advisory_lock(client, ACCESS_LOCK_NAME, self.access).await? {
            if started.elapsed() > ACCESS_LOCK_TIMEOUT {
                return Err(match self.access {
                    StoreAccess::Shared => StoreError::Database(
                        "`mcphub store import` is running; retry when it has finished".into(),
                    ),
                    StoreAccess::Exclusive => StoreError::InUse,
                });
            }
            tokio::time::sleep(ACCESS_LOCK_TIMEOUT / 20).await;
        }
        Ok(())
    }

    fn close_idle_connections(&self, max_idle_count: usize) {
        for pool in &self.pools {
            pool.close_idle_connections(max_idle_count);
        }
    }
}
