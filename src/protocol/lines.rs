//! Newline-delimited messages: the framing of stdio and of the hub's Unix socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::frame::Frame;
use super::limits::MAX_MESSAGE_BYTES;
use super::parse::MalformedMessage;
use super::queue::SendQueue;
use super::scheduling::yield_to_ready_tasks;

/// The minimum by which the read buffer grows.
const READ_BYTES: usize = 8 << 10;
/// The usual capacity of a pipe, and so the most that one read or write transfers.
const PIPE_CAPACITY_BYTES: usize = 64 << 10;
/// After a line longer than this, the reader releases its buffer.
const MAX_RETAINED_BUFFER_BYTES: usize = 1 << 20;
/// A line beyond this length gets a buffer for a whole message at once. Pages that are never written
/// take no memory, whereas doubling would leave every outgrown buffer resident for a while.
const LARGE_LINE_BYTES: usize = 2 << 20;
/// How much of each end of an overlong line is retained, to recover its `id`.
const RETAINED_END_BYTES: usize = 1 << 10;

pub enum Line {
    Complete(Bytes),
    /// A line over the reader's limit. Its middle may have been discarded.
    TooLong(Bytes),
}

impl Line {
    pub async fn into_frame(self) -> Result<Frame, MalformedMessage> {
        match self {
            Self::Complete(bytes) => Frame::parse_async(bytes).await,
            Self::TooLong(excerpt) => Err(MalformedMessage::from_oversized(&excerpt)),
        }
    }

    pub fn as_bytes(&self) -> &Bytes {
        let (Self::Complete(bytes) | Self::TooLong(bytes)) = self;
        bytes
    }
}

pub struct LineReader<R> {
    source: R,
    buffer: BytesMut,
    max_line_bytes: usize,
    /// The length of the prefix of `buffer` that is known to contain no newline.
    searched_bytes: usize,
    /// Whether the current line has exceeded `max_line_bytes`.
    has_overflowed: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R, max_line_bytes: usize) -> Self {
        Self { source, buffer: BytesMut::new(), max_line_bytes, searched_bytes: 0, has_overflowed: false }
    }

    /// The next line that is not blank, or `None` at end of input or after a read error. Cancel safe.
    pub async fn read_line(&mut self) -> Option<Line> {
        loop {
            while let Some(distance) = memchr::memchr(b'\n', &self.buffer[self.searched_bytes..]) {
                if let Some(line) = self.take_line(self.searched_bytes + distance + 1) {
                    return Some(line);
                }
            }
            self.truncate_overlong_line();
            self.searched_bytes = self.buffer.len();
            self.reserve_capacity();
            if !matches!(self.source.read_buf(&mut self.buffer).await, Ok(1..)) {
                return self.take_line(self.buffer.len());
            }
        }
    }

    /// Once the unterminated line in `buffer` is over the limit, keeps only its start and its end.
    fn truncate_overlong_line(&mut self) {
        let max_buffered_bytes = if self.has_overflowed { PIPE_CAPACITY_BYTES } else { self.max_line_bytes };
        if self.buffer.len() > max_buffered_bytes {
            let head = &self.buffer[..RETAINED_END_BYTES];
            let tail = &self.buffer[self.buffer.len() - RETAINED_END_BYTES..];
            self.buffer = BytesMut::from(&[head, tail].concat()[..]);
            self.has_overflowed = true;
        }
    }

    fn reserve_capacity(&mut self) {
        let length = self.buffer.len();
        if self.buffer.capacity() - length < READ_BYTES / 4 {
            let additional_bytes =
                if length >= LARGE_LINE_BYTES { MAX_MESSAGE_BYTES.saturating_sub(length) } else { 0 };
            self.buffer.reserve(additional_bytes + READ_BYTES);
        }
    }

    /// Removes the first `length` bytes from `buffer`. Returns `None` if they are blank.
    fn take_line(&mut self, length: usize) -> Option<Line> {
        let line = self.buffer.split_to(length).freeze();
        self.searched_bytes = 0;
        if length > MAX_RETAINED_BUFFER_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        let line = line.slice_ref(line.trim_ascii_end());
        if std::mem::take(&mut self.has_overflowed) || line.len() > self.max_line_bytes {
            return Some(Line::TooLong(line));
        }
        (!line.is_empty()).then_some(Line::Complete(line))
    }
}

