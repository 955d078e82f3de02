//! The errors with which the listener rejects a request before it reaches a session, and their statuses.

use std::time::Duration;

use http::header::{ALLOW, CONNECTION, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use rmcp::model::ErrorCode;

use super::auth::AuthError;
use super::connection_limit::ConnectionLimitError;
use super::response::{ResponseBody, build_json_response};
use crate::config::ConfigDuration;
use crate::protocol::{self, Json, MAX_MESSAGE_BYTES, MalformedMessage, RpcError};
use crate::proxy::LimitError;
use crate::store::StoreError;

pub const ALLOWED_METHODS: HeaderValue = HeaderValue::from_static("GET, POST, DELETE");

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("this Host is not allowed; add it to `allowed_hosts` in the config")]
    HostNotAllowed,
    #[error("this Origin is not allowed; add it to `allowed_origins` in the config")]
    OriginNotAllowed,
    #[error("{0}; {hint}", hint = .0.get_hint())]
    Auth(#[from] AuthError),
    #[error(
        "cannot verify the token: PostgreSQL has been unreachable for longer than `store_grace` ({0}); retry later"
    )]
    StoreGraceExpired(ConfigDuration),
    #[error("{0}; retry later")]
    Store(#[from] StoreError),
    #[error(transparent)]
    TooManyConnections(#[from] ConnectionLimitError),
    #[error("metrics cover every caller; use a token with no agent and no profile")]
    MetricsForbidden,
    #[error("there is no such endpoint; use /mcp, /mcp/p/PROFILE or /mcp/s/SERVER")]
    UnknownEndpoint,
    #[error("send MCP messages by POST; GET and DELETE need an Mcp-Session-Id")]
    MethodNotAllowed,
    #[error("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    BodyTooLarge,
    #[error("the request body stalled: no data arrived for {} seconds", .0.as_secs())]
    BodyStalled(Duration),
    #[error("cannot read the request body: {0}")]
    BodyUnreadable(hyper::Error),
    #[error("send `initialize` first and then its Mcp-Session-Id header, or use protocol version 2026-07-28")]
    MissingSession,
    #[error("this session is unknown or has expired; send `initialize` again")]
    UnknownSession,
    #[error(
        "too many sessions (the limit is {identity_limit} for a token and {total_limit} in all); end some \
         with DELETE, or wait for them to expire"
    )]
    TooManySessions { identity_limit: usize, total_limit: usize },
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// An invalid message or `Mcp-*` header, for which MCP specifies the JSON-RPC error.
    #[error("{}", .0.error)]
    InvalidMessage(MalformedMessage),
}

impl HttpError {
    fn get_status(&self) -> StatusCode {
        match self {
            Self::Auth(error) => error.get_status(),
            Self::BodyUnreadable(_) | Self::MissingSession | Self::InvalidMessage(_) => {
                StatusCode::BAD_REQUEST
            }
            Self::HostNotAllowed | Self::OriginNotAllowed | Self::MetricsForbidden => StatusCode::FORBIDDEN,
            Self::UnknownEndpoint | Self::UnknownSession => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyStalled(_) => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooManySessions { .. } | Self::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::StoreGraceExpired(_) | Self::Store(_) | Self::TooManyConnections(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }

    /// The response has a JSON-RPC error as its body.
    pub fn into_response(self) -> Response<ResponseBody> {
        let rpc_response = match &self {
            Self::InvalidMessage(MalformedMessage { id, error }) => {
                protocol::Response { id: id.clone(), outcome: Err(error.clone()) }
            }
            _ => protocol::Response {
                id: Json::NULL,
                outcome: Err(RpcError::new(ErrorCode::INVALID_REQUEST, self.to_string())),
            },
        };
        let mut response = build_json_response(self.get_status(), rpc_response.to_bytes());
        let close = (CONNECTION, HeaderValue::from_static("close"));
        let headers = response.headers_mut();
        match self {
            Self::MethodNotAllowed => headers.extend([(ALLOW, ALLOWED_METHODS)]),
            Self::Limit(_) => headers.extend([(RETRY_AFTER, HeaderValue::from_static("1"))]),
            Self::BodyStalled(_) => headers.extend([close]),
            Self::TooManyConnections(_) => {
                headers.extend([close, (RETRY_AFTER, HeaderValue::from_static("1"))])
            }
            _ => {}
        }
        response
    }
}
