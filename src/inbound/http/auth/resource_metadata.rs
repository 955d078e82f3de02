//! OAuth protected resource metadata (RFC 9728), and the `WWW-Authenticate` challenge that links to it.
//! Together they tell a client which OpenID provider to sign in with.

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;

use crate::config::Config;
use crate::inbound::http::response::{ResponseBody, build_json_response, build_text_response};

/// The metadata of an endpoint is at this prefix followed by the endpoint's path.
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const DEFAULT_CHALLENGE: &str = "Bearer realm=\"mcphub\"";

pub fn build_metadata_response(
    config: &Config,
    is_tls: bool,
    headers: &HeaderMap,
    endpoint_path: &str,
) -> Response<ResponseBody> {
    let Some(oidc) = &config.oidc else {
        return build_text_response(StatusCode::NOT_FOUND, "`oidc` is not configured; use an access token");
    };
    // Clients accept a resource that is a prefix of the endpoint, and providers require the audience
    // that is registered with them.
    let endpoint_url = format!("{}{endpoint_path}", get_request_origin(config, is_tls, headers));
    let audience_prefix = format!("{}/", oidc.audience.trim_end_matches('/'));
    let is_below_audience = format!("{endpoint_url}/").starts_with(&audience_prefix);
    let mut metadata = json!({
        "resource": if is_below_audience { &oidc.audience } else { &endpoint_url },
        "resource_name": "mcphub",
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        metadata["scopes_supported"] = json!(oidc.scopes);
    }
    build_json_response(StatusCode::OK, Bytes::from(metadata.to_string()))
}

/// The `WWW-Authenticate` header of a 401 response to `request`.
pub fn build_challenge(config: &Config, is_tls: bool, request: &Parts) -> HeaderValue {
    let Some(oidc) = &config.oidc else { return HeaderValue::from_static(DEFAULT_CHALLENGE) };
    let mut challenge = String::from(DEFAULT_CHALLENGE);
    let mut append_parameter = |name: &str, value: &str| {
        challenge += &format!(", {name}=\"{}\"", value.replace(['\\', '"'], ""));
    };
    if request.headers.contains_key(AUTHORIZATION) {
        append_parameter("error", "invalid_token");
    }
    let origin = get_request_origin(config, is_tls, &request.headers);
    append_parameter("resource_metadata", &format!("{origin}{METADATA_PATH}{}", request.uri.path()));
    if !oidc.scopes.is_empty() {
        append_parameter("scope", &oidc.scopes.join(" "));
    }
    challenge.try_into().unwrap_or(HeaderValue::from_static(DEFAULT_CHALLENGE))
}

/// The scheme and authority that the client used. The router has already validated `Host`.
fn get_request_origin(config: &Config, is_tls: bool, headers: &HeaderMap) -> String {
    let scheme = if is_tls || config.tls_terminated_by_proxy { "https" } else { "http" };
    let authority = headers.get(HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    format!("{scheme}://{authority}")
}
