//! Routes an HTTP request: health checks, then the `Host` and `Origin` check, then authentication, and
//! last `/metrics` or an MCP endpoint.

use std::sync::atomic::Ordering::Relaxed;

use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::auth::resource_metadata::{self, METADATA_PATH};
use super::connection_limit::ConnectionSlot;
use super::error::HttpError;
use super::listener::HttpListener;
use super::mcp::{self, McpRequestContext, SessionlessClientCache};
use super::response::{ResponseBody, build_text_response};
use super::{endpoint, metrics, origin, request_body};
use crate::config::Config;

/// The state that one connection keeps between its requests.
pub struct ConnectionState {
    slot: ConnectionSlot,
    client_cache: SessionlessClientCache,
}

impl ConnectionState {
    pub fn new(slot: ConnectionSlot) -> Self {
        Self { slot, client_cache: SessionlessClientCache::default() }
    }
}

pub async fn route_request(
    listener: &HttpListener,
    connection: &ConnectionState,
    request: Request<Incoming>,
) -> Response<ResponseBody> {
    match request.uri().path() {
        "/healthz" => return build_text_response(StatusCode::OK, "ok"),
        "/readyz" => return check_readiness(listener),
        _ => {}
    }
    let config = listener.app_state.get_config();
    let (head, body) = request.into_parts();
    let origin_check = origin::check_host(&head.headers, &config, listener.address, listener.is_tls())
        .and_then(|()| origin::check_origin(&head.headers, &config));
    let cors_origin = match origin_check {
        Ok(cors_origin) => cors_origin,
        Err(error) => return error.into_response(),
    };
    let mut response = if cors_origin.is_some() && head.method == Method::OPTIONS {
        origin::build_preflight_response(&head.headers)
    } else if let Some(endpoint_path) = head.uri.path().strip_prefix(METADATA_PATH) {
        resource_metadata::build_metadata_response(&config, listener.is_tls(), &head.headers, endpoint_path)
    } else {
        let result = route_protected_request(listener, connection, &config, head, body).await;
        result.unwrap_or_else(HttpError::into_response)
    };
    if let Some(cors_origin) = cors_origin {
        origin::add_cors_headers(response.headers_mut(), cors_origin);
    }
    response
}

/// Handles every path that requires authentication.
async fn route_protected_request(
    listener: &HttpListener,
    connection: &ConnectionState,
    config: &Config,
    head: Parts,
    body: Incoming,
) -> Result<Response<ResponseBody>, HttpError> {
    if listener.is_store_grace_expired.load(Relaxed) {
        return Err(HttpError::StoreGraceExpired(config.store_grace));
    }
    let caller = match listener.authenticator.authenticate_request(config, &head.headers).await {
        Ok(caller) => caller,
        Err(error) => {
            let mut response = HttpError::from(error).into_response();
            if response.status() == StatusCode::UNAUTHORIZED {
                let challenge = resource_metadata::build_challenge(config, listener.is_tls(), &head);
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
            return Ok(response);
        }
    };
    // Metrics are exempt from `max_connections`, so that an overloaded hub can be monitored.
    if head.uri.path() == "/metrics" {
        return Box::pin(metrics::handle_metrics_request(listener, config, &caller)).await;
    }
    if let Err(error) = connection.slot.mark_authenticated(caller.get_identity_id(), config.max_connections) {
        Box::pin(request_body::discard_body(body)).await;
        return Err(error.into());
    }
    let token_grant = listener.authenticator.get_token_grant(config, &caller)?;
    let grant = endpoint::narrow_grant(token_grant, config, head.uri.path())?;
    let context =
        McpRequestContext { listener, config, caller: &caller, client_cache: &connection.client_cache };
    mcp::handle_mcp_request(context, grant, head, body).await
}

fn check_readiness(listener: &HttpListener) -> Response<ResponseBody> {
    let report_unavailable = |reason: &str| build_text_response(StatusCode::SERVICE_UNAVAILABLE, reason);
    if listener.app_state.call_tracker.is_closed() {
        report_unavailable("stopping")
    } else if let Some(failure) = listener.app_state.stores.store.find_failure() {
        report_unavailable(&failure.to_string())
    } else if listener.is_store_grace_expired.load(Relaxed) {
        report_unavailable("the store in PostgreSQL cannot be reached")
    } else {
        build_text_response(StatusCode::OK, "ready")
    }
}
