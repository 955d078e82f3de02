//! `initialize`, `server/discover` and `logging/setLevel`.

use std::sync::Arc;
use std::time::Duration;

use crate::actor::ActorUnavailable;
use crate::protocol::{Capabilities, Json, McpVersion, Object, ProtocolGeneration, RpcResult};
use crate::proxy::{self, RequestContext};
use crate::session::list_changes::start_list_watcher;
use crate::session::method_context::MethodContext;
use crate::upstream::LISTING_TIMEOUT;
use crate::view::{View, handshake};

/// Clients give a server only a second or two. This still lets a fast first start contribute its instructions.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(750);

pub async fn initialize_session(context: &MethodContext<'_>) -> RpcResult {
    let MethodContext { params, request, .. } = *context;
    let requested_version =
        params.get_str("protocolVersion").and_then(|version| McpVersion::parse_version(&version));
    let version = requested_version
        .filter(|version| version.get_generation() == ProtocolGeneration::Legacy)
        .unwrap_or(McpVersion::LEGACY);
    let capabilities = Capabilities::from_handshake(&params.get_object("capabilities").unwrap_or_default());
    request.client.set_client_name(|| params.get_object("clientInfo"));
    request.client.set_handshake(version, capabilities.clone());

    let initialized_request =
        RequestContext::new_background(&request.client, capabilities, request.send_queue.clone());
    let view = fetch_handshake_view(&initialized_request).await?;
    start_list_watcher(context.app, &request.client, context.client_state);
    Ok(handshake::build_initialize_result(view.get_index(), version))
}

pub async fn discover_server(context: &MethodContext<'_>) -> RpcResult {
    Ok(handshake::build_discover_result(fetch_handshake_view(context.request).await?.get_index()))
}

pub fn set_log_level(context: &MethodContext) -> RpcResult {
    let level = proxy::parse_log_level(&context.params.get_member("level").unwrap_or(Json::NULL))?;
    context.request.client.set_log_level(level);
    Ok(Object::default())
}

/// A single-server endpoint waits as long as the server itself would take.
async fn fetch_handshake_view(request: &RequestContext) -> Result<Arc<View>, ActorUnavailable> {
    let timeout = if request.client.grant.server.is_some() { LISTING_TIMEOUT } else { HANDSHAKE_TIMEOUT };
    proxy::fetch_missing_catalogs(request, timeout, |_, _| true).await
}