/// Adapts a blocking reader to `AsyncRead`. It never returns `Pending`, so it needs no runtime.
pub struct BlockingReader<R>(R);

impl<R: io::Read + Unpin> LineReader<BlockingReader<R>> {
    /// Iterates over the lines of `source`, blocking the calling thread.
    pub fn iter_blocking(source: R, max_line_bytes: usize) -> impl Iterator<Item = Line> {
        let mut reader = Self::new(BlockingReader(source), max_line_bytes);
        std::iter::from_fn(move || reader.read_line().now_or_never().flatten())
    }
}

impl<R: io::Read + Unpin> AsyncRead for BlockingReader<R> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        // Zeroes only as much as one read can return, however large the buffer has grown.
        let destination = buffer.initialize_unfilled_to(buffer.remaining().min(PIPE_CAPACITY_BYTES));
        let byte_count = self.0.read(destination)?;
        buffer.advance(byte_count);
        Poll::Ready(Ok(()))
    }
}

/// Replaces each CR and LF with a space. In valid JSON they occur only as white space between tokens.
pub fn replace_line_breaks(message: Bytes) -> Bytes {
    if memchr::memchr2(b'\n', b'\r', &message).is_none() {
        return message;
    }
    message.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).collect()
}

/// Writes each message of `queue` as one line, until the queue is closed and empty. Small messages are
/// coalesced into one write.
pub async fn write_lines(queue: &SendQueue, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::new();
    while let Some(first_message) = queue.receive_item().await {
        yield_to_ready_tasks().await;
        for message in std::iter::once(first_message).chain(std::iter::from_fn(|| queue.pop_item())) {
            let message = replace_line_breaks(message);
            if buffer.len() + message.len() > PIPE_CAPACITY_BYTES {
                writer.write_all(&buffer).await?;
                writer.write_all(&message).await?;
                buffer.clear();
            } else {
                buffer.extend_from_slice(&message);
            }
            buffer.push(b'\n');
        }
        writer.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_partial_reads_and_skips_blank_lines() {
        let source = io::Read::chain(&b"fir"[..], &b"st\r\n\n \nsecond\nunterminated"[..]);
        let lines =
            Vec::from_iter(LineReader::iter_blocking(source, 4096).map(|line| line.as_bytes().clone()));
        assert_eq!(lines, ["first", "second", "unterminated"]);
    }

    #[test]
    fn overlong_line_keeps_its_id_and_does_not_affect_the_next_line() {
        let input = format!("{{\"params\":\"{}\",\"id\":7}}\nnext\n", "x".repeat(1 << 20));
        let lines = Vec::from_iter(LineReader::iter_blocking(input.as_bytes(), 4096));
        let [Line::TooLong(excerpt), Line::Complete(next_line)] = &lines[..] else {
            panic!("expected an overlong line and a complete line");
        };
        assert!(excerpt.len() <= 2 * PIPE_CAPACITY_BYTES);
        assert_eq!(MalformedMessage::from_oversized(excerpt).id.as_bytes(), "7");
        assert_eq!(next_line, "next");
    }

    #[tokio::test]
    async fn writes_one_line_per_message_in_order() {
        let large_message = "1".repeat(PIPE_CAPACITY_BYTES);
        let queue = SendQueue::default();
        for message in ["[1,\r\n2]", &large_message, "3"] {
            assert!(queue.send_message(message.to_owned().into()));
        }
        queue.close_queue();
        let mut output = Vec::new();
        write_lines(&queue, &mut output).await.unwrap();
        assert_eq!(output, format!("[1,  2]\n{large_message}\n3\n").as_bytes());
    }
}
