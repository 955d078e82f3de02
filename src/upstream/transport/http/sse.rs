//! The HTTP+SSE transport of protocol version 2024-11-05. The server sends all messages on one GET
//! response, whose first event has the URL to which the client posts its own.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::uri::PathAndQuery;

use super::endpoint::{EVENT_STREAM, Endpoint, JSON_OR_EVENT_STREAM, build_request_headers};
use super::error_response::{build_status_error, read_short_body};
use super::messages::MessageReader;
use crate::protocol::{Frame, SendQueue};
use crate::upstream::error::{DeliveryStatus, UpstreamError};
use crate::upstream::transport::demultiplexer::Demultiplexer;

/// Returns the queue of messages to post. The server's messages go to `demultiplexer`.
pub async fn connect_sse(
    endpoint: Arc<Endpoint>,
    demultiplexer: &Arc<Demultiplexer>,
) -> Result<Arc<SendQueue>, UpstreamError> {
    let response =
        endpoint.send_request(Method::GET, None, build_request_headers(EVENT_STREAM), Bytes::new()).await?;
    let status = response.status();
    if !status.is_success() {
        return Err(build_status_error(status, &read_short_body(response).await, &demultiplexer.launch.mask));
    }
    let mut reader = MessageReader::new(response);
    let first_event = match &mut reader {
        MessageReader::Events(events) => events.read_event().await?,
        MessageReader::Json(_) => None,
    };
    let Some(endpoint_event) = first_event.filter(|event| event.event_type == "endpoint") else {
        return Err(UpstreamError::not_sent("sent no `endpoint` event; try `transport: http`"));
    };
    let post_path = endpoint.resolve_reference(endpoint_event.data.trim())?;

    let send_queue = Arc::<SendQueue>::default();
    let (task_queue, demultiplexer) = (send_queue.clone(), demultiplexer.clone());
    tokio::spawn(demultiplexer.closed.clone().run_until_cancelled_owned(async move {
        let error = tokio::select! {
            error = route_events(reader, &demultiplexer) => error,
            error = post_messages(&task_queue, &endpoint, &post_path, &demultiplexer) => error,
        };
        demultiplexer.close_with_error(error);
    }));
    Ok(send_queue)
}

/// Returns why the stream ended.
async fn route_events(mut reader: MessageReader, demultiplexer: &Demultiplexer) -> UpstreamError {
    loop {
        match reader.read_message().await {
            Ok(Some(bytes)) => match Frame::parse_async(bytes.clone()).await {
                Ok(frame) => demultiplexer.route_frame(frame),
                Err(malformed) => demultiplexer.route_malformed_message(malformed, &bytes),
            },
            Ok(None) => return UpstreamError::outcome_unknown("closed its event stream"),
            Err(error) => return error,
        }
    }
}

/// Posts one message at a time, which preserves their order. A server accepts each before executing it.
async fn post_messages(
    send_queue: &SendQueue,
    endpoint: &Endpoint,
    path: &PathAndQuery,
    demultiplexer: &Demultiplexer,
) -> UpstreamError {
    while let Some(message) = send_queue.receive_item().await {
        let headers = build_request_headers(JSON_OR_EVENT_STREAM);
        let response = match endpoint.send_request(Method::POST, Some(path), headers, message.clone()).await {
            Ok(response) => response,
            // This error goes to every pending request, including those that the server has accepted.
            Err(error) => return error.with_delivery(DeliveryStatus::Unknown),
        };
        let status = response.status();
        let body = read_short_body(response).await;
        if !status.is_success()
            && let Ok(Frame::Request(request)) = Frame::parse_frame(message)
        {
            let error = build_status_error(status, &body, &demultiplexer.launch.mask);
            demultiplexer.log_line(&format!("({}) the server {error}", request.method));
            demultiplexer.fail_request(&request.id, error);
        }
    }
    UpstreamError::outcome_unknown("was stopped")
}
