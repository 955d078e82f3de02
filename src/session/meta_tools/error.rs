//! The outcome of a meta-tool, and its form as a tool result.

use serde_json::{Value, json};

use crate::actor::ActorUnavailable;
use crate::protocol::Object;
use crate::proxy::tool_result::{build_error_result, build_text_result};
use crate::proxy::{CallError, ErrorSource, MetaToolResponse, RequestContext};
use crate::query_pool::QueryError;
use crate::spool::SpoolError;
use crate::store::StoreError;
use crate::view::LookupError;

pub type MetaToolResult = Result<Object, MetaToolError>;

#[derive(Debug, thiserror::Error)]
pub enum MetaToolError {
    #[error("`{0}` is required")]
    MissingArgument(&'static str),
    #[error("`{name}` must be {expected}")]
    InvalidArgument { name: &'static str, expected: &'static str },
    /// The arguments are well-formed, but cannot be used as they are. The text says how to correct them.
    #[error("{0}")]
    Usage(String),
    /// The same for a result that is unknown, expired, another caller's or out of scope.
    #[error("no result has this callId; it may have expired, so run the call again")]
    UnknownResult,
    #[error("the hub stopped while this call ran, so its outcome is unknown; check before you run it again")]
    UnknownOutcome,
    /// With the reason that was stored for the detached call.
    #[error("{0}")]
    DetachedCallFailed(String),
    #[error("the call was not started, because its result could not be stored: {0}")]
    CannotDetach(SpoolError),
    #[error("the stored result is damaged; run the call again")]
    DamagedResult,
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Spool(SpoolError),
    #[error(transparent)]
    Internal(#[from] ActorUnavailable),
}

impl MetaToolError {
    fn get_status(&self) -> &'static str {
        match self {
            Self::UnknownResult | Self::UnknownOutcome => "unknown",
            Self::DetachedCallFailed(_) => "failed",
            _ => "error",
        }
    }

    /// Whether the message may name paths or addresses of the host.
    fn has_host_details(&self) -> bool {
        let (Self::Spool(SpoolError::Store(error)) | Self::CannotDetach(SpoolError::Store(error))) = self
        else {
            return false;
        };
        !matches!(error, StoreError::DiskFull | StoreError::ChecksumMismatch)
    }
}

impl From<SpoolError> for MetaToolError {
    fn from(error: SpoolError) -> Self {
        match error {
            SpoolError::Store(StoreError::Removed) => Self::UnknownResult,
            error => Self::Spool(error),
        }
    }
}

impl From<StoreError> for MetaToolError {
    fn from(error: StoreError) -> Self {
        SpoolError::from(error).into()
    }
}

pub fn build_json_result(value: &Value) -> Object {
    build_text_result([value.to_string()])
}

/// An error becomes a result with `status` and `error`, which a model can act on.
pub fn build_response(request: &RequestContext, outcome: MetaToolResult) -> MetaToolResponse {
    let error = match outcome {
        Ok(result) => return MetaToolResponse { result, is_recorded: false },
        Err(error) => error,
    };
    let message = if error.has_host_details() && request.client.is_http_caller() {
        tracing::warn!("a meta-tool failed: {error}");
        "the store is unavailable, so nothing was done; retry later. An operator can read the details with `mcphub logs`".into()
    } else {
        error.to_string()
    };
    let is_recorded = matches!(&error, MetaToolError::Call(error) if matches!(error.get_source(), ErrorSource::Policy | ErrorSource::Upstream));
    MetaToolResponse {
        result: build_error_result(&json!({"status": error.get_status(), "error": message}).to_string()),
        is_recorded,
    }
}
