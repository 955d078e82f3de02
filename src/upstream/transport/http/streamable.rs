//! The Streamable HTTP transport. Each message is a POST, whose response carries the reply. Before
//! 2026-07-28 there is also a session id, a GET stream, and the resumption of interrupted streams.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::endpoint::{EVENT_STREAM, Endpoint, JSON_OR_EVENT_STREAM, build_request_headers};
use super::error_response::{build_status_error, read_short_body};
use super::messages::MessageReader;
use crate::http_client::ResponseBody;
use crate::protocol::headers::{PROTOCOL_VERSION, SESSION_ID};
use crate::protocol::{Frame, McpVersion, ProtocolGeneration};
use crate::upstream::error::{DeliveryStatus, UpstreamError};
use crate::upstream::transport::demultiplexer::{Demultiplexer, build_malformed_reply_error};

const BACKGROUND_POST_TIMEOUT: Duration = Duration::from_secs(30);
const END_SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_RESUME_DELAY: Duration = Duration::from_millis(20);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// The delays between failed attempts to open the GET stream.
const RECONNECT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(RECONNECT_DELAY)
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();

/// The frames in the response to one request. The request is sent when the stream is first polled.
pub type ResponseStream = BoxStream<'static, Result<Frame, UpstreamError>>;

pub struct HttpSession {
    endpoint: Arc<Endpoint>,
    demultiplexer: Arc<Demultiplexer>,
    cleanup_tasks: TaskTracker,
    /// `None` while `initialize` is pending.
    version: Mutex<Option<McpVersion>>,
    session_id: OnceLock<HeaderValue>,
}

#[expect(clippy::large_enum_variant, reason = "boxing `Reading` would add an allocation to every call")]
enum RequestState {
    NotSent { message: Bytes, headers: HeaderMap },
    Reading(MessageReader),
    Finished,
}

