//! Reads and describes an HTTP response that has an error status.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Response, StatusCode};

use crate::http_client::ResponseBody;
use crate::launch::SecretMask;
use crate::text::{collapse_whitespace, truncate_bytes};
use crate::upstream::error::{DeliveryStatus, UpstreamError};

const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_QUOTED_BYTES: usize = 200;

/// Returns as much of the body as arrives within `READ_TIMEOUT`, up to about `MAX_BODY_BYTES`.
pub(super) async fn read_short_body(response: Response<ResponseBody>) -> Bytes {
    let mut chunks = response.into_body();
    let mut body = Vec::new();
    let read_chunks = async {
        while body.len() < MAX_BODY_BYTES
            && let Some(Ok(chunk)) = chunks.next().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = tokio::time::timeout(READ_TIMEOUT, read_chunks).await;
    body.into()
}

/// The error for a response that contains no JSON-RPC error. Its details quote `body`, unless that is HTML.
pub(super) fn build_status_error(status: StatusCode, body: &[u8], mask: &SecretMask) -> UpstreamError {
    let (delivery, hint) = match status.as_u16() {
        401 | 403 => (DeliveryStatus::NotSent, "; check the credentials in its `headers`"),
        300..400 | 404 | 405 => {
            (DeliveryStatus::Rejected, "; check its `url`, and its `transport` (http or sse)")
        }
        400..500 => (DeliveryStatus::Rejected, ""),
        _ => (DeliveryStatus::Unknown, ""),
    };
    let error = UpstreamError::new(delivery, format!("answered HTTP {status}{hint}"));
    let body_text = collapse_whitespace(&mask.mask_text(&String::from_utf8_lossy(body)));
    if body_text.is_empty() || body_text.starts_with('<') {
        return error;
    }
    error.with_details(format_args!(
        "answered HTTP {status} ({}){hint}",
        truncate_bytes(&body_text, MAX_QUOTED_BYTES)
    ))
}
