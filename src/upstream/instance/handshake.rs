//! Negotiates the protocol version: with `server/discover` in 2026-07-28, and with `initialize` before it.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use tokio::time::timeout;

use crate::config::Protocol;
use crate::protocol::ProtocolGeneration::{self, Legacy, Modern};
use crate::protocol::{Capabilities, Json, McpVersion, Object, RpcError, RpcResult, meta};
use crate::text::truncate_bytes;
use crate::upstream::error::{DeliveryStatus, UpstreamError};
use crate::upstream::transport::{Connection, OutgoingRequest, PendingRequest, send_request};

/// Some legacy servers never reply to an unknown method such as `server/discover`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct HandshakeResult {
    pub generation: ProtocolGeneration,
    /// The generation to try first for the next instance.
    pub preferred_generation: ProtocolGeneration,
    /// The server's capabilities.
    pub capabilities: Object,
    pub instructions: String,
}

impl HandshakeResult {
    fn new(generation: ProtocolGeneration, result: &Object) -> Self {
        let capabilities = result.get_member("capabilities").and_then(|json| json.to_detached().as_object());
        Self {
            generation,
            preferred_generation: generation,
            capabilities: capabilities.unwrap_or_default(),
            instructions: result.get_str("instructions").unwrap_or_default().into(),
        }
    }

    /// Whether the server declares `feature`, such as `listChanged`, under `capability`.
    pub fn declares_feature(&self, capability: &str, feature: &str) -> bool {
        self.capabilities
            .get_object(capability)
            .is_some_and(|features| features.get_bool(feature) == Some(true))
    }
}

/// With `protocol: auto`, tries `first_generation` and then the other. `capabilities` are the client's.
pub(super) async fn negotiate_protocol(
    connection: &Arc<Connection>,
    first_generation: ProtocolGeneration,
    capabilities: &Capabilities,
) -> Result<HandshakeResult, UpstreamError> {
    let try_generation = async |generation| match generation {
        Legacy => initialize_session(connection, capabilities).await,
        Modern => parse_discover_reply(connection, send_probe(connection)?.wait_for_reply().await?),
    };
    let launch = &connection.demultiplexer.launch;
    let second_generation = match (launch.protocol, first_generation) {
        (Protocol::Legacy, _) => return try_generation(Legacy).await,
        (Protocol::Modern, _) => return try_generation(Modern).await,
        (Protocol::Auto, Modern) if launch.has_shared_channel() => {
            return probe_with_fallback(connection, capabilities).await;
        }
        (Protocol::Auto, Modern) => Legacy,
        (Protocol::Auto, Legacy) => Modern,
    };
    let first_error = match try_generation(first_generation).await {
        Err(error) if !matches!(error.delivery, DeliveryStatus::NotSent | DeliveryStatus::LoginRequired) => {
            error
        }
        result => return result,
    };
    match try_generation(second_generation).await {
        // The error for `initialize` is reported, since most servers reject `server/discover` as unknown.
        Err(_) if first_generation == Legacy => Err(first_error),
        result => result,
    }
}

/// A probe without a reply means a legacy server or a slow start. So `initialize` is sent as well, and
/// the server may reply to both.
async fn probe_with_fallback(
    connection: &Arc<Connection>,
    capabilities: &Capabilities,
) -> Result<HandshakeResult, UpstreamError> {
    let mut probe = send_probe(connection)?;
    let probe_timeout = PROBE_TIMEOUT.min(connection.demultiplexer.launch.connect_timeout / 2);
    if let Ok(reply) = timeout(probe_timeout, probe.wait_for_reply()).await {
        return match parse_discover_reply(connection, reply?) {
            Ok(handshake) => Ok(handshake),
            Err(_) => initialize_session(connection, capabilities).await,
        };
    }

    let legacy_result = initialize_session(connection, capabilities).await;
    let late_reply_timeout = if legacy_result.is_ok() { Duration::ZERO } else { probe_timeout };
    let modern_handshake = match timeout(late_reply_timeout, probe.wait_for_reply()).await {
        Ok(Ok(reply)) => parse_discover_reply(connection, reply).ok(),
        _ => None,
    };
    match (legacy_result, modern_handshake) {
        (Ok(handshake), Some(_)) => Ok(HandshakeResult { preferred_generation: Modern, ..handshake }),
        (Err(_), Some(handshake)) => Ok(handshake),
        (legacy_result, None) => legacy_result,
    }
}

fn send_probe(connection: &Arc<Connection>) -> Result<PendingRequest, UpstreamError> {
    connection.set_protocol_version(Some(McpVersion::MODERN));
    send_request(connection, Modern, OutgoingRequest::new_internal("server/discover", &Object::default()))
}

fn parse_discover_reply(connection: &Connection, reply: RpcResult) -> Result<HandshakeResult, UpstreamError> {
    let result = reply.map_err(|error| build_rejection_error(connection, "server/discover", &error))?;
    let is_modern = |version: Json| version.as_str().as_deref() == Some(McpVersion::MODERN.as_str());
    if !result.iter_items("supportedVersions").any(is_modern) {
        let reason = "does not support protocol version 2026-07-28; try `protocol: auto`";
        return Err(UpstreamError::new(DeliveryStatus::Rejected, reason));
    }
    Ok(HandshakeResult::new(Modern, &result))
}

async fn initialize_session(
    connection: &Arc<Connection>,
    capabilities: &Capabilities,
) -> Result<HandshakeResult, UpstreamError> {
    connection.set_protocol_version(None);
    let params = Object::from_members([
        ("protocolVersion", &Json::from_value(&McpVersion::LEGACY.to_rmcp_version())),
        ("capabilities", capabilities.as_json()),
        ("clientInfo", &Json::from_value(&meta::build_implementation_info())),
    ]);
    let request = OutgoingRequest::new_internal("initialize", &params);
    let reply = send_request(connection, Legacy, request)?.wait_for_reply().await?;
    let result = reply.map_err(|error| build_rejection_error(connection, "initialize", &error))?;

    let version_text = result.get_str("protocolVersion").unwrap_or_default();
    let version = match McpVersion::parse_version(&version_text) {
        Some(version) if version.get_generation() == Legacy => version,
        // A server that accepts `initialize` has a session, whichever version it reports.
        Some(_) => McpVersion::LEGACY,
        None => {
            let summary = "uses an unsupported protocol version";
            let details = format!("{summary}, `{}`", truncate_bytes(&version_text, 40));
            return Err(UpstreamError::new(DeliveryStatus::Rejected, summary).with_details(details));
        }
    };
    connection.set_protocol_version(Some(version));
    connection.send_notification("notifications/initialized").await?;
    Ok(HandshakeResult::new(Legacy, &result))
}

/// The error for a JSON-RPC `error` in reply to mcphub's own request for `method`.
pub(super) fn build_rejection_error(
    connection: &Connection,
    method: &str,
    error: &RpcError,
) -> UpstreamError {
    let is_version_error = error.get_code() == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION;
    let hint = if is_version_error { "; check its `protocol`" } else { "" };
    let server_message = connection.demultiplexer.launch.mask.mask_text(&error.to_string());
    UpstreamError::new(DeliveryStatus::Rejected, format!("refused {method}{hint}"))
        .with_details(format_args!("refused {method}: {}{hint}", truncate_bytes(&server_message, 300)))
}
