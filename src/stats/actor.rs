//! The stats actor. It aggregates buffered calls and refusals, and passes a batch to the writer at each interval.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::batch::StatsBatch;
use super::refusals::RefusalBuffer;
use super::usage::{CallSample, UsageKey};
use super::writer::{WRITE_INTERVAL, WriterHandle};
use crate::clock;

/// Buffered calls are aggregated when there are this many, and at each write.
pub(super) const CALL_BATCH_SIZE: usize = 256;

pub(super) struct CompletedCall {
    pub end_time: Instant,
    pub key: UsageKey,
    pub sample: CallSample,
}

/// Filled by callers and drained by the actor. A message for each call would cost more than counting it, and
/// unauthenticated callers could fill the unbounded mailbox with refusals.
#[derive(Default)]
pub(super) struct SharedBuffers {
    pub calls: Mutex<Vec<CompletedCall>>,
    pub refusals: Mutex<RefusalBuffer>,
}

pub(super) enum StatsMessage {
    /// The call buffer is no longer empty, or has grown by `CALL_BATCH_SIZE`.
    CallsBuffered,
    /// The refusal buffer is no longer empty.
    RefusalsBuffered,
    WriteIntervalElapsed,
    /// Replies after an attempt to write everything recorded so far.
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(super) struct StatsActor {
    pub buffers: Arc<SharedBuffers>,
    pub writer: WriterHandle,
}

#[derive(Default)]
pub(super) struct StatsActorState {
    batch: StatsBatch,
    /// Whether a `WriteIntervalElapsed` will arrive. An idle actor has no timer.
    is_write_scheduled: bool,
}

impl Actor for StatsActor {
    type Msg = StatsMessage;
    type State = StatsActorState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<StatsMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(StatsActorState::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<StatsMessage>,
        message: StatsMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            StatsMessage::CallsBuffered => self.drain_calls(&mut state.batch, CALL_BATCH_SIZE),
            StatsMessage::RefusalsBuffered => {}
            // While the store is slow, usage accumulates here and not in the writer's unbounded channel.
            StatsMessage::WriteIntervalElapsed if self.writer.has_backlog() => {
                state.is_write_scheduled = false
            }
            StatsMessage::WriteIntervalElapsed => {
                state.is_write_scheduled = false;
                return self.send_batch(&mut state.batch, None);
            }
            StatsMessage::Flush(reply) => return self.send_batch(&mut state.batch, Some(reply)),
        }
        if !state.is_write_scheduled {
            state.is_write_scheduled = true;
            myself.send_after(WRITE_INTERVAL, || StatsMessage::WriteIntervalElapsed);
        }
        Ok(())
    }
}

impl StatsActor {
    /// Passes `batch` and the contents of both buffers to the writer.
    fn send_batch(
        &self,
        batch: &mut StatsBatch,
        reply: Option<oneshot::Sender<()>>,
    ) -> Result<(), ActorProcessingErr> {
        self.drain_calls(batch, 1);
        let refusals = std::mem::take(&mut *self.buffers.refusals.lock());
        batch.refusals.merge_buffer(refusals);
        Ok(self.writer.send_batch(std::mem::take(batch), reply)?)
    }

    /// Moves the buffered calls into `batch`, if there are at least `min_call_count`.
    fn drain_calls(&self, batch: &mut StatsBatch, min_call_count: usize) {
        let calls = {
            let mut buffer = self.buffers.calls.lock();
            if buffer.len() < min_call_count {
                return;
            }
            let empty_buffer = Vec::with_capacity(buffer.len());
            std::mem::replace(&mut *buffer, empty_buffer)
        };
        let (now, now_millis) = (Instant::now(), clock::get_unix_millis());
        for CompletedCall { end_time, key, sample } in calls {
            let age_millis = now.saturating_duration_since(end_time).as_millis() as u64;
            batch.add_call(now_millis - age_millis, key, sample);
        }
    }
}
