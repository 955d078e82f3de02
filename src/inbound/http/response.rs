//! The body type of every HTTP response, and constructors for each kind of response.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use hyper::body::{Body, Frame, SizeHint};

use super::event_stream::EventStream;
use crate::inbound::message::ClientReply;

pub enum ResponseBody {
    /// The concatenation of the chunks. Each chunk becomes empty once it is sent.
    Complete([Bytes; 3]),
    Stream(Box<EventStream>),
}

impl From<Bytes> for ResponseBody {
    fn from(content: Bytes) -> Self {
        Self::Complete([content, Bytes::new(), Bytes::new()])
    }
}

impl From<ClientReply> for ResponseBody {
    fn from(reply: ClientReply) -> Self {
        Self::Complete(reply.into_chunks())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match self.get_mut() {
            Self::Complete(chunks) => chunks.iter_mut().find(|chunk| !chunk.is_empty()).map(std::mem::take),
            Self::Stream(stream) => ready!(stream.poll_next_event(context)),
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Complete(chunks) => {
                SizeHint::with_exact(chunks.iter().map(|chunk| chunk.len() as u64).sum())
            }
            Self::Stream(_) => SizeHint::new(),
        }
    }
}

pub fn build_response(
    status: StatusCode,
    content_type: &'static str,
    body: ResponseBody,
) -> Response<ResponseBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn build_empty_response(status: StatusCode) -> Response<ResponseBody> {
    let mut response = Response::new(Bytes::new().into());
    *response.status_mut() = status;
    response
}

/// The body is `line` followed by a newline.
pub fn build_text_response(status: StatusCode, line: &str) -> Response<ResponseBody> {
    build_response(status, "text/plain", Bytes::from(format!("{line}\n")).into())
}

pub fn build_json_response(status: StatusCode, body: impl Into<ResponseBody>) -> Response<ResponseBody> {
    build_response(status, "application/json", body.into())
}

pub fn build_stream_response(stream: EventStream) -> Response<ResponseBody> {
    let mut response =
        build_response(StatusCode::OK, "text/event-stream", ResponseBody::Stream(Box::new(stream)));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Disables response buffering in nginx.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
