//! The handle through which the rest of the hub saves and reads results. A result's bytes go directly to the store;
//! only its record passes through the actor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::actor::{ScopeCheck, SpoolMessage};
use super::record::{CallId, ResultRecord, ResultState};
use super::result_store::ResultStore;
use crate::actor::{ActorAddress, ActorUnavailable};
use crate::config::SpoolLimits;
use crate::protocol::{Object, run_blocking};
use crate::query_pool::QueryPool;
use crate::store::StoreError;

const SAVE_RETRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("it does not fit in `spool.max_size` together with other agents' results")]
    CapacityExceeded,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    ActorStopped(#[from] ActorUnavailable),
}

#[derive(Clone)]
pub struct Spool {
    pub actor: ActorAddress<SpoolMessage>,
    pub result_store: Arc<ResultStore>,
    pub queries: Arc<QueryPool>,
}

impl Spool {
    /// Returns once `record`, and `result` if there is one, would survive a power failure.
    pub async fn save_result(
        &self,
        record: ResultRecord,
        result: Option<Object>,
        limits: SpoolLimits,
    ) -> Result<(), SpoolError> {
        let spool = self.clone();
        // In a separate task, so that cancelling the caller cannot leave a partial result.
        let task =
            tokio::spawn(async move { spool.reserve_and_write(Arc::new(record), result, limits).await });
        task.await.map_err(|_| ActorUnavailable)?
    }

    /// Like [`Self::save_result`], for the outcome of a detached call, which has no other way to reach its caller.
    /// Retries during a database outage or on a full disk, for up to `limits.ttl`.
    pub async fn save_outcome(
        &self,
        record: ResultRecord,
        result: Option<Object>,
        limits: SpoolLimits,
    ) -> Result<(), SpoolError> {
        let started = Instant::now();
        loop {
            match self.save_result(record.clone(), result.clone(), limits).await {
                Err(SpoolError::Store(error)) if error.is_transient() && started.elapsed() < limits.ttl.0 => {
                    tokio::time::sleep(SAVE_RETRY_INTERVAL).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Returns `None` alike for a result that is unknown, expired, out of scope or not `owner`'s.
    pub async fn find_record(
        &self,
        id: CallId,
        owner: Arc<str>,
        is_in_scope: ScopeCheck,
    ) -> Result<Option<Arc<ResultRecord>>, SpoolError> {
        let mut shared_record = None;
        if self.result_store.is_shared() {
            let Some(record) = self.run_on_store(move |store| store.get_record(id)).await? else {
                return Ok(None);
            };
            shared_record = Some(Arc::new(record));
        }
        let build_message = |reply| SpoolMessage::Get { id, shared_record, owner, is_in_scope, reply };
        Ok(self.actor.call_actor(build_message).await?)
    }

    /// The records of all owners, oldest first.
    pub async fn list_records(&self) -> Result<Vec<Arc<ResultRecord>>, SpoolError> {
        self.sync_from_store().await?;
        Ok(self.actor.call_actor(SpoolMessage::List).await?)
    }

    /// The `result` member of the server's response, byte for byte.
    pub async fn read_raw_result(&self, record: &Arc<ResultRecord>) -> Result<Bytes, StoreError> {
        let (id, length) = (record.id, record.raw_bytes);
        self.run_on_store(move |store| store.read_raw_range(id, 0..length)).await
    }

    /// Runs `operation` on a blocking thread, within the store's concurrency limit.
    pub async fn run_on_store<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&ResultStore) -> T + Send + 'static,
    ) -> T {
        let result_store = self.result_store.clone();
        self.result_store.store.run_blocking(move || operation(&result_store)).await
    }

    /// Reports this replica's detached calls as running, and indexes the results of other replicas, so that the
    /// limits apply to all replicas together.
    pub async fn sync_from_store(&self) -> Result<(), StoreError> {
        if !self.result_store.is_shared() {
            return Ok(());
        }
        let scan_start = Instant::now();
        let records =
            self.run_on_store(|store| store.write_heartbeats().and_then(|()| store.list_records())).await?;
        self.actor.cast_message(SpoolMessage::SyncFromStore(scan_start, records));
        Ok(())
    }

    /// Returns once the text of the results `ids` has been erased from the disk. After an error they are no longer
    /// served, and [`ResultStore::retry_removals`] completes the purge.
    pub async fn purge_results(&self, ids: Vec<CallId>) -> Result<(), SpoolError> {
        self.actor.call_actor(|reply| SpoolMessage::Unindex(ids.clone(), reply)).await?;
        let result_store = self.result_store.clone();
        Ok(run_blocking(move || result_store.purge_results(ids)).await?)
    }

    pub fn expire_results(&self, limits: SpoolLimits) {
        self.actor.cast_message(SpoolMessage::Expire(limits));
    }

    async fn reserve_and_write(
        &self,
        record: Arc<ResultRecord>,
        result: Option<Object>,
        limits: SpoolLimits,
    ) -> Result<(), SpoolError> {
        let is_detached_call = self.result_store.is_pending(record.id);
        // A pending record counts toward the limits, and is never evicted.
        let reservation = ResultRecord { state: ResultState::Pending, ..ResultRecord::clone(&record) };
        self.insert_record(Arc::new(reservation), limits).await?;

        let written_record = record.clone();
        let outcome = match self
            .run_on_store(move |store| store.write_result(&written_record, result.as_ref()))
            .await
        {
            Ok(()) => self.insert_record(record.clone(), limits).await,
            Err(error) => Err(error.into()),
        };
        // The caller of a detached call already has its id, so that record must stay.
        if outcome.is_err() && !is_detached_call {
            self.actor.cast_message(SpoolMessage::Remove(record.id));
        }
        outcome
    }

    async fn insert_record(&self, record: Arc<ResultRecord>, limits: SpoolLimits) -> Result<(), SpoolError> {
        let is_inserted = self.actor.call_actor(|reply| SpoolMessage::Insert(record, limits, reply)).await?;
        if is_inserted { Ok(()) } else { Err(SpoolError::CapacityExceeded) }
    }
}
