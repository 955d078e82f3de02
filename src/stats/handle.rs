//! The handle through which the rest of the hub records calls and refusals.

use std::sync::Arc;
use std::time::Instant;

use super::actor::{CALL_BATCH_SIZE, CompletedCall, SharedBuffers, StatsActor, StatsMessage};
use super::stats_store::StatsStore;
use super::usage::{CallSample, UsageKey};
use super::writer::WriterHandle;
use crate::actor::{ActorAddress, Supervisor};
use crate::store::audit::AuditEvent;

#[derive(Clone)]
pub struct Stats {
    actor: ActorAddress<StatsMessage>,
    buffers: Arc<SharedBuffers>,
}

impl Stats {
    /// Starts the stats actor and the writer thread, which ends with the actor.
    pub fn start_actor(supervisor: &Supervisor, stats_store: Arc<StatsStore>) -> Self {
        let buffers = Arc::<SharedBuffers>::default();
        let actor = StatsActor { buffers: buffers.clone(), writer: WriterHandle::spawn_writer(stats_store) };
        Self { actor: supervisor.spawn_actor(actor), buffers }
    }

    pub fn record_call(&self, end_time: Instant, key: UsageKey, sample: CallSample) {
        let mut calls = self.buffers.calls.lock();
        calls.push(CompletedCall { end_time, key, sample });
        if calls.len() == 1 || calls.len().is_multiple_of(CALL_BATCH_SIZE) {
            self.actor.cast_message(StatsMessage::CallsBuffered);
        }
    }

    pub fn record_refusal(&self, event: AuditEvent) {
        let mut refusals = self.buffers.refusals.lock();
        if refusals.is_empty() {
            self.actor.cast_message(StatsMessage::RefusalsBuffered);
        }
        refusals.add_event(event);
    }

    /// Returns after an attempt to write everything recorded so far.
    pub async fn flush_pending(&self) {
        // If the actor has just failed, its batch is lost and there is nothing to wait for.
        let _ = self.actor.call_actor(StatsMessage::Flush).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use ractor::{Actor, ActorProcessingErr, ActorRef};

    use super::*;
    use crate::stats::refusals::MAX_DISTINCT_REFUSALS;
    use crate::store::audit::AuditKind;

    /// Replaces the stats actor, and counts the messages that reach its mailbox.
    #[derive(Clone, Default)]
    struct MessageCounter(Arc<AtomicUsize>);

    impl Actor for MessageCounter {
        type Msg = StatsMessage;
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<StatsMessage>, (): ()) -> Result<(), ActorProcessingErr> {
            Ok(())
        }

        async fn handle(
            &self,
            _: ActorRef<StatsMessage>,
            _: StatsMessage,
            (): &mut (),
        ) -> Result<(), ActorProcessingErr> {
            self.0.fetch_add(1, Relaxed);
            Ok(())
        }
    }

    #[tokio::test]
    async fn refusals_between_writes_queue_one_message() {
        let (supervisor, counter) = (Supervisor::start_supervisor().await, MessageCounter::default());
        let stats = Stats { actor: supervisor.spawn_actor(counter.clone()), buffers: Arc::default() };
        for index in 0..10 * MAX_DISTINCT_REFUSALS {
            stats.record_refusal(AuditEvent {
                kind: AuditKind::Denied,
                actor: "unknown".into(),
                token: None,
                action: "connect".into(),
                reason: index.to_string(),
            });
        }
        stats.flush_pending().await;
        // The other message is `Flush`.
        assert_eq!(counter.0.load(Relaxed), 2);
        assert_eq!(stats.buffers.refusals.lock().list_entries().count(), MAX_DISTINCT_REFUSALS);
    }
}