impl HttpSession {
    pub fn new(
        endpoint: Arc<Endpoint>,
        demultiplexer: Arc<Demultiplexer>,
        cleanup_tasks: TaskTracker,
    ) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            demultiplexer,
            cleanup_tasks,
            version: Mutex::new(None),
            session_id: OnceLock::new(),
        })
    }

    pub fn set_protocol_version(&self, version: Option<McpVersion>) {
        *self.version.lock() = version;
    }

    pub fn is_modern(&self) -> bool {
        self.version.lock().is_some_and(|version| version.get_generation() == ProtocolGeneration::Modern)
    }

    pub fn send_request(
        self: &Arc<Self>,
        message: Bytes,
        add_headers: impl FnOnce(&mut HeaderMap),
    ) -> ResponseStream {
        let mut headers = self.build_headers(JSON_OR_EVENT_STREAM);
        add_headers(&mut headers);
        let state = RequestState::NotSent { message, headers };
        Box::pin(stream::unfold((self.clone(), state), async |(session, mut state)| {
            let item = session.read_frame(&mut state).await.transpose()?;
            Some((item, (session, state)))
        }))
    }

    /// Sends the request if that has not happened yet, and returns the next frame of its response.
    ///
    /// The futures of rare branches are boxed, since this one is allocated for every call.
    async fn read_frame(&self, state: &mut RequestState) -> Result<Option<Frame>, UpstreamError> {
        if let RequestState::NotSent { message, headers } = state {
            let (message, headers) = (std::mem::take(message), std::mem::take(headers));
            *state = RequestState::Finished;
            let response = self.endpoint.send_request(Method::POST, None, headers, message).await?;
            if !response.status().is_success() {
                return Box::pin(self.parse_error_response(response)).await.map(Some);
            }
            self.record_session_id(response.headers());
            *state = RequestState::Reading(MessageReader::new(response));
        }
        let RequestState::Reading(reader) = state else { return Ok(None) };
        loop {
            let bytes = match reader.read_message().await {
                Ok(Some(bytes)) => bytes,
                end_or_error => match Box::pin(self.resume_stream(reader)).await {
                    Some(resumed_reader) => {
                        *reader = resumed_reader;
                        continue;
                    }
                    None => return end_or_error.map(|_| None),
                },
            };
            let frame = match Frame::parse_async(bytes.clone()).await {
                Ok(frame) => frame,
                // An event that is not a reply does not fail the request.
                Err(malformed) if malformed.id.is_null() && matches!(reader, MessageReader::Events(_)) => {
                    self.demultiplexer.route_malformed_message(malformed, &bytes);
                    continue;
                }
                Err(malformed) => return Err(build_malformed_reply_error(&malformed)),
            };
            match (reader, &frame) {
                // A stream that has delivered its reply is not resumed.
                (MessageReader::Events(events), Frame::Response(_)) => events.last_event_id = None,
                (MessageReader::Json(json), _) if json.is_finished() => *state = RequestState::Finished,
                _ => {}
            }
            return Ok(Some(frame));
        }
    }

    /// Only the response to `initialize` can assign a session id.
    fn record_session_id(&self, headers: &HeaderMap) {
        if self.version.lock().is_none()
            && let Some(session_id) = headers.get(&SESSION_ID)
        {
            // A clone would keep the connection's whole read buffer allocated.
            self.session_id.get_or_init(|| {
                HeaderValue::from_bytes(session_id.as_bytes()).expect("it was parsed as one")
            });
        }
    }

    /// A legacy server may close a stream whose events have ids, and continue it in a GET response.
    async fn resume_stream(&self, reader: &mut MessageReader) -> Option<MessageReader> {
        let MessageReader::Events(events) = reader else { return None };
        let last_event_id = events.last_event_id.take().filter(|_| !self.is_modern())?;
        let retry_delay = events.retry_delay;
        sleep(retry_delay.unwrap_or_default().max(MIN_RESUME_DELAY)).await;
        let mut resumed_reader = self.request_event_stream(Some(&last_event_id)).await.ok()??;
        if let MessageReader::Events(events) = &mut resumed_reader {
            events.last_event_id = Some(last_event_id);
            events.retry_delay = retry_delay.or(Some(RECONNECT_DELAY));
        }
        Some(resumed_reader)
    }

    /// Sends a GET request. Returns `None` if the server does not respond with an event stream.
    async fn request_event_stream(
        &self,
        last_event_id: Option<&str>,
    ) -> Result<Option<MessageReader>, UpstreamError> {
        let mut headers = self.build_headers(EVENT_STREAM);
        if let Some(id) = last_event_id.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert("last-event-id", id);
        }
        let response = self.endpoint.send_request(Method::GET, None, headers, Bytes::new()).await?;
        if !response.status().is_success() {
            return Ok(None);
        }
        Ok(Some(MessageReader::new(response)).filter(|reader| matches!(reader, MessageReader::Events(_))))
    }

    /// Keeps a GET stream open until the connection closes, if the server may send messages on it.
    pub fn open_event_stream(self: &Arc<Self>, announces_changes: bool) {
        if announces_changes || self.session_id.get().is_some() {
            let closed = self.demultiplexer.closed.clone();
            tokio::spawn(closed.run_until_cancelled_owned(self.clone().route_event_stream()));
        }
    }

    async fn route_event_stream(self: Arc<Self>) {
        let request_stream = || self.request_event_stream(None);
        while let Ok(Some(reader)) = request_stream.retry(RECONNECT_BACKOFF).await {
            let mut state = RequestState::Reading(reader);
            while let Ok(Some(frame)) = self.read_frame(&mut state).await {
                self.demultiplexer.route_frame(frame);
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Posts a notification or a response, and waits for the status.
    pub async fn post_message(&self, message: Bytes) -> Result<(), UpstreamError> {
        let headers = self.build_headers(JSON_OR_EVENT_STREAM);
        let response = self.endpoint.send_request(Method::POST, None, headers, message).await?;
        if !response.status().is_success() {
            self.parse_error_response(response).await?;
        }
        Ok(())
    }

    pub fn post_in_background(self: &Arc<Self>, message: Bytes) {
        let session = self.clone();
        self.cleanup_tasks
            .spawn(async move { timeout(BACKGROUND_POST_TIMEOUT, session.post_message(message)).await });
    }

    /// Sends DELETE in the background, if the server assigned a session id.
    pub fn end_session(&self) {
        if self.session_id.get().is_none() {
            return;
        }
        let (endpoint, headers) = (self.endpoint.clone(), self.build_headers(JSON_OR_EVENT_STREAM));
        self.cleanup_tasks.spawn(async move {
            let _ = timeout(
                END_SESSION_TIMEOUT,
                endpoint.send_request(Method::DELETE, None, headers, Bytes::new()),
            )
            .await;
        });
    }

    fn build_headers(&self, media_types: &'static str) -> HeaderMap {
        let mut headers = build_request_headers(media_types);
        if let Some(version) = *self.version.lock() {
            headers.insert(&PROTOCOL_VERSION, HeaderValue::from_static(version.as_str()));
        }
        if let Some(session_id) = self.session_id.get() {
            headers.insert(&SESSION_ID, session_id.clone());
        }
        headers
    }

    /// Returns the JSON-RPC error in a response with an error status. If the session has expired, closes
    /// the connection.
    async fn parse_error_response(&self, response: Response<ResponseBody>) -> Result<Frame, UpstreamError> {
        let status = response.status();
        let body = read_short_body(response).await;
        if self.session_id.get().is_some() && is_session_expired(status, &body) {
            let error = UpstreamError::new(DeliveryStatus::InstanceClosed, "ended its session");
            self.demultiplexer.close_with_error(error.clone());
            return Err(error);
        }
        // These concern mcphub's own credentials or rate, so the caller is shown the status instead.
        let concerns_transport = matches!(status.as_u16(), 401 | 403 | 429);
        match Frame::parse_frame(body.clone()) {
            Ok(frame @ Frame::Response(_)) if !concerns_transport => Ok(frame),
            _ => Err(build_status_error(status, &body, &self.demultiplexer.launch.mask)),
        }
    }
}

/// The specification requires 404, but servers based on the TypeScript SDK's examples respond with 400.
fn is_session_expired(status: StatusCode, body: &[u8]) -> bool {
    if status != StatusCode::BAD_REQUEST {
        return status == StatusCode::NOT_FOUND;
    }
    let text = String::from_utf8_lossy(body).to_lowercase();
    let is_invalid_params_error = text.contains("-32602");
    !is_invalid_params_error
        && ["session id", "session-id", "not initialized"].iter().any(|phrase| text.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_request_expires_the_session_only_if_it_names_the_session() {
        assert!(is_session_expired(StatusCode::NOT_FOUND, b""));
        assert!(is_session_expired(StatusCode::BAD_REQUEST, b"No valid session ID provided"));
        assert!(!is_session_expired(StatusCode::BAD_REQUEST, b"invalid JSON"));
        assert!(!is_session_expired(
            StatusCode::BAD_REQUEST,
            br#"{"code":-32602,"message":"bad session id"}"#
        ));
        assert!(!is_session_expired(StatusCode::INTERNAL_SERVER_ERROR, b"session id"));
    }
}
