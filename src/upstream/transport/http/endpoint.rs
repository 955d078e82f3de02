//! Sends HTTP requests to one server with its headers and token, and follows redirects within its origin.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri};
use parking_lot::Mutex;

use crate::http_client::{ClientOptions, HttpClient, HttpError, ResponseBody, get_request_path};
use crate::launch::{Account, RemoteSpec};
use crate::protocol::yield_to_ready_tasks;
use crate::tls::get_host;
use crate::upstream::error::UpstreamError;

pub(super) const EVENT_STREAM: &str = "text/event-stream";
pub(super) const JSON_OR_EVENT_STREAM: &str = "application/json, text/event-stream";

const MAX_REDIRECTS: usize = 5;
/// The transport sets these, so they are ignored in a server's `headers`.
const RESERVED_HEADERS: [&str; 6] = [
    "accept",
    "content-type",
    "content-length",
    "transfer-encoding",
    "mcp-session-id",
    "mcp-protocol-version",
];

pub struct Endpoint {
    client: HttpClient,
    /// Updated by a redirect, such as the Python SDK's from `/mcp` to `/mcp/`.
    path: Mutex<PathAndQuery>,
    account: Option<Arc<dyn Account>>,
    /// Whether the server has `headers`, which may be its credentials instead of a login.
    has_configured_headers: bool,
}

/// The headers for one request, starting with `Accept`.
pub(super) fn build_request_headers(media_types: &'static str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static(media_types));
    headers
}

impl Endpoint {
    /// Blocks to read the trusted certificates.
    pub fn new(remote: &RemoteSpec, connect_timeout: Duration) -> Result<Self, UpstreamError> {
        let mut default_headers = remote.headers.clone();
        for name in RESERVED_HEADERS {
            default_headers.remove(name);
        }
        default_headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let options = ClientOptions { connect_timeout, default_headers };
        let client = HttpClient::new(&remote.url, &remote.network, options).map_err(|error| {
            let summary = "has invalid network settings";
            UpstreamError::not_sent(summary).with_details(format_args!("{summary}: {error}"))
        })?;
        Ok(Self {
            client,
            path: Mutex::new(get_request_path(&remote.url)),
            account: remote.account.clone(),
            has_configured_headers: !remote.headers.is_empty(),
        })
    }

    /// Sends a request to the server's URL, or to `path` on the same origin. It is sent again only after a
    /// response that shows that it was not executed: a 307 or 308, or a first 401.
    pub(super) async fn send_request(
        &self,
        method: Method,
        path: Option<&PathAndQuery>,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<ResponseBody>, UpstreamError> {
        let mut target = path.cloned().unwrap_or_else(|| self.path.lock().clone());
        let mut rejected_token = None;
        for _ in 0..=MAX_REDIRECTS {
            let token = match &self.account {
                Some(account) => account.clone().get_authorization(rejected_token.clone()).await?,
                None => None,
            };
            if let Some(token) = &token {
                headers.insert(AUTHORIZATION, token.clone());
            }
            yield_to_ready_tasks().await;
            let result = self.client.send_request(method.clone(), &target, &headers, &body).await;
            let response = result.map_err(|error| self.convert_error(&error))?;
            match response.status() {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                    let location = response.headers().get(LOCATION).map_or(&[][..], HeaderValue::as_bytes);
                    target = self.resolve_reference(&String::from_utf8_lossy(location))?;
                    if path.is_none() {
                        *self.path.lock() = target.clone();
                    }
                }
                StatusCode::UNAUTHORIZED if token.is_some() && rejected_token.is_none() => {
                    rejected_token = token
                }
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
                    if let Some(account) = &self.account
                        && let Some(error) = account.interpret_challenge(
                            status,
                            response.headers(),
                            self.has_configured_headers,
                        ) =>
                {
                    return Err(error.into());
                }
                _ => return Ok(response),
            }
        }
        let origin = self.client.format_origin();
        Err(UpstreamError::not_sent("redirects in a loop")
            .with_details(format_args!("at {origin} redirects in a loop; check its `url`")))
    }

    /// Resolves a URL from the server. It must be on the same origin, since requests carry credentials.
    pub(super) fn resolve_reference(&self, reference: &str) -> Result<PathAndQuery, UpstreamError> {
        let base_url = self.client.build_url(self.path.lock().clone());
        resolve_within_origin(&base_url, reference).ok_or_else(|| {
            let origin = self.client.format_origin();
            UpstreamError::not_sent("points to another origin").with_details(format_args!(
                "at {origin} points to another origin; if you trust that one, put it in `url`"
            ))
        })
    }

    fn convert_error(&self, error: &HttpError) -> UpstreamError {
        let origin = self.client.format_origin();
        let HttpError::NotSent(cause) = error else {
            return UpstreamError::outcome_unknown("dropped the connection")
                .with_details(format_args!("at {origin} dropped the connection: {error}"));
        };
        let cause = cause.to_string();
        let route =
            self.client.get_proxy_host().map(|host| format!(" through the proxy {host}")).unwrap_or_default();
        let hint = if cause.contains("UnknownIssuer") {
            "; to trust a private CA, name it in `ca_file`"
        } else {
            ""
        };
        UpstreamError::not_sent("cannot be reached")
            .with_details(format_args!("cannot be reached at {origin}{route}: {cause}{hint}"))
    }
}

/// The path and query of `reference` relative to `base_url`, or `None` if it has another host or port.
fn resolve_within_origin(base_url: &Uri, reference: &str) -> Option<PathAndQuery> {
    if let Ok(url) = reference.parse::<Uri>()
        && url.scheme().is_some()
    {
        let is_same_host = get_host(&url).eq_ignore_ascii_case(get_host(base_url));
        return (is_same_host && get_port(&url) == get_port(base_url)).then(|| get_request_path(&url));
    }
    let base_path = base_url.path();
    match reference.as_bytes() {
        [b'/', b'/', ..] => None,
        [b'/', ..] => reference.parse().ok(),
        [b'?', ..] => format!("{base_path}{reference}").parse().ok(),
        _ => {
            let (directory, _) = base_path.rsplit_once('/')?;
            format!("{directory}/{reference}").parse().ok()
        }
    }
}

fn get_port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reference_resolves_only_within_the_origin() {
        let base_url = Uri::from_static("https://example.com/api/sse?key=1");
        for (reference, expected) in [
            ("/mcp/", Some("/mcp/")),
            ("messages?id=2", Some("/api/messages?id=2")),
            ("?id=2", Some("/api/sse?id=2")),
            ("https://EXAMPLE.com:443/mcp", Some("/mcp")),
            ("http://example.com/mcp", None),
            ("https://example.com:8443/mcp", None),
            ("https://example.com@other.test/mcp", None),
            ("//other.test/mcp", None),
        ] {
            let path = resolve_within_origin(&base_url, reference);
            assert_eq!(path.as_ref().map(PathAndQuery::as_str), expected, "{reference}");
        }
    }
}
