//! The thread that stores the stats actor's batches. What it cannot write stays in memory and is retried.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::batch::StatsBatch;
use super::history::BatchId;
use super::stats_store::StatsStore;
use super::usage::{Usage, UsageKey};
use crate::clock::{self, MINUTE};
use crate::store::Result;

/// Short enough that `kill -9` loses at most the last second.
pub(super) const WRITE_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Debug, thiserror::Error)]
#[error("the stats writer has stopped")]
pub(super) struct WriterStopped;

#[derive(Default)]
struct WriteRequest {
    batch: StatsBatch,
    /// Notified after the write has succeeded or failed.
    reply: Option<oneshot::Sender<()>>,
}

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct WriterHandle {
    sender: mpsc::Sender<WriteRequest>,
    /// The requests that have been sent and not yet received.
    queued_request_count: Arc<AtomicUsize>,
}

impl WriterHandle {
    pub fn spawn_writer(stats_store: Arc<StatsStore>) -> Self {
        let (sender, receiver) = mpsc::channel();
        let queued_request_count = Arc::<AtomicUsize>::default();
        let writer = StatsWriter {
            stats_store,
            receiver,
            queued_request_count: queued_request_count.clone(),
            unwritten: StatsBatch::default(),
            unconfirmed_usage: None,
            is_failing: false,
            last_compaction: None,
        };
        std::thread::spawn(move || writer.run_loop());
        Self { sender, queued_request_count }
    }

    pub fn has_backlog(&self) -> bool {
        self.queued_request_count.load(Relaxed) > 0
    }

    pub fn send_batch(
        &self,
        batch: StatsBatch,
        reply: Option<oneshot::Sender<()>>,
    ) -> std::result::Result<(), WriterStopped> {
        self.queued_request_count.fetch_add(1, Relaxed);
        self.sender.send(WriteRequest { batch, reply }).map_err(|_| WriterStopped)
    }
}

struct StatsWriter {
    stats_store: Arc<StatsStore>,
    receiver: Receiver<WriteRequest>,
    queued_request_count: Arc<AtomicUsize>,
    unwritten: StatsBatch,
    /// Usage whose write failed but may have been stored. It is retried unchanged and with the same id, so that it
    /// counts once.
    unconfirmed_usage: Option<(BatchId, HashMap<UsageKey, Usage>)>,
    is_failing: bool,
    /// The Unix minute in which the latest compaction started, and its thread.
    last_compaction: Option<(u64, JoinHandle<()>)>,
}

impl StatsWriter {
    fn run_loop(mut self) {
        while let Some(WriteRequest { batch, reply }) = self.receive_request() {
            self.stats_store.update_running_totals(&batch.usage);
            self.unwritten.merge_batch(batch);
            let has_data = !self.unwritten.is_empty() || self.unconfirmed_usage.is_some();
            let outcome = if has_data { self.write_unwritten() } else { Ok(()) };
            if let Err(error) = &outcome
                && !self.is_failing
            {
                tracing::error!("usage is held in memory, because it cannot be saved: {error}");
            }
            self.is_failing = outcome.is_err();
            if let Some(reply) = reply {
                reply.send(()).ok();
            }
            if has_data && !self.is_failing {
                self.start_compaction_if_due();
            }
        }
    }

    /// Returns an empty request when a retry is due, and `None` when every handle has been dropped.
    fn receive_request(&self) -> Option<WriteRequest> {
        let received = if self.is_failing {
            self.receiver.recv_timeout(WRITE_INTERVAL)
        } else {
            self.receiver.recv().map_err(RecvTimeoutError::from)
        };
        match received {
            Ok(request) => {
                self.queued_request_count.fetch_sub(1, Relaxed);
                Some(request)
            }
            Err(RecvTimeoutError::Timeout) => Some(WriteRequest::default()),
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }

    /// Removes each part of `unwritten` once it has been written.
    fn write_unwritten(&mut self) -> Result<()> {
        while self.unconfirmed_usage.is_some() || !self.unwritten.usage.is_empty() {
            let (batch_id, usage) = self.unconfirmed_usage.get_or_insert_with(|| {
                (BatchId::generate_for(clock::get_unix_seconds()), std::mem::take(&mut self.unwritten.usage))
            });
            self.stats_store.history.append_batch(*batch_id, usage)?;
            self.unconfirmed_usage = None;
        }
        self.stats_store.recent.append_calls(self.unwritten.recent_calls.make_contiguous())?;
        self.unwritten.recent_calls.clear();
        self.stats_store.audit.append_entries(self.unwritten.refusals.list_entries())?;
        self.unwritten.refusals = Default::default();
        self.stats_store.store.sync_writes()
    }

    /// Compacts at most once a minute, on another thread: rolling up a busy day takes longer than `WRITE_INTERVAL`.
    fn start_compaction_if_due(&mut self) {
        let minute = clock::get_unix_seconds() / MINUTE;
        if let Some((last_minute, thread)) = &self.last_compaction
            && (*last_minute == minute || !thread.is_finished())
        {
            return;
        }
        let stats_store = self.stats_store.clone();
        let thread = std::thread::spawn(move || {
            if let Err(error) = stats_store.compact_tables() {
                tracing::error!("cannot roll up usage: {error}");
            }
        });
        self.last_compaction = Some((minute, thread));
    }
}
