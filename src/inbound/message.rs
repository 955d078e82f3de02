//! A client's message, which is one frame or a JSON-RPC batch, and its reply. Both listeners use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use http::HeaderMap;
use rmcp::model::ErrorCode;

use crate::protocol::{
    Frame, Json, MAX_BATCH_LENGTH, MAX_MESSAGE_BYTES, MalformedMessage, Request, Response, RpcError,
    SendQueue, replace_line_breaks, run_blocking_if_large,
};
use crate::proxy::BytePermit;
use crate::proxy::tool_result::build_error_result;
use crate::session::{Client, ClientResponse};

/// The bytes reserved in a batch's reply for each response, apart from its id. They fit the envelope
/// and a small payload, such as the error that replaces a response that is too large.
const RESERVED_RESPONSE_BYTES: usize = 512;
/// The part of [`RESERVED_RESPONSE_BYTES`] that is for the payload.
const RESERVED_PAYLOAD_BYTES: usize = RESERVED_RESPONSE_BYTES - 64;

/// A smaller payload is cheaper to copy than to write as a separate chunk.
const MIN_ZERO_COPY_BYTES: usize = 4 << 10;

type BatchItem = Result<Frame, MalformedMessage>;

pub enum ClientMessage {
    Single(Frame),
    /// Parsing stops after one item more than [`MAX_BATCH_LENGTH`].
    Batch(Vec<BatchItem>),
}

pub struct ClientReply {
    pub content: ReplyContent,
    /// They count the reply toward the byte budget until the client has read it.
    held_bytes: Vec<BytePermit>,
}

pub enum ReplyContent {
    Single(Response),
    Batch(Vec<Response>),
}

/// Resolves to `None` if the request was cancelled.
pub type PendingReply = BoxFuture<'static, Option<ClientReply>>;

/// Why a batch is rejected as a whole.
#[derive(Debug, thiserror::Error)]
enum BatchError {
    #[error(
        "a batch needs protocol version 2025-03-26 and 1 to {MAX_BATCH_LENGTH} messages; send them one at a time"
    )]
    Unsupported,
    #[error(
        "the ids of this batch would take its reply over the limit of {} MiB; use shorter ids",
        MAX_MESSAGE_BYTES >> 20
    )]
    IdsTooLarge,
}

impl ClientMessage {
    pub async fn parse_message(bytes: Bytes) -> Result<Self, MalformedMessage> {
        run_blocking_if_large(bytes.len(), || match Frame::split_batch(&bytes) {
            Some(items) => {
                let frames = items.map(|item| Frame::parse_frame(item.as_bytes().clone()));
                Ok(Self::Batch(frames.take(MAX_BATCH_LENGTH + 1).collect()))
            }
            None => Frame::parse_frame(bytes).map(Self::Single),
        })
        .await
    }

    /// Returns `None` for a batch, a notification or a response.
    pub fn as_request(&self) -> Option<&Request> {
        if let Self::Single(frame) = self { frame.as_request() } else { None }
    }

    /// Passes the message to `client`. Notifications and server requests that arise while it runs go to
    /// `send_queue`. `headers` are those of a 2026-07-28 request over HTTP. `admitted_bytes` is the message's permit, if it has one. Returns `None` if the message
    /// needs no reply.
    pub fn dispatch_to_client(
        self,
        client: &Arc<Client>,
        send_queue: &Arc<SendQueue>,
        headers: Option<HeaderMap>,
        admitted_bytes: Option<Arc<BytePermit>>,
    ) -> Option<PendingReply> {
        match self {
            Self::Single(frame) => {
                let pending_response = client.handle_frame(frame, send_queue, headers, admitted_bytes)?;
                Some(pending_response.map(|response| response.map(ClientReply::from)).boxed())
            }
            Self::Batch(items) => match validate_batch(&items, client) {
                Ok(budget) => dispatch_batch(items, Arc::new(budget), client, send_queue, admitted_bytes),
                Err(error) => {
                    let error = RpcError::new(ErrorCode::INVALID_REQUEST, error.to_string());
                    let response = Response { id: Json::NULL, outcome: Err(error) };
                    let reply =
                        ClientReply { content: ReplyContent::Single(response), held_bytes: Vec::new() };
                    Some(std::future::ready(Some(reply)).boxed())
                }
            },
        }
    }
}

fn validate_batch(items: &[BatchItem], client: &Client) -> Result<ReplyBudget, BatchError> {
    let supports_batches = client.get_handshake().is_some_and(|(version, _)| version.supports_batches());
    if !supports_batches || !(1..=MAX_BATCH_LENGTH).contains(&items.len()) {
        return Err(BatchError::Unsupported);
    }
    ReplyBudget::for_batch(items).ok_or(BatchError::IdsTooLarge)
}

