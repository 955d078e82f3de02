//! Why a call ended without a result, and how a client is told.

use std::time::Duration;

use rmcp::model::ErrorCode;
use serde_json::json;

use super::tool_result::build_error_result;
use crate::actor::ActorUnavailable;
use crate::config::{ByteSize, ConfigDuration, Rate, ServerName};
use crate::protocol::{Json, ProtocolGeneration, RpcError, RpcResult};
use crate::text::format_count;
use crate::upstream::{DeliveryStatus, UpstreamError};
use crate::view::LookupError;

/// JSON-RPC reserves this range of codes for errors of the server, and MCP gives this one no meaning.
const LIMIT_ERROR_CODE: ErrorCode = ErrorCode(-32000);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("mcphub is stopping; retry in a moment")]
    Stopping,
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    UnknownTool(#[from] LookupError),
    #[error("unknown prompt `{0}`; prompts/list has those in scope")]
    UnknownPrompt(String),
    /// The same for a resource that does not exist and for one that is out of scope.
    #[error("Resource not found")]
    UnknownResource(String),
    #[error("unknown task")]
    UnknownTask,
    #[error("the header {0} does not match the arguments")]
    HeaderMismatch(String),
    #[error("this requestState is invalid, expired or already used; start the request again")]
    InvalidRequestState,
    /// With the reason that policy gives.
    #[error("{0}")]
    Denied(String),
    /// The server could not be reached, or did not answer.
    #[error("{}", error.format_message(server))]
    Upstream { server: ServerName, error: UpstreamError },
    #[error(
        "server {server} timed out: no reply within {}, so the call was cancelled\n\
         The outcome of the call is unknown; it was not sent again.",
        ConfigDuration(*timeout)
    )]
    Timeout { server: ServerName, timeout: Duration },
    /// The server asked for input, and the client answered with an error.
    #[error("server {server} needs {method}, which the client refused: {error}")]
    InputRefused { server: ServerName, method: String, error: RpcError },
    /// The server's own JSON-RPC error.
    #[error("{0}")]
    ErrorResponse(RpcError),
    #[error(transparent)]
    Internal(#[from] ActorUnavailable),
}

/// A limit of the caller that the call would exceed.
#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("too many calls at once (max_concurrent is {0}); retry when one has finished, or in 1 second")]
    Concurrency(usize),
    #[error("too many subscriptions (the limit for this caller is {0}); unsubscribe from one first")]
    Subscriptions(usize),
    #[error("the rate limit of {rate} is reached; retry in {}", format_count(wait.as_secs_f64().ceil() as usize, "second"))]
    Rate { rate: Rate, wait: Duration },
    #[error("the token's stored rate limit `{0}` is invalid; revoke the token and create a new one")]
    InvalidRate(String),
    #[error(
        "too many bytes are held for calls in flight, detached calls and unread replies (the limit `{key}` is {limit}); \
         retry when some have finished"
    )]
    Bytes { key: &'static str, limit: ByteSize },
}

/// Which party caused an error.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorSource {
    /// The request is malformed, or names something that does not exist.
    Client,
    /// A limit or an access decision refused the request.
    Policy,
    /// The server failed, or the exchange with it did.
    Upstream,
    Gateway,
}

impl CallError {
    pub fn get_source(&self) -> ErrorSource {
        match self {
            Self::UnknownTool(_)
            | Self::UnknownPrompt(_)
            | Self::UnknownResource(_)
            | Self::UnknownTask
            | Self::HeaderMismatch(_)
            | Self::InvalidRequestState => ErrorSource::Client,
            Self::Limit(_) | Self::Denied(_) => ErrorSource::Policy,
            Self::Upstream { .. }
            | Self::Timeout { .. }
            | Self::InputRefused { .. }
            | Self::ErrorResponse(_) => ErrorSource::Upstream,
            Self::Stopping | Self::Internal(_) => ErrorSource::Gateway,
        }
    }

    /// Whether the request may be sent to another instance: it did not run, and failed only because its instance had
    /// ended.
    pub fn is_retry_safe(&self) -> bool {
        matches!(self, Self::Upstream { error, .. } if error.delivery == DeliveryStatus::InstanceClosed)
    }

    /// The cause for usage reports. It never contains text from a server or a client, which may quote arguments.
    pub(super) fn format_cause(&self) -> String {
        match self {
            Self::Upstream { error, .. } => error.get_cause().into(),
            Self::Timeout { .. } => "timed out".into(),
            Self::InputRefused { .. } => "needs input that the client refused".into(),
            Self::ErrorResponse(error) => format_error_cause(error),
            other => other.to_string(),
        }
    }

    /// The response to `tools/call`. What a model can act on is a result, since some clients repeat a call after a
    /// JSON-RPC error or hide that error from the model.
    pub fn into_tool_response(self, generation: ProtocolGeneration) -> RpcResult {
        let is_protocol_error = self.get_source() == ErrorSource::Client
            || matches!(self, Self::ErrorResponse(_) | Self::Internal(_));
        if is_protocol_error {
            Err(self.into_rpc_error(generation))
        } else {
            Ok(build_error_result(&self.to_string()))
        }
    }

    /// The response to a method whose results cannot express failure.
    pub fn into_rpc_error(self, generation: ProtocolGeneration) -> RpcError {
        let not_found_code = match generation {
            ProtocolGeneration::Modern => ErrorCode::INVALID_PARAMS,
            ProtocolGeneration::Legacy => ErrorCode::RESOURCE_NOT_FOUND,
        };
        let code = match self {
            Self::ErrorResponse(error) => return error,
            Self::UnknownResource(ref uri) => {
                let data = Json::from_value(&json!({"uri": uri}));
                return RpcError::new(not_found_code, self.to_string()).with_member("data", &data);
            }
            Self::Stopping | Self::Limit(_) => LIMIT_ERROR_CODE,
            Self::HeaderMismatch(_) => ErrorCode::HEADER_MISMATCH,
            Self::UnknownTool(_)
            | Self::UnknownPrompt(_)
            | Self::UnknownTask
            | Self::InvalidRequestState
            | Self::Denied(_) => ErrorCode::INVALID_PARAMS,
            Self::Upstream { .. } | Self::Timeout { .. } | Self::InputRefused { .. } | Self::Internal(_) => {
                ErrorCode::INTERNAL_ERROR
            }
        };
        RpcError::new(code, self.to_string())
    }
}

/// The cause for usage reports of a call that the server answered with `error`.
pub(super) fn format_error_cause(error: &RpcError) -> String {
    format!("answered with error {}", error.get_code().0)
}

impl From<ActorUnavailable> for RpcError {
    fn from(error: ActorUnavailable) -> Self {
        Self::new_internal(error.to_string())
    }
}
