//! A single-consumer queue that is bounded in bytes. A producer never waits: a push to a full queue fails.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use super::frame::{Frame, Notification, Request};
use super::limits::MAX_MESSAGE_BYTES;

/// Above this many queued bytes, only small items are accepted.
const MAX_QUEUED_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
/// Items below this size are accepted up to twice [`MAX_QUEUED_BYTES`], so that an error can replace
/// a large response that was rejected.
const SMALL_ITEM_BYTES: usize = 1024;
/// Above this many queued bytes, log and progress notifications are dropped.
const MAX_OPTIONAL_BYTES: usize = MAX_QUEUED_BYTES / 16;
/// Added to the size of every item, so that the number of tiny items is bounded too.
const ENTRY_OVERHEAD_BYTES: usize = 256;

pub struct BoundedQueue<T>(Mutex<QueueState<T>>);

struct QueueState<T> {
    /// Each item with the number of bytes that it adds to `queued_bytes`.
    items: VecDeque<(T, usize)>,
    queued_bytes: usize,
    is_closed: bool,
    reader: Option<Waker>,
}

/// Encoded messages that are waiting to be written to a client or a server.
pub type SendQueue = BoundedQueue<Bytes>;

impl SendQueue {
    /// Returns false if the queue is closed or full.
    pub fn send_message(&self, message: Bytes) -> bool {
        let size_bytes = message.len();
        self.push_item(message, size_bytes)
    }
}

impl<T> BoundedQueue<T> {
    /// Queues a message from a server. As the queue fills, log and progress notifications are dropped
    /// first, then other notifications and requests, so that capacity remains for a response.
    pub fn push_frame(&self, mut frame: Frame, into_item: impl FnOnce(Frame) -> T) {
        let max_queued_bytes = match &frame {
            Frame::Response(_) => None,
            Frame::Notification(Notification { method, .. })
                if matches!(method.as_str(), "notifications/message" | "notifications/progress") =>
            {
                Some(MAX_OPTIONAL_BYTES)
            }
            _ => Some(2 * MAX_OPTIONAL_BYTES),
        };
        if max_queued_bytes.is_some_and(|limit| self.0.lock().queued_bytes > limit) {
            return;
        }
        // Without a copy, a small frame would keep its whole read buffer alive, uncounted.
        match &mut frame {
            Frame::Request(Request { id, params, .. }) => {
                *id = id.to_detached();
                *params = params.to_detached();
            }
            Frame::Notification(Notification { params, .. }) => *params = params.to_detached(),
            Frame::Response(_) => {}
        }
        let size_bytes = frame.get_memory_bytes();
        self.push_item(into_item(frame), size_bytes);
    }

    /// Returns false if the queue is closed or full.
    pub fn push_item(&self, item: T, size_bytes: usize) -> bool {
        let limit_bytes = if size_bytes < SMALL_ITEM_BYTES { 2 * MAX_QUEUED_BYTES } else { MAX_QUEUED_BYTES };
        let mut state = self.0.lock();
        if state.is_closed || state.queued_bytes > limit_bytes {
            return false;
        }
        let charged_bytes = size_bytes + ENTRY_OVERHEAD_BYTES;
        state.queued_bytes += charged_bytes;
        state.items.push_back((item, charged_bytes));
        state.wake_reader();
        true
    }

    /// Whether so much is queued that optional messages, such as progress, should be dropped.
    pub fn is_backed_up(&self) -> bool {
        self.0.lock().queued_bytes > MAX_OPTIONAL_BYTES
    }

    /// Rejects further pushes. Items that are already queued can still be received.
    pub fn close_queue(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.wake_reader();
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().items.is_empty()
    }

    pub fn pop_item(&self) -> Option<T> {
        self.0.lock().pop_item()
    }

    /// Returns `Ready(None)` once the queue is closed and empty.
    pub fn poll_next(&self, context: &mut Context) -> Poll<Option<T>> {
        let mut state = self.0.lock();
        match state.pop_item() {
            None if !state.is_closed => {
                state.reader = Some(context.waker().clone());
                Poll::Pending
            }
            item => Poll::Ready(item),
        }
    }

    /// Whether an item is queued. The task is woken at the next push.
    pub fn poll_has_items(&self, context: &mut Context) -> bool {
        let mut state = self.0.lock();
        state.reader = Some(context.waker().clone());
        !state.items.is_empty()
    }

    /// Returns `None` once the queue is closed and empty.
    pub async fn receive_item(&self) -> Option<T> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }
}

impl<T> QueueState<T> {
    fn pop_item(&mut self) -> Option<T> {
        let (item, charged_bytes) = self.items.pop_front()?;
        self.queued_bytes -= charged_bytes;
        Some(item)
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl<T> Default for BoundedQueue<T> {
    fn default() -> Self {
        Self(Mutex::new(QueueState {
            items: VecDeque::new(),
            queued_bytes: 0,
            is_closed: false,
            reader: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::protocol::object::Object;

    #[test]
    fn full_queue_accepts_only_small_items_until_it_is_read() {
        let queue = BoundedQueue::default();
        assert!(queue.push_item("large", MAX_QUEUED_BYTES));
        assert!(!queue.push_item("rejected", SMALL_ITEM_BYTES));
        assert!(queue.push_item("small", SMALL_ITEM_BYTES - 1));
        assert_eq!(queue.pop_item(), Some("large"));
        assert!(queue.push_item("accepted", SMALL_ITEM_BYTES));
    }

    #[test]
    fn closed_queue_is_drained_before_it_ends() {
        let queue = BoundedQueue::default();
        assert_eq!(queue.receive_item().now_or_never(), None);
        assert!(queue.push_item(1, 0));
        queue.close_queue();
        assert!(!queue.push_item(2, 0));
        assert_eq!(queue.receive_item().now_or_never(), Some(Some(1)));
        assert_eq!(queue.receive_item().now_or_never(), Some(None));
    }

    #[test]
    fn progress_is_dropped_before_other_notifications() {
        let queue = BoundedQueue::default();
        queue.push_item("backlog", MAX_OPTIONAL_BYTES);
        for method in ["notifications/progress", "notifications/tools/list_changed"] {
            queue.push_frame(Frame::Notification(Notification::new(method, Object::default())), |_| method);
        }
        let items = Vec::from_iter(std::iter::from_fn(|| queue.pop_item()));
        assert_eq!(items, ["backlog", "notifications/tools/list_changed"]);
    }
}
