//! The body of a response, after decompression.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::Stream;
use hyper::body::{Body, Incoming};
use tokio::sync::OwnedSemaphorePermit;
use tower_http::decompression::DecompressionBody;

use super::error::HttpError;

/// A stream of decompressed chunks, whose total size the reader must limit. Dropping it before its end
/// closes the HTTP/1.1 connection or resets the HTTP/2 stream.
pub struct ResponseBody {
    body: DecompressionBody<Incoming>,
    _stream_permit: Option<OwnedSemaphorePermit>,
}

impl ResponseBody {
    pub(super) fn new(
        body: DecompressionBody<Incoming>,
        stream_permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { body, _stream_permit: stream_permit }
    }

    /// Known only for an uncompressed body with a `Content-Length`.
    pub fn get_remaining_bytes(&self) -> Option<usize> {
        self.body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX))
    }
}

impl Stream for ResponseBody {
    type Item = Result<Bytes, HttpError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        // A few compressed bytes can expand to many chunks that are all ready, so each counts toward
        // the task's budget, and the task yields to others when that is spent.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        while let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) {
            // Trailers are skipped.
            if let Ok(chunk) = frame.map_err(HttpError::from_interruption)?.into_data() {
                budget.made_progress();
                return Poll::Ready(Some(Ok(chunk)));
            }
        }
        Poll::Ready(None)
    }
}
