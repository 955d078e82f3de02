//! Validates the `Mcp-*` headers of a request against its body.

use http::{HeaderMap, HeaderName};
use rmcp::model::ErrorCode;

use super::error::HttpError;
use crate::protocol::{
    Json, MalformedMessage, McpVersion, ProtocolGeneration, Request, RpcError, headers, meta,
};
use crate::proxy::build_unsupported_version_error;

/// Returns the protocol generation of a POST. `request` is its body, if that is a single request.
pub fn validate_post_headers(
    header_map: &HeaderMap,
    request: Option<&Request>,
) -> Result<ProtocolGeneration, HttpError> {
    detect_generation(header_map, request).map_err(|error| {
        let id = request.map_or(Json::NULL, |request| request.id.clone());
        HttpError::InvalidMessage(MalformedMessage { id, error })
    })
}

/// For a request without a body, such as GET or DELETE.
pub fn validate_bodiless_headers(header_map: &HeaderMap) -> Result<(), HttpError> {
    reject_conflicting_headers(header_map)
        .map_err(|error| HttpError::InvalidMessage(MalformedMessage { id: Json::NULL, error }))
}

fn detect_generation(
    header_map: &HeaderMap,
    request: Option<&Request>,
) -> Result<ProtocolGeneration, RpcError> {
    reject_conflicting_headers(header_map)?;
    let header_version = get_header_text(header_map, &headers::PROTOCOL_VERSION);
    let request_meta = request.and_then(|request| request.params.get_object("_meta"));
    let body_version =
        request_meta.as_ref().and_then(|request_meta| request_meta.get_str(meta::PROTOCOL_VERSION));
    match (request, body_version) {
        (Some(request), Some(body_version)) => {
            if header_version != Some(&body_version) {
                return Err(build_mismatch_error("MCP-Protocol-Version"));
            }
            let generation = parse_generation(&body_version)?;
            if generation == ProtocolGeneration::Modern {
                check_routing_headers(header_map, request)?;
            }
            Ok(generation)
        }
        // The handshake negotiates the version, so its header is ignored.
        (Some(request), None) if request.method == "initialize" => Ok(ProtocolGeneration::Legacy),
        _ => header_version.map_or(Ok(ProtocolGeneration::Legacy), parse_generation),
    }
}

fn parse_generation(version: &str) -> Result<ProtocolGeneration, RpcError> {
    McpVersion::parse_version(version)
        .map(McpVersion::get_generation)
        .ok_or_else(|| build_unsupported_version_error(version))
}

/// Checks that `Mcp-Method` and `Mcp-Name` equal their counterparts in `request`.
fn check_routing_headers(header_map: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    if get_header_text(header_map, &headers::METHOD) != Some(&request.method) {
        return Err(build_mismatch_error("Mcp-Method"));
    }
    if let Some(target_name) = headers::get_target_name(&request.method, &request.params)
        && header_map.get(&headers::NAME).and_then(headers::decode_value) != Some(target_name)
    {
        return Err(build_mismatch_error("Mcp-Name"));
    }
    Ok(())
}

fn reject_conflicting_headers(header_map: &HeaderMap) -> Result<(), RpcError> {
    match headers::find_conflicting_header(header_map) {
        Some(name) => Err(RpcError::new(
            ErrorCode::HEADER_MISMATCH,
            format!("the {name} header is repeated with different values; send it once"),
        )),
        None => Ok(()),
    }
}

/// A value that is not ASCII is returned as the empty string, which matches nothing.
fn get_header_text<'a>(header_map: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    header_map.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn build_mismatch_error(header_name: &str) -> RpcError {
    RpcError::new(
        ErrorCode::HEADER_MISMATCH,
        format!("the {header_name} header is missing or does not match the body"),
    )
}
