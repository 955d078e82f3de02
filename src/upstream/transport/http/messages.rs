//! Splits the body of an HTTP response into MCP messages: JSON values, or the data of server-sent events.
//! The size limit applies to each message, after decompression.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http::Response;
use http::header::CONTENT_TYPE;
use sse_stream::SseByteStream;

use super::endpoint::EVENT_STREAM;
use crate::http_client::{HttpError, ResponseBody};
use crate::protocol::{Json, MAX_MESSAGE_BYTES};
use crate::upstream::error::UpstreamError;

#[expect(clippy::large_enum_variant, reason = "boxing `Json` would add an allocation to every call")]
pub(super) enum MessageReader {
    Json(JsonReader),
    Events(Box<EventReader>),
}

impl MessageReader {
    pub fn new(response: Response<ResponseBody>) -> Self {
        let content_type = response.headers().get(CONTENT_TYPE);
        let media_type = content_type.and_then(|value| value.as_bytes().get(..EVENT_STREAM.len()));
        if media_type.is_some_and(|media_type| media_type.eq_ignore_ascii_case(EVENT_STREAM.as_bytes())) {
            Self::Events(Box::new(EventReader::new(response.into_body())))
        } else {
            Self::Json(JsonReader::new(response.into_body()))
        }
    }

    /// Returns `None` at the end of the body.
    pub async fn read_message(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        match self {
            Self::Json(reader) => reader.read_value().await,
            Self::Events(reader) => {
                while let Some(event) = reader.read_event().await? {
                    if matches!(event.event_type.as_str(), "" | "message") {
                        return Ok(Some(event.data.into()));
                    }
                }
                Ok(None)
            }
        }
    }
}

pub(super) struct JsonReader {
    body: ResponseBody,
    buffer: BytesMut,
    /// Some servers stream one message for each line as `application/json`, the conformance suite's among
    /// them. This is assumed for a body of unknown length, until a line is not a complete JSON value.
    is_line_delimited: bool,
    /// The length of the prefix of `buffer` that contains no newline.
    searched_bytes: usize,
    /// Set when the body has ended. It must not be polled after that.
    has_body_ended: bool,
}

impl JsonReader {
    fn new(body: ResponseBody) -> Self {
        let is_line_delimited = body.get_remaining_bytes().is_none();
        Self { body, buffer: BytesMut::new(), is_line_delimited, searched_bytes: 0, has_body_ended: false }
    }

    pub fn is_finished(&self) -> bool {
        self.has_body_ended || (self.buffer.is_empty() && self.body.get_remaining_bytes() == Some(0))
    }

    async fn read_value(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        while !self.has_body_ended {
            if let Some(line) = self.take_line() {
                return Ok(Some(line));
            }
            let remaining_bytes = self.body.get_remaining_bytes().unwrap_or(0);
            if self.buffer.len().saturating_add(remaining_bytes) > MAX_MESSAGE_BYTES {
                return Err(build_size_error());
            }
            let Some(chunk) = self.body.next().await.transpose().map_err(build_read_error)? else {
                self.has_body_ended = true;
                let value = std::mem::take(&mut self.buffer).freeze();
                return Ok(Some(value).filter(|value| !value.trim_ascii().is_empty()));
            };
            // A body that arrives in one chunk is not copied.
            if self.is_finished() && !chunk.is_empty() {
                return Ok(Some(chunk));
            }
            self.buffer.reserve(remaining_bytes);
            self.buffer.extend_from_slice(&chunk);
        }
        Ok(None)
    }

    fn take_line(&mut self) -> Option<Bytes> {
        if !self.is_line_delimited {
            return None;
        }
        let search_start = std::mem::replace(&mut self.searched_bytes, self.buffer.len());
        let line_end = search_start + memchr::memchr(b'\n', &self.buffer[search_start..])?;
        let Ok(value) = Json::parse_bytes(Bytes::copy_from_slice(&self.buffer[..line_end])) else {
            self.is_line_delimited = false;
            return None;
        };
        self.buffer.advance(line_end + 1);
        self.searched_bytes = 0;
        Some(value.as_bytes().clone())
    }
}

pub(super) struct ServerSentEvent {
    pub event_type: String,
    pub data: String,
}

pub(super) struct EventReader {
    events: SseByteStream<SizeLimitedStream>,
    pending_bytes: Arc<AtomicUsize>,
    /// The id from which the stream can be resumed.
    pub last_event_id: Option<String>,
    /// How long the server asks a client to wait before it resumes.
    pub retry_delay: Option<Duration>,
}

impl EventReader {
    fn new(body: ResponseBody) -> Self {
        let pending_bytes = Arc::<AtomicUsize>::default();
        let events = SseByteStream::new(SizeLimitedStream { body, pending_bytes: pending_bytes.clone() });
        Self { events, pending_bytes, last_event_id: None, retry_delay: None }
    }

    /// The next event that has data, or `None` at the end of the body.
    pub async fn read_event(&mut self) -> Result<Option<ServerSentEvent>, UpstreamError> {
        while let Some(event) = self.events.next().await {
            let event = event.map_err(|error| match self.pending_bytes.load(Relaxed) {
                ..=MAX_MESSAGE_BYTES => build_read_error(error),
                _ => build_size_error(),
            })?;
            self.pending_bytes.store(0, Relaxed);
            self.last_event_id = event.id.or(self.last_event_id.take());
            self.retry_delay = event.retry.map(Duration::from_millis).or(self.retry_delay);
            if let Some(data) = event.data.filter(|data| !data.is_empty()) {
                return Ok(Some(ServerSentEvent { event_type: event.event.unwrap_or_default(), data }));
            }
        }
        Ok(None)
    }
}

/// Fails when one event exceeds `MAX_MESSAGE_BYTES`, because the event parser has no limit of its own.
struct SizeLimitedStream {
    body: ResponseBody,
    /// The bytes since the last event. `EventReader` resets it.
    pending_bytes: Arc<AtomicUsize>,
}

impl Stream for SizeLimitedStream {
    type Item = Result<Bytes, HttpError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let item = ready!(self.body.poll_next_unpin(context));
        if let Some(Ok(chunk)) = &item
            && self.pending_bytes.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES
        {
            return Poll::Ready(Some(Err(HttpError::BodyTooLarge(MAX_MESSAGE_BYTES))));
        }
        Poll::Ready(item)
    }
}

fn build_read_error(cause: impl std::fmt::Display) -> UpstreamError {
    let summary = "dropped the connection";
    UpstreamError::outcome_unknown(summary)
        .with_details(format_args!("{summary} during its response: {cause}"))
}

fn build_size_error() -> UpstreamError {
    UpstreamError::outcome_unknown(format!(
        "sent a message larger than the limit of {} MiB",
        MAX_MESSAGE_BYTES >> 20
    ))
}
