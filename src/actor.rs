//! The supervisor, and actor addresses that stay valid when it restarts an actor.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, SupervisionEvent};
use tokio::sync::oneshot;

/// Keeps an actor whose `pre_start` always fails from occupying a thread.
const START_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The actor failed before it replied.
#[derive(Debug, thiserror::Error)]
#[error(
    "mcphub hit an internal error while handling this request; try again (`mcphub logs` has the details)"
)]
pub struct ActorUnavailable;

/// When the last clone is dropped, the actor handles the messages in its mailbox and stops.
pub struct ActorAddress<M: ractor::Message>(Arc<CurrentActor<M>>);

/// The running incarnation of an actor.
struct CurrentActor<M: ractor::Message>(ArcSwap<ActorRef<M>>);

impl<M: ractor::Message> ActorAddress<M> {
    /// A message to an actor that has just failed is lost with the rest of its mailbox.
    pub fn cast_message(&self, message: M) {
        let _ = self.0.0.load().cast(message);
    }

    /// Sends the message that `build_message` makes around a reply channel, and waits for the reply.
    pub async fn call_actor<T>(
        &self,
        build_message: impl FnOnce(oneshot::Sender<T>) -> M,
    ) -> Result<T, ActorUnavailable> {
        let (sender, receiver) = oneshot::channel();
        self.cast_message(build_message(sender));
        receiver.await.map_err(|_| ActorUnavailable)
    }
}

impl<M: ractor::Message> Clone for ActorAddress<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: ractor::Message> Drop for CurrentActor<M> {
    fn drop(&mut self) {
        let _ = self.0.load().drain();
    }
}

/// Starts actors, and restarts one that panics in `pre_start` or in a handler. Only its state and mailbox are lost.
#[derive(Clone)]
pub struct Supervisor(ActorRef<SupervisorMessage>);

/// Starts a new incarnation of a child. Returns `None` once nobody holds the child's address.
type RestartFunction = Box<dyn Fn(&ActorRef<SupervisorMessage>) -> Option<ActorId> + Send + Sync>;

enum SupervisorMessage {
    RegisterChild(ActorCell, RestartFunction),
    /// ractor sends no supervision event for a failure in `pre_start`.
    StartFailed(ActorId),
}

impl Supervisor {
    pub async fn start_supervisor() -> Self {
        Self(
            Actor::spawn(None, SupervisorActor, ())
                .await
                .expect("the supervisor's `pre_start` cannot fail")
                .0,
        )
    }

    pub fn spawn_actor<A: Actor<Arguments = ()> + Clone>(&self, actor: A) -> ActorAddress<A::Msg> {
        let child = start_child(actor.clone(), &self.0);
        let current_actor = Arc::new(CurrentActor(ArcSwap::from_pointee(child.clone())));
        let weak_actor = Arc::downgrade(&current_actor);
        let restart: RestartFunction =
            Box::new(move |supervisor| restart_child(actor.clone(), &weak_actor, supervisor));
        let _ = self.0.cast(SupervisorMessage::RegisterChild(child.get_cell(), restart));
        ActorAddress(current_actor)
    }
}

fn start_child<A: Actor<Arguments = ()>>(
    actor: A,
    supervisor: &ActorRef<SupervisorMessage>,
) -> ActorRef<A::Msg> {
    // Unnamed, because ractor's names are process-wide.
    let (child, startup) = ActorRuntime::spawn_linked_instant(None, actor, (), supervisor.get_cell())
        .expect("an unnamed actor cannot conflict with another");
    let (child_id, supervisor) = (child.get_id(), supervisor.clone());
    tokio::spawn(async move {
        if !matches!(startup.await, Ok(Ok(_))) {
            tokio::time::sleep(START_RETRY_DELAY).await;
            let _ = supervisor.cast(SupervisorMessage::StartFailed(child_id));
        }
    });
    child
}

fn restart_child<A: Actor<Arguments = ()>>(
    actor: A,
    current_actor: &Weak<CurrentActor<A::Msg>>,
    supervisor: &ActorRef<SupervisorMessage>,
) -> Option<ActorId> {
    let current_actor = current_actor.upgrade()?;
    let child = start_child(actor, supervisor);
    let child_id = child.get_id();
    current_actor.0.store(child.into());
    Some(child_id)
}

struct SupervisorActor;

#[derive(Default)]
struct Children(HashMap<ActorId, RestartFunction>);

impl Children {
    fn restart_if_registered(&mut self, child_id: ActorId, supervisor: &ActorRef<SupervisorMessage>) {
        if let Some(restart) = self.0.remove(&child_id)
            && let Some(new_id) = restart(supervisor)
        {
            self.0.insert(new_id, restart);
        }
    }
}

impl Actor for SupervisorActor {
    type Msg = SupervisorMessage;
    type State = Children;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<SupervisorMessage>,
        (): (),
    ) -> Result<Children, ActorProcessingErr> {
        Ok(Children::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<SupervisorMessage>,
        message: SupervisorMessage,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::RegisterChild(child, restart) => {
                children.0.insert(child.get_id(), restart);
                // Supervision events overtake messages, so the end of this child may have been reported already.
                if child.get_status() >= ractor::ActorStatus::Stopping {
                    children.restart_if_registered(child.get_id(), &myself);
                }
            }
            SupervisorMessage::StartFailed(child_id) => children.restart_if_registered(child_id, &myself),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<SupervisorMessage>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorFailed(child, error) => {
                tracing::error!("an actor failed and is started again: {error}");
                children.restart_if_registered(child.get_id(), &myself);
            }
            SupervisionEvent::ActorTerminated(child, ..) => drop(children.0.remove(&child.get_id())),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    /// Divides 12, and so panics on zero. Its `pre_start` panics while `start_failure_count` is positive.
    #[derive(Clone, Default)]
    struct Divider {
        start_failure_count: Arc<AtomicU32>,
    }

    impl Actor for Divider {
        type Msg = (u32, oneshot::Sender<u32>);
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
            let decremented =
                self.start_failure_count.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
            assert!(decremented.is_err(), "injected failure");
            Ok(())
        }

        async fn handle(
            &self,
            _: ActorRef<Self::Msg>,
            (divisor, reply): Self::Msg,
            (): &mut (),
        ) -> Result<(), ActorProcessingErr> {
            reply.send(12 / divisor).ok();
            Ok(())
        }
    }

    async fn wait_until_running(address: &ActorAddress<<Divider as Actor>::Msg>) {
        let poll_actor = async {
            while address.call_actor(|reply| (4, reply)).await.ok() != Some(3) {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), poll_actor).await.expect("the actor is restarted");
    }

    #[tokio::test]
    async fn handler_panic_fails_only_that_call() {
        let supervisor = Supervisor::start_supervisor().await;
        let [failing, other] = [(); 2].map(|()| supervisor.spawn_actor(Divider::default()));
        for _ in 0..3 {
            assert!(failing.call_actor(|reply| (0, reply)).await.is_err());
            assert_eq!(other.call_actor(|reply| (3, reply)).await.unwrap(), 4);
            wait_until_running(&failing).await;
        }
    }

    #[tokio::test]
    async fn restarts_after_pre_start_panic() {
        let (supervisor, actor) =
            (Supervisor::start_supervisor().await, Divider { start_failure_count: Arc::new(3.into()) });
        wait_until_running(&supervisor.spawn_actor(actor.clone())).await;
        assert_eq!(actor.start_failure_count.load(Relaxed), 0);
    }
}
