//! Serves one stdio client, whose messages arrive from its stdio proxy over the hub's Unix socket.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::message::{ClientMessage, PendingReply};
use crate::protocol::{Line, LineReader, MalformedMessage, SendQueue, write_lines};
use crate::proxy::MAX_CONCURRENT_CALLS;
use crate::session::Client;

/// With this many replies pending, the socket is not read. It exceeds the limit on concurrent calls,
/// so that a client at that limit gets an error and can still cancel.
const MAX_PENDING_REPLIES: usize = 2 * MAX_CONCURRENT_CALLS;
/// How long queued messages may take to be written after the last message was read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves `client` until it disconnects or `shutdown` is cancelled.
pub async fn serve_client(
    client: &Arc<Client>,
    reader: LineReader<impl AsyncRead + Unpin>,
    writer: impl AsyncWrite + Unpin,
    shutdown: &CancellationToken,
) {
    let send_queue = Arc::<SendQueue>::default();
    client.set_notification_queue(send_queue.clone());
    let mut write_loop = pin!(write_lines(&send_queue, writer));
    let is_writer_open = tokio::select! {
        biased;
        () = handle_messages(client, reader, &send_queue, shutdown) => true,
        _ = &mut write_loop => false,
    };
    client.close_connection();
    if is_writer_open {
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, write_loop).await;
    }
}

/// Returns at end of input, at shutdown, or when `send_queue` cannot accept even an error response.
async fn handle_messages(
    client: &Arc<Client>,
    reader: LineReader<impl AsyncRead + Unpin>,
    send_queue: &Arc<SendQueue>,
    shutdown: &CancellationToken,
) {
    // A stream keeps its in-progress parse of a large message when another `select!` branch wins.
    let mut messages = pin!(futures_util::stream::unfold(reader, async |mut reader| {
        let (message, admitted_bytes) = match reader.read_line().await? {
            Line::Complete(bytes) => {
                // Nothing more is read while the byte budget keeps this message waiting.
                let admitted_bytes = client.try_admit_bytes(bytes.len()).await;
                (ClientMessage::parse_message(bytes).await, admitted_bytes)
            }
            Line::TooLong(excerpt) => (Err(MalformedMessage::from_oversized(&excerpt)), None),
        };
        Some(((message, admitted_bytes), reader))
    }));
    let mut pending_replies = FuturesUnordered::<PendingReply>::new();
    let mut shutdown = pin!(shutdown.cancelled());
    loop {
        tokio::select! {
            biased;
            Some(reply) = pending_replies.next() => {
                if reply.is_some_and(|reply| !reply.enqueue_reply(send_queue)) {
                    return;
                }
            }
            message = messages.next(), if pending_replies.len() < MAX_PENDING_REPLIES => match message {
                Some((Ok(message), admitted_bytes)) => {
                    pending_replies.extend(message.dispatch_to_client(client, send_queue, None, admitted_bytes));
                }
                Some((Err(malformed), _)) => {
                    if !send_queue.send_message(malformed.into_response().to_bytes()) {
                        return;
                    }
                }
                None => return,
            },
            () = &mut shutdown => return,
        }
    }
}
