//! The spool actor. It owns the index of results, so it decides what is evicted and who may read a result.

use std::sync::Arc;
use std::time::Instant;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::index::ResultIndex;
use super::record::{CallId, ResultOrigin, ResultRecord};
use super::result_store::ResultStore;
use crate::config::SpoolLimits;
use crate::protocol::run_blocking;

/// Returns whether the caller's current scope includes the tool that produced a result.
pub type ScopeCheck = Box<dyn FnOnce(&ResultOrigin) -> bool + Send>;

pub enum SpoolMessage {
    /// Adds a record or replaces the one with its id, evicting others if necessary. Replies whether it fits.
    Insert(Arc<ResultRecord>, SpoolLimits, oneshot::Sender<bool>),
    /// Replies with the record, if it belongs to `owner` and passes `is_in_scope`.
    Get {
        id: CallId,
        /// The record as just read from a shared store. It overrides the index, which lags behind other replicas.
        shared_record: Option<Arc<ResultRecord>>,
        owner: Arc<str>,
        is_in_scope: ScopeCheck,
        reply: oneshot::Sender<Option<Arc<ResultRecord>>>,
    },
    List(oneshot::Sender<Vec<Arc<ResultRecord>>>),
    Remove(CallId),
    /// Removes results from the index only. The sender removes them from the store.
    Unindex(Vec<CallId>, oneshot::Sender<()>),
    Expire(SpoolLimits),
    /// The start time of a scan of the store, and the records of all replicas that it found.
    SyncFromStore(Instant, Vec<ResultRecord>),
}

#[derive(Clone)]
pub struct SpoolActor(pub Arc<ResultStore>);

impl Actor for SpoolActor {
    type Msg = SpoolMessage;
    type State = ResultIndex;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<SpoolMessage>, (): ()) -> Result<ResultIndex, ActorProcessingErr> {
        let (result_store, scan_start) = (self.0.clone(), Instant::now());
        let mut index = ResultIndex::default();
        match run_blocking(move || result_store.list_records()).await {
            Ok(records) => index.sync_from_store(scan_start, records),
            // With a shared store, the next `SyncFromStore` fills the index.
            Err(error) => tracing::error!("cannot list the stored results: {error}"),
        }
        Ok(index)
    }

    async fn handle(
        &self,
        _: ActorRef<SpoolMessage>,
        message: SpoolMessage,
        index: &mut ResultIndex,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SpoolMessage::Insert(record, limits, reply) => {
                let evicted_records = index.insert_record(record, limits.max_size.0);
                reply.send(evicted_records.is_some()).ok();
                self.spawn_removal(evicted_records.unwrap_or_default());
            }
            SpoolMessage::Get { id, shared_record, owner, is_in_scope, reply } => {
                let record = shared_record.or_else(|| index.get_record(id).cloned());
                let readable_record =
                    record.filter(|record| record.origin.owner == owner && is_in_scope(&record.origin));
                reply.send(readable_record).ok();
            }
            SpoolMessage::List(reply) => {
                reply.send(index.iter_oldest_first().cloned().collect()).ok();
            }
            SpoolMessage::Remove(id) => self.spawn_removal(index.remove_records([id])),
            SpoolMessage::Unindex(ids, reply) => {
                index.remove_records(ids);
                reply.send(()).ok();
            }
            SpoolMessage::Expire(limits) => self.spawn_removal(index.remove_expired(limits)),
            SpoolMessage::SyncFromStore(scan_start, records) => index.sync_from_store(scan_start, records),
        }
        Ok(())
    }
}

impl SpoolActor {
    /// Removes `records` from the store in the background.
    fn spawn_removal(&self, records: Vec<Arc<ResultRecord>>) {
        if records.is_empty() {
            return;
        }
        let result_store = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let results = records.iter().map(|record| (record.id, record.get_charged_bytes()));
            if let Err(error) = result_store.remove_results(results) {
                tracing::warn!("the removal of stored results is postponed: {error}");
            }
        });
    }
}
