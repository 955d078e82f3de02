//! Adapts a request's `_meta` and HTTP headers to the server's protocol generation, and sends it.

use std::sync::{Arc, LazyLock};

use http::HeaderMap;

use super::connection::Connection;
use super::demultiplexer::CallerIds;
use super::pending_request::PendingRequest;
use crate::protocol::headers::{self, ParamHeader};
use crate::protocol::{Capabilities, Json, LogLevel, McpVersion, Object, ProtocolGeneration, meta};
use crate::upstream::error::UpstreamError;

static MODERN_VERSION: LazyLock<Json> =
    LazyLock::new(|| Json::from_value(&McpVersion::MODERN.to_rmcp_version()));
static HUB_CLIENT_INFO: LazyLock<Json> =
    LazyLock::new(|| Json::from_value(&meta::build_implementation_info()));

#[derive(Clone, Copy)]
pub struct OutgoingRequest<'a> {
    pub method: &'a str,
    pub params: &'a Object,
    /// The members of `params` to replace, or with `None` to remove.
    pub param_overrides: &'a [(&'a str, Option<&'a Json>)],
    /// The arguments that the tool's schema mirrors in HTTP headers.
    pub param_headers: &'a [ParamHeader],
    /// `None` for mcphub's own requests.
    pub caller: Option<RequestCaller<'a>>,
}

#[derive(Clone, Copy)]
pub struct RequestCaller<'a> {
    pub ids: CallerIds,
    pub capabilities: &'a Capabilities,
    pub log_level: Option<LogLevel>,
}

impl<'a> OutgoingRequest<'a> {
    /// A request that mcphub sends for itself.
    pub fn new_internal(method: &'a str, params: &'a Object) -> Self {
        Self { method, params, param_overrides: &[], param_headers: &[], caller: None }
    }
}

pub fn send_request(
    connection: &Arc<Connection>,
    generation: ProtocolGeneration,
    request: OutgoingRequest,
) -> Result<PendingRequest, UpstreamError> {
    let pending_request = PendingRequest::new(connection, request.caller.map(|caller| caller.ids))?;
    let meta = build_request_meta(generation, &request, pending_request.get_id());
    let changes = [request.param_overrides, &[("_meta", meta.as_ref().map(Object::as_json))]].concat();
    pending_request.send_request(request.method, request.params, &changes, |header_map, params| {
        if generation == ProtocolGeneration::Modern {
            add_routing_headers(header_map, &request, params);
        }
    })
}

/// Adds the headers in which 2026-07-28 repeats the method and parts of `params`, as they are sent.
fn add_routing_headers(header_map: &mut HeaderMap, request: &OutgoingRequest, params: &Object) {
    header_map.insert(headers::METHOD.clone(), headers::encode_value(request.method));
    if let Some(name) = headers::get_target_name(request.method, params) {
        header_map.insert(headers::NAME.clone(), headers::encode_value(&name));
    }
    for header in request.param_headers {
        if let Some(value) =
            params.get_member("arguments").and_then(|arguments| header.format_argument(&arguments))
        {
            header_map.insert(header.name.clone(), headers::encode_value(&value));
        }
    }
}

/// The caller's `_meta`, with the protocol's own keys set for a modern server and removed for a legacy
/// one. The progress token becomes `request_id`, because two callers may have chosen the same token.
fn build_request_meta(
    generation: ProtocolGeneration,
    request: &OutgoingRequest,
    request_id: u64,
) -> Option<Object> {
    let is_modern = generation == ProtocolGeneration::Modern;
    let caller_meta = request.params.get_object("_meta").or_else(|| is_modern.then(Object::default))?;
    let progress_token =
        caller_meta.contains_key(meta::PROGRESS_TOKEN).then(|| Json::from_value(&request_id));
    let log_level = request.caller.and_then(|caller| caller.log_level).map(|level| Json::from_value(&level));
    let capabilities =
        request.caller.map_or(Json::EMPTY_OBJECT, |caller| caller.capabilities.as_json().clone());
    let client_info = caller_meta.get_member(meta::CLIENT_INFO);
    let meta = caller_meta.with_changes(&[
        (meta::PROGRESS_TOKEN, progress_token.as_ref()),
        (meta::PROTOCOL_VERSION, is_modern.then_some(&*MODERN_VERSION)),
        (meta::CLIENT_CAPABILITIES, is_modern.then_some(&capabilities)),
        (meta::CLIENT_INFO, is_modern.then(|| client_info.as_ref().unwrap_or(&HUB_CLIENT_INFO))),
        (meta::LOG_LEVEL, log_level.as_ref().filter(|_| is_modern)),
    ]);
    (!meta.is_empty()).then_some(meta)
}
