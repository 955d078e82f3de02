//! Opens the store, and offers the operations that are not specific to one table.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};

use super::codec::Record;
use super::engine::{Engine, EngineHandle, StoreAccess, TableRange, WriteBatch, WritePriority};
use super::error::{Result, StoreError};
use super::location::StoreLocation;
use super::locks::{LockGuard, NamedLocks};
use super::postgres::{Heartbeat, PostgresEngine};
use super::schema::TableSchema;
use super::sled::SledEngine;
use super::table::Table;
use super::tables;
use crate::config::Paths;
use crate::protocol::run_blocking;
use crate::{digest, os};

/// The number of blocking threads that callers' requests may occupy while they wait for the store.
const MAX_STORE_CONCURRENCY: usize = 16;
/// Longer than any replica holds a lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// An open store. Clones share it. Every method that is not `async` may block on I/O.
#[derive(Clone)]
pub struct Store(Arc<StoreInner>);

struct StoreInner {
    engine: EngineHandle,
    /// `None` for sled.
    heartbeat: Option<watch::Receiver<Heartbeat>>,
    state_directory: PathBuf,
    locks: Arc<NamedLocks>,
    permits: Arc<Semaphore>,
}

impl Store {
    /// Returns `None` while another process uses the state directory. Each replica has its own directory.
    pub fn try_open(paths: &Paths, location: &StoreLocation) -> Result<Option<Self>> {
        Self::try_open_with_access(paths, location, StoreAccess::Shared)
    }

    pub fn try_open_with_access(
        paths: &Paths,
        location: &StoreLocation,
        access: StoreAccess,
    ) -> Result<Option<Self>> {
        let lock_file = os::open_private_for_append(&paths.get_run_directory().join("store.lock"))?;
        match lock_file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let (engine, heartbeat): (Box<dyn Engine>, _) = match location {
            StoreLocation::Sled => (Box::new(SledEngine::open_engine(&paths.get_store_directory())?), None),
            StoreLocation::Postgres { url, roots } => {
                let engine = PostgresEngine::open_engine(url, roots, access)?;
                let heartbeat = engine.subscribe_to_heartbeat();
                (Box::new(engine), Some(heartbeat))
            }
        };
        Ok(Some(Self(Arc::new(StoreInner {
            engine: EngineHandle::new(engine, lock_file),
            heartbeat,
            state_directory: paths.state.clone(),
            locks: Arc::default(),
            permits: Semaphore::new(MAX_STORE_CONCURRENCY).into(),
        }))))
    }

    /// `schema` is one of the constants in [`tables`].
    pub fn open_table<T: Record>(&self, schema: TableSchema) -> Table<T> {
        Table::new(self.0.engine.clone(), schema)
    }

    pub(super) fn get_engine(&self) -> &dyn Engine {
        &*self.0.engine
    }

    pub fn get_state_directory(&self) -> &Path {
        &self.0.state_directory
    }

    /// Whether other processes may change the store too.
    pub fn is_shared(&self) -> bool {
        self.0.heartbeat.is_some()
    }

    /// Returns `None` unless the store is shared.
    pub fn subscribe_to_heartbeat(&self) -> Option<watch::Receiver<Heartbeat>> {
        self.0.heartbeat.clone()
    }

    /// Returns once everything written so far, except stored results, would survive a power failure.
    pub fn sync_writes(&self) -> Result<()> {
        self.0.engine.sync_writes()
    }

    /// Returns once `batch` would survive `kill -9`.
    pub fn apply_batch(&self, batch: WriteBatch) -> Result<()> {
        self.0.engine.apply_batch(batch)
    }

    /// Returns once `batch` would survive a power failure.
    pub fn commit_batch(&self, batch: WriteBatch) -> Result<()> {
        self.apply_batch(WriteBatch { is_durable: true, ..batch })
    }

    /// Removes `ranges` of the tables of stored results in order. In sled it also erases their bytes from the
    /// disk, and those of all results that were removed earlier.
    pub fn erase_ranges(&self, ranges: &[TableRange]) -> Result<()> {
        self.0.engine.erase_ranges(ranges)
    }

    /// Fails immediately if the disk has no space for `byte_count` bytes, or if the database is unreachable.
    pub fn check_free_space(&self, byte_count: u64) -> Result<()> {
        self.0.engine.check_free_space(byte_count)
    }

    /// The reason why writes currently fail, if they do. Never waits for other operations.
    pub fn find_failure(&self) -> Option<String> {
        self.0.engine.find_failure()
    }

    /// Recovers from an earlier failure and reclaims disk space. Writes nothing if neither is needed.
    pub fn run_maintenance(&self) -> Result<()> {
        self.0.engine.run_maintenance()
    }

    /// Blocks until no thread of any replica holds the lock `name`.
    pub fn acquire_lock(&self, name: &str) -> Result<LockGuard> {
        let guard = self.0.locks.acquire_lock(name);
        let started = Instant::now();
        while started.elapsed() < LOCK_TIMEOUT {
            if let Some(engine_guard) = self.0.engine.try_lock(name)? {
                return Ok(guard.with_engine_guard(engine_guard));
            }
            std::thread::sleep(MIN_LOCK_RETRY_INTERVAL.max(started.elapsed() / 20));
        }
        Err(StoreError::Database(format!("another replica has held a lock for {LOCK_TIMEOUT:?}")))
    }

    /// Returns `None` if a thread of any replica holds the lock `name`.
    pub fn try_acquire_lock(&self, name: &str) -> Result<Option<LockGuard>> {
        let Some(guard) = self.0.locks.try_acquire_lock(name) else { return Ok(None) };
        Ok(self.0.engine.try_lock(name)?.map(|engine_guard| guard.with_engine_guard(engine_guard)))
    }

    /// Runs `operation` on a blocking thread, after waiting for one of `MAX_STORE_CONCURRENCY` permits. Callers'
    /// requests use this, so that a slow store cannot occupy every blocking thread.
    pub async fn run_blocking<T: Send + 'static>(&self, operation: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.0.permits.clone().acquire_owned().await;
        run_blocking(move || {
            let _permit = permit;
            operation()
        })
        .await
    }

    /// Returns the random key stored under `name`, which the first call generates.
    pub fn get_or_create_secret(&self, name: &str) -> Result<[u8; 32]> {
        let secrets = self.open_table(tables::SECRETS);
        let _lock = self.acquire_lock("secrets")?;
        if let Some(secret) = secrets.get_record(name)? {
            return Ok(secret);
        }
        let secret = digest::generate_random_bytes();
        let mut batch = WriteBatch::with_priority(WritePriority::Urgent);
        secrets.stage_put(&mut batch, name, &secret);
        self.commit_batch(batch)?;
        Ok(secret)
    }
}
