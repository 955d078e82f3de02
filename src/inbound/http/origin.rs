//! Protection against requests from web pages (DNS rebinding and cross-origin requests), and CORS for
//! the origins that the config allows.

use std::net::{IpAddr, SocketAddr};

use http::header::{self, HeaderValue};
use http::{HeaderMap, Response, StatusCode};

use super::error::{ALLOWED_METHODS, HttpError};
use super::response::{ResponseBody, build_empty_response};
use crate::config::Config;
use crate::tls::is_loopback;

/// Rejects a `Host` that a DNS rebinding attack could have pointed at `listen_address`.
pub fn check_host(
    headers: &HeaderMap,
    config: &Config,
    listen_address: SocketAddr,
    is_tls: bool,
) -> Result<(), HttpError> {
    let authority = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let host = extract_host(authority);
    let matches_host =
        |allowed: &String| allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(authority);
    // With TLS, the browser rejects the certificate for a rebound name. An IP address cannot be rebound.
    let is_allowed = is_tls
        || is_loopback(host)
        || (!listen_address.ip().is_loopback() && host.parse::<IpAddr>().is_ok())
        || config.allowed_hosts.iter().any(matches_host);
    if is_allowed { Ok(()) } else { Err(HttpError::HostNotAllowed) }
}

/// Rejects an `Origin` that is neither loopback nor in `allowed_origins`. Returns the header if it is
/// in `allowed_origins`, in which case the response needs CORS headers.
pub fn check_origin(headers: &HeaderMap, config: &Config) -> Result<Option<HeaderValue>, HttpError> {
    let Some(value) = headers.get(header::ORIGIN) else { return Ok(None) };
    let origin = value.to_str().unwrap_or_default();
    if config.allowed_origins.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    {
        return Ok(Some(value.clone()));
    }
    match origin.split_once("://") {
        Some(("http" | "https", authority)) if is_loopback(extract_host(authority)) => Ok(None),
        _ => Err(HttpError::OriginNotAllowed),
    }
}

pub fn build_preflight_response(request_headers: &HeaderMap) -> Response<ResponseBody> {
    let mut response = build_empty_response(StatusCode::NO_CONTENT);
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_METHODS, ALLOWED_METHODS);
    if let Some(requested_headers) = request_headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested_headers.clone());
    }
    response
}

pub fn add_cors_headers(response_headers: &mut HeaderMap, origin: HeaderValue) {
    let exposed_headers = HeaderValue::from_static("mcp-session-id, www-authenticate");
    response_headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response_headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed_headers);
}

/// Removes the port, and the brackets of an IPv6 address.
fn extract_host(authority: &str) -> &str {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_the_host_with_or_without_a_port() {
        let authorities = ["a.example", "a.example:80", "[::1]", "[::1]:80", "localhost:80@a.example"];
        assert_eq!(
            authorities.map(extract_host),
            ["a.example", "a.example", "::1", "::1", "localhost:80@a.example"]
        );
    }
}
