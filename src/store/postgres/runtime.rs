//! The thread that drives the PostgreSQL connections, so that blocking callers need no runtime of their own.

use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::store::error::{Result, StoreError};

pub struct RuntimeThread {
    handle: Handle,
    /// Dropping it ends the thread, which closes every connection.
    _shutdown_sender: oneshot::Sender<()>,
}

impl RuntimeThread {
    pub fn start_thread() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(shutdown_receiver));
        Ok(Self { handle, _shutdown_sender: shutdown_sender })
    }

    /// Runs `future` on the thread, and blocks until it completes or `timeout` has elapsed.
    pub fn block_on<T: Send + 'static>(
        &self,
        timeout: Duration,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        self.handle.spawn(async move { sender.send(run_with_timeout(timeout, future).await).ok() });
        receiver.recv().unwrap_or_else(|_| Err(StoreError::Database("the connection is closing".into())))
    }
}

pub async fn run_with_timeout<T>(timeout: Duration, future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, future).await.unwrap_or_else(|_| Err(build_timeout_error(timeout)))
}

pub fn build_timeout_error(timeout: Duration) -> StoreError {
    StoreError::Database(format!("no response within {} seconds", timeout.as_secs()))
}
