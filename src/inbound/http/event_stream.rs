//! A response body of server-sent events, one for each message of a send queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::in_flight::InFlightRequest;
use crate::protocol::{SendQueue, replace_line_breaks};
use crate::proxy::MIN_COUNTED_BYTES;

/// Proxies and clients time out after about a minute without data.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// An empty comment, which clients ignore.
const KEEP_ALIVE_EVENT: &[u8] = b":\n\n";
const EVENT_PREFIX: &[u8] = b"event: message\ndata: ";
const EVENT_SUFFIX: &[u8] = b"\n\n";

/// Ends when its queue is closed and empty. Dropping it closes the queue.
pub struct EventStream {
    send_queue: Arc<SendQueue>,
    /// The rest of an event that is sent in several chunks.
    pending_chunks: VecDeque<Bytes>,
    keep_alive: Interval,
    _request_task: Option<AbortOnDropHandle<()>>,
}

impl EventStream {
    /// When `request` completes, its reply is queued and `send_queue` is closed.
    pub fn new(send_queue: Arc<SendQueue>, request: Option<InFlightRequest>) -> Self {
        let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE_INTERVAL, KEEP_ALIVE_INTERVAL);
        keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The stream is not polled while the client does not read, and that must suspend neither the request's
        // timeout nor a revocation.
        let request_task = request
            .map(|request| AbortOnDropHandle::new(tokio::spawn(run_request(request, send_queue.clone()))));
        Self { send_queue, pending_chunks: VecDeque::new(), keep_alive, _request_task: request_task }
    }

    pub fn poll_next_event(&mut self, context: &mut Context) -> Poll<Option<Bytes>> {
        if let Some(chunk) = self.pending_chunks.pop_front() {
            return Poll::Ready(Some(chunk));
        }
        match self.send_queue.poll_next(context) {
            Poll::Ready(message) => Poll::Ready(message.map(|message| self.start_event(message))),
            Poll::Pending => {
                self.keep_alive.poll_tick(context).map(|_| Some(Bytes::from_static(KEEP_ALIVE_EVENT)))
            }
        }
    }

    /// Returns the first chunk of the event for `message`. A large message is not copied, so that it keeps counting
    /// toward the byte budget until it is written.
    fn start_event(&mut self, message: Bytes) -> Bytes {
        let line = replace_line_breaks(message);
        if line.len() < MIN_COUNTED_BYTES {
            return [EVENT_PREFIX, &line, EVENT_SUFFIX].concat().into();
        }
        self.pending_chunks.extend([line, Bytes::from_static(EVENT_SUFFIX)]);
        Bytes::from_static(EVENT_PREFIX)
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.send_queue.close_queue();
    }
}

async fn run_request(request: InFlightRequest, send_queue: Arc<SendQueue>) {
    if let Some(reply) = request.await {
        reply.enqueue_reply(&send_queue);
    }
    send_queue.close_queue();
}