/// Runs the requests among `items` concurrently, and collects their responses in order.
fn dispatch_batch(
    items: Vec<BatchItem>,
    budget: Arc<ReplyBudget>,
    client: &Arc<Client>,
    send_queue: &Arc<SendQueue>,
    admitted_bytes: Option<Arc<BytePermit>>,
) -> Option<PendingReply> {
    let dispatch_item = |item: BatchItem| {
        let is_tool_call = matches!(&item, Ok(Frame::Request(request)) if request.method == "tools/call");
        let pending_response = match item {
            Ok(frame) => client.handle_frame(frame, send_queue, None, admitted_bytes.clone())?.boxed(),
            Err(malformed) => std::future::ready(Some(ClientResponse {
                response: malformed.into_response(),
                held_bytes: None,
            }))
            .boxed(),
        };
        let budget = budget.clone();
        Some(pending_response.map(move |response| Some(budget.fit_response(response?, is_tool_call))))
    };
    let pending_responses: Vec<_> = items.into_iter().filter_map(dispatch_item).collect();
    if pending_responses.is_empty() {
        return None;
    }
    let pending_reply = join_all(pending_responses).map(|responses| {
        // A cancelled request has no response.
        let (responses, held_bytes): (Vec<_>, Vec<_>) =
            responses.into_iter().flatten().map(|response| (response.response, response.held_bytes)).unzip();
        let held_bytes = held_bytes.into_iter().flatten().collect();
        (!responses.is_empty()).then_some(ClientReply { content: ReplyContent::Batch(responses), held_bytes })
    });
    Some(pending_reply.boxed())
}

/// The bytes that a batch's responses may still take beyond their reservations, so that the reply is
/// within [`MAX_MESSAGE_BYTES`].
struct ReplyBudget(AtomicUsize);

impl ReplyBudget {
    /// `None` if the reservations alone exceed the limit.
    fn for_batch(items: &[BatchItem]) -> Option<Self> {
        let get_reserved_bytes = |item: &BatchItem| match item {
            Ok(Frame::Request(Request { id, .. })) | Err(MalformedMessage { id, .. }) => {
                id.get_size_bytes() + RESERVED_RESPONSE_BYTES
            }
            Ok(_) => 0,
        };
        let remaining_bytes = MAX_MESSAGE_BYTES.checked_sub(items.iter().map(get_reserved_bytes).sum())?;
        Some(Self(remaining_bytes.into()))
    }

    /// Charges `response` to the budget or, if it does not fit, drops it and returns an error instead.
    fn fit_response(&self, counted_response: ClientResponse, is_tool_call: bool) -> ClientResponse {
        let ClientResponse { response, held_bytes } = counted_response;
        let excess_bytes = response.get_payload().get_size_bytes().saturating_sub(RESERVED_PAYLOAD_BYTES);
        if self.0.try_update(Relaxed, Relaxed, |bytes| bytes.checked_sub(excess_bytes)).is_ok() {
            return ClientResponse { response, held_bytes };
        }
        let reason = format!(
            "the request ran, but its response was dropped because the reply to this batch would exceed the \
             limit of {} MiB; send requests with large responses one at a time",
            MAX_MESSAGE_BYTES >> 20
        );
        // Some clients repeat a tool call after a JSON-RPC error, so a tool call fails as a result.
        let outcome =
            if is_tool_call { Ok(build_error_result(&reason)) } else { Err(RpcError::new_internal(reason)) };
        ClientResponse { response: Response { id: response.id, outcome }, held_bytes: None }
    }
}

impl ReplyContent {
    fn to_bytes(&self) -> Bytes {
        match self {
            Self::Single(response) => response.to_bytes(),
            Self::Batch(responses) => {
                let mut chunks = vec![Bytes::from_static(b"[")];
                for (index, response) in responses.iter().enumerate() {
                    if index > 0 {
                        chunks.push(Bytes::from_static(b","));
                    }
                    chunks.extend(response.to_chunks());
                }
                chunks.push(Bytes::from_static(b"]"));
                chunks.concat().into()
            }
        }
    }
}

impl From<ClientResponse> for ClientReply {
    fn from(ClientResponse { response, held_bytes }: ClientResponse) -> Self {
        Self { content: ReplyContent::Single(response), held_bytes: held_bytes.into_iter().collect() }
    }
}

impl ClientReply {
    /// The encoded reply is the concatenation of the chunks, some of which may be empty.
    pub fn into_chunks(self) -> [Bytes; 3] {
        let [prefix, payload, suffix] = match &self.content {
            ReplyContent::Single(response)
                if response.get_payload().get_size_bytes() > MIN_ZERO_COPY_BYTES =>
            {
                response.to_chunks()
            }
            content => [Bytes::new(), content.to_bytes(), Bytes::new()],
        };
        [prefix, attach_permits(payload, self.held_bytes), suffix]
    }

    /// Queues the reply or, if `send_queue` is full, an error for each of its responses. Returns false
    /// if the queue rejects that too.
    pub fn enqueue_reply(self, send_queue: &SendQueue) -> bool {
        // The queue's reader would replace line breaks in a copy, which would not hold the permits.
        let line = replace_line_breaks(self.content.to_bytes());
        if send_queue.send_message(attach_permits(line, self.held_bytes)) {
            return true;
        }
        let replace_with_error = |response: Response| {
            let reason =
                "the reply was dropped, because this client has left more than the limit of 128 MiB unread";
            Response { id: response.id, outcome: Err(RpcError::new_internal(reason)) }
        };
        let error_reply = match self.content {
            ReplyContent::Single(response) => ReplyContent::Single(replace_with_error(response)),
            ReplyContent::Batch(responses) => {
                ReplyContent::Batch(responses.into_iter().map(replace_with_error).collect())
            }
        };
        send_queue.send_message(error_reply.to_bytes())
    }
}

fn attach_permits(bytes: Bytes, permits: Vec<BytePermit>) -> Bytes {
    permits.into_iter().fold(bytes, |bytes, permit| permit.attach_to(bytes))
}
