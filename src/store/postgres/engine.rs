//! Implements the engine's operations as SQL statements on pooled connections.

use std::time::Duration;

use tokio::sync::watch;
use tokio_postgres::Row;

use super::advisory_lock::AdvisoryLockGuard;
use super::connector::Connector;
use super::heartbeat::{Heartbeat, HeartbeatMonitor};
use super::pool::{ConnectionPool, PooledConnection};
use super::runtime::RuntimeThread;
use super::statements::{Statement, execute_statements};
use crate::store::engine::{
    Engine, EngineLockGuard, KeyRange, KeyValue, RawRecord, ScanOrder, StoreAccess, TableRange, WriteBatch,
    get_next_key,
};
use crate::store::error::{Result, StoreError};
use crate::store::migrations::postgres_schema;
use crate::tls::TrustedRoots;

/// Includes the wait for a connection.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// The 16 that callers' requests can occupy, and some for background work such as reloading tokens.
const MAX_QUERY_CONNECTIONS: usize = 24;
/// A process holds few locks at a time, except for one for each login that it is renewing. A renewal also takes
/// a second lock, so this is as high as the number of blocking threads and never makes a holder wait.
const MAX_LOCK_CONNECTIONS: usize = 1024;
const RANGES_PER_TRANSACTION: usize = 256;
const IMPORT_BATCH_BYTES: usize = 1 << 20;
/// Long enough to delete the previous contents of a large store, and to commit the new ones.
const IMPORT_STATEMENT_TIMEOUT: Duration = Duration::from_secs(3600);
const IMPORT_PROLOGUE: [&str; 4] = [
    "BEGIN",
    "SET LOCAL statement_timeout = 0",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
    "DELETE FROM mcphub_records",
];

pub struct PostgresEngine {
    query_pool: ConnectionPool,
    /// A lock occupies a connection while its holder runs queries. With one pool for both, holders could
    /// exhaust it and deadlock.
    lock_pool: ConnectionPool,
    heartbeat: watch::Receiver<Heartbeat>,
    runtime: RuntimeThread,
}

impl PostgresEngine {
    pub fn open_engine(url: &str, roots: &TrustedRoots, access: StoreAccess) -> Result<Self> {
        let connector = Connector::new(url, roots)?;
        let query_pool = ConnectionPool::new(&connector, MAX_QUERY_CONNECTIONS);
        let lock_pool = ConnectionPool::new(&connector, MAX_LOCK_CONNECTIONS);
        let runtime = RuntimeThread::start_thread()?;

        let migration_pool = query_pool.clone();
        runtime.block_on(QUERY_TIMEOUT, async move {
            let mut connection = migration_pool.acquire_connection().await?;
            postgres_schema::migrate_schema(&mut connection).await?;
            connection.return_to_pool();
            Ok(())
        })?;
        let monitor = HeartbeatMonitor { connector, access, pools: [query_pool.clone(), lock_pool.clone()] };
        let heartbeat = runtime.block_on(QUERY_TIMEOUT, monitor.start_polling())?;
        Ok(Self { query_pool, lock_pool, heartbeat, runtime })
    }

    pub fn subscribe_to_heartbeat(&self) -> watch::Receiver<Heartbeat> {
        self.heartbeat.clone()
    }

    /// Fails during an outage, so that no operation waits for its own timeout.
    fn check_reachable(&self) -> Result<()> {
        match &*self.heartbeat.borrow() {
            Ok(_) => Ok(()),
            Err(reason) => Err(StoreError::Database(reason.clone())),
        }
    }

    /// Runs `statements` on one connection, and returns the rows of the last one.
    fn run_statements(&self, statements: Vec<Statement>) -> Result<Vec<Row>> {
        self.check_reachable()?;
        let pool = self.query_pool.clone();
        self.runtime.block_on(QUERY_TIMEOUT, async move {
            let connection = pool.acquire_connection().await?;
            let rows = execute_statements(&connection, statements).await?;
            connection.return_to_pool();
            Ok(rows)
        })
    }

