//! Reads a request body, with limits on its size and on the time between its chunks.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::error::HttpError;
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::proxy::{BytePermit, LimitError, MIN_COUNTED_BYTES};

const ADMISSION_STEP_BYTES: usize = 256 << 10;
/// A request fails if no part of its body arrives for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the body of a rejected request is read.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks `admit_bytes` for a permit before it reads a large body. It returns that permit if the body declared its length.
pub async fn read_body<F: Future<Output = Result<Option<BytePermit>, LimitError>>>(
    mut body: Incoming,
    admit_bytes: impl Fn(usize) -> F,
) -> Result<(Bytes, Option<BytePermit>), HttpError> {
    let outcome = read_admitted_body(&mut body, admit_bytes).await;
    if matches!(outcome, Err(HttpError::BodyTooLarge | HttpError::Limit(_))) {
        tokio::spawn(discard_body(body));
    }
    outcome
}

async fn read_admitted_body<F: Future<Output = Result<Option<BytePermit>, LimitError>>>(
    body: &mut Incoming,
    admit_bytes: impl Fn(usize) -> F,
) -> Result<(Bytes, Option<BytePermit>), HttpError> {
    let declared_bytes = body.size_hint().lower() as usize;
    if declared_bytes > MAX_MESSAGE_BYTES {
        return Err(HttpError::BodyTooLarge);
    }
    let permit =
        if declared_bytes < MIN_COUNTED_BYTES { None } else { Box::pin(admit_bytes(declared_bytes)).await? };
    let first_chunk = read_chunk(body).await?.unwrap_or_default();
    // Most bodies arrive as one chunk, which needs no copy.
    if body.is_end_stream() {
        return Ok((first_chunk, permit));
    }
    let mut buffer = Vec::with_capacity(declared_bytes);
    buffer.extend_from_slice(&first_chunk);
    drop(first_chunk);
    // A body of unknown length is admitted in steps while it is read, and again as a whole with its call.
    let (mut step_permits, mut admitted_bytes) = (Vec::new(), declared_bytes.max(ADMISSION_STEP_BYTES));
    while let Some(chunk) = read_chunk(body).await? {
        if buffer.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(HttpError::BodyTooLarge);
        }
        buffer.extend_from_slice(&chunk);
        while admitted_bytes < buffer.len() {
            step_permits.push(Box::pin(admit_bytes(ADMISSION_STEP_BYTES)).await?);
            admitted_bytes += ADMISSION_STEP_BYTES;
        }
    }
    Ok((buffer.into(), permit))
}

/// Returns `None` at the end of the body. Trailers are returned as an empty chunk.
async fn read_chunk(body: &mut Incoming) -> Result<Option<Bytes>, HttpError> {
    match timeout(STALL_TIMEOUT, body.frame()).await {
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(Some(Err(error))) => Err(HttpError::BodyUnreadable(error)),
        Ok(None) => Ok(None),
        Err(_) => Err(HttpError::BodyStalled(STALL_TIMEOUT)),
    }
}

/// Reads and drops the body of a rejected request. Closing a socket that has unread data sends a TCP
/// reset, which can prevent the client from reading the error response.
pub async fn discard_body(mut body: Incoming) {
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
