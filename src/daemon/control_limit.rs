//! Keeps the number of connections to the control socket below the file descriptor limit. There are two
//! separate limits, so that attached MCP clients cannot exclude `mcphub stop` or `mcphub status`:
//!
//! - *Attached* connections carry MCP messages, and take at most an eighth of the descriptor limit. At the
//!   limit, an attach request is refused.
//! - All *other* connections, which run a command or have sent no request yet, take at most a sixteenth. At the
//!   limit, a new connection waits, and those that have sent no request are refused to make room.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};

/// The time that a new connection has to send its request before it can be evicted.
const MIN_EVICTION_AGE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub(super) enum ControlLimitError {
    #[error(
        "too many clients are attached to the hub: the limit is {0} (an eighth of its file descriptor limit); \
         close a client, or raise `ulimit -n` and run `mcphub stop`"
    )]
    TooManyClients(usize),
    #[error("too many connections to the hub's control socket, and this one sent no request in time; retry")]
    Evicted,
}

pub(super) struct ControlLimiter {
    max_attached_clients: usize,
    attach_permits: Semaphore,
    command_permits: Arc<Semaphore>,
    /// True while a new connection waits for one of `command_permits`.
    is_saturated: watch::Sender<bool>,
}

impl ControlLimiter {
    pub fn new(descriptor_limit: usize) -> Self {
        let max_attached_clients = descriptor_limit / 8;
        Self {
            max_attached_clients,
            attach_permits: Semaphore::new(max_attached_clients),
            command_permits: Arc::new(Semaphore::new(descriptor_limit / 16)),
            is_saturated: watch::Sender::new(false),
        }
    }

    /// Returns the permit that a new connection holds until it attaches or closes. Only one task may call this.
    pub async fn acquire_command_permit(&self) -> OwnedSemaphorePermit {
        self.is_saturated.send_replace(self.command_permits.available_permits() == 0);
        let permit = self.command_permits.clone().acquire_owned().await;
        self.is_saturated.send_replace(false);
        permit.expect("the semaphore is never closed")
    }

    /// Returns when a connection that has just been accepted must be closed, unless it has sent its request by then.
    pub async fn wait_for_eviction(&self) -> ControlLimitError {
        tokio::time::sleep(MIN_EVICTION_AGE).await;
        let _ = self.is_saturated.subscribe().wait_for(|is_saturated| *is_saturated).await;
        ControlLimitError::Evicted
    }

    pub fn try_acquire_attach_permit(&self) -> Result<SemaphorePermit<'_>, ControlLimitError> {
        self.attach_permits
            .try_acquire()
            .map_err(|_| ControlLimitError::TooManyClients(self.max_attached_clients))
    }
}