    /// Runs `statements` on `connection` and returns it. After an error the connection is closed, which rolls back
    /// its open transaction.
    fn continue_import(
        &self,
        connection: PooledConnection,
        statements: Vec<Statement>,
    ) -> Result<PooledConnection> {
        self.runtime.block_on(IMPORT_STATEMENT_TIMEOUT, async move {
            execute_statements(&connection, statements).await?;
            Ok(connection)
        })
    }
}

impl Engine for PostgresEngine {
    fn get_value(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut entries =
            self.scan_range(table, &(key.to_vec()..get_next_key(key)), ScanOrder::Forward, 1)?;
        Ok(entries.pop().map(|(_, value)| value))
    }

    fn scan_range(
        &self,
        table: &str,
        keys: &KeyRange,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<KeyValue>> {
        let rows = self.run_statements(vec![Statement::select_range(table, keys, order, limit)])?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    fn list_tables(&self) -> Result<Vec<String>> {
        let rows =
            self.run_statements(vec![Statement::from_sql("SELECT DISTINCT tree FROM mcphub_records")])?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    fn apply_batch(&self, batch: WriteBatch) -> Result<()> {
        let mut statements = Vec::from_iter(batch.removed_ranges.iter().map(Statement::delete_range));
        for (table, changes) in batch.changes {
            statements.push(Statement::apply_changes(table, changes));
        }
        if statements.len() > 1 {
            statements.insert(0, Statement::from_sql("BEGIN"));
            statements.push(Statement::from_sql("COMMIT"));
        }
        self.run_statements(statements).map(drop)
    }

    /// PostgreSQL has made each batch durable at its commit.
    fn sync_writes(&self) -> Result<()> {
        Ok(())
    }

    /// PostgreSQL's autovacuum reuses the space.
    fn erase_ranges(&self, ranges: &[TableRange]) -> Result<()> {
        for chunk in ranges.chunks(RANGES_PER_TRANSACTION) {
            self.apply_batch(WriteBatch { removed_ranges: chunk.to_vec(), ..WriteBatch::default() })?;
        }
        Ok(())
    }

    fn replace_contents(&self, records: &mut dyn Iterator<Item = Result<RawRecord>>) -> Result<()> {
        let pool = self.query_pool.clone();
        let connection =
            self.runtime.block_on(QUERY_TIMEOUT, async move { pool.acquire_connection().await })?;
        let mut connection =
            self.continue_import(connection, IMPORT_PROLOGUE.map(Statement::from_sql).into())?;
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for record in records {
            let record = record?;
            batch_bytes += record.key.len() + record.value.len();
            batch.push(record);
            if batch_bytes >= IMPORT_BATCH_BYTES {
                let insertion = Statement::insert_records(std::mem::take(&mut batch));
                connection = self.continue_import(connection, vec![insertion])?;
                batch_bytes = 0;
            }
        }
        let epilogue = vec![Statement::insert_records(batch), Statement::from_sql("COMMIT")];
        self.continue_import(connection, epilogue).map(PooledConnection::return_to_pool)
    }

    fn check_free_space(&self, _byte_count: u64) -> Result<()> {
        self.check_reachable()
    }

    fn find_failure(&self) -> Option<String> {
        self.heartbeat.borrow().is_err().then(|| "the store in PostgreSQL cannot be reached".into())
    }

    /// The server maintains its own files.
    fn run_maintenance(&self) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self, name: &str) -> Result<Option<EngineLockGuard>> {
        self.check_reachable()?;
        let (pool, name) = (self.lock_pool.clone(), name.to_owned());
        let acquisition = async move { AdvisoryLockGuard::try_acquire_lock(&pool, &name).await };
        let guard = self.runtime.block_on(QUERY_TIMEOUT, acquisition)?;
        Ok(guard.map(|guard| Box::new(guard) as EngineLockGuard))
    }
}
