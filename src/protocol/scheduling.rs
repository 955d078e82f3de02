//! Keeps CPU-bound work off the async worker threads, and groups socket writes.

use std::task::Poll;

/// Inputs of at least this size are processed on the blocking thread pool.
const MIN_BLOCKING_BYTES: usize = 2 << 20;

/// Runs `work`, whose cost is proportional to `input_bytes`: inline if the input is small, and
/// otherwise on the blocking thread pool, so that it does not delay other calls.
pub async fn run_blocking_if_large<T: Send + 'static>(
    input_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if input_bytes < MIN_BLOCKING_BYTES { work() } else { run_blocking(work).await }
}

/// Runs `work` on the blocking thread pool. A panic in `work` resumes in the caller.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop the calling task.
        Err(_) => std::future::pending().await,
    }
}

/// Moves the current task to the back of the run queue.
///
/// Calling it before each socket write groups the writes of a busy hub, so that the peer is woken once
/// and the kernel's code stays in the CPU cache. That saves over 25% of the CPU time of a small call.
/// Unlike `tokio::task::yield_now`, it does not wait for the next poll of the I/O driver.
pub async fn yield_to_ready_tasks() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
