//! Stage 5: removes what the caller must not see from a response or an error.

use super::error::CallError;
use super::forward_request::UpstreamResponse;
use super::request_context::RequestContext;
use crate::protocol::{Object, RpcResult};

pub(super) enum RedactedResponse {
    Final(RpcResult),
    InputRequired(Object),
}

/// Masks the instance's secrets in a JSON-RPC error, and releases the lease.
pub(super) fn redact_response(response: UpstreamResponse) -> RedactedResponse {
    match response {
        UpstreamResponse::Final(response, lease) => {
            RedactedResponse::Final(response.map_err(|error| lease.instance.mask_error(error)))
        }
        UpstreamResponse::InputRequired(result) => RedactedResponse::InputRequired(result),
    }
}

/// An HTTP caller does not get the details of a server's failure, which can quote other callers' data.
pub(super) fn redact_error(request: &RequestContext, error: CallError) -> CallError {
    match error {
        CallError::Upstream { server, error } if request.client.is_http_caller() => {
            CallError::Upstream { server, error: error.redact_details() }
        }
        error => error,
    }
}
