//! Extracts the parts of a URL that go into a request.

use base64::Engine;
use http::Uri;
use http::uri::{Authority, PathAndQuery, Scheme};

/// The scheme of `url`, and its authority without user information.
pub(super) fn parse_origin(url: &Uri) -> Option<(Scheme, Authority)> {
    let scheme = url.scheme().filter(|scheme| matches!(scheme.as_str(), "http" | "https"))?;
    let host_and_port = url.authority()?.as_str().rsplit('@').next()?;
    Some((scheme.clone(), host_and_port.parse().ok()?))
}

/// The path and query of `url`, with the leading slash that `http://host?query` lacks.
pub fn get_request_path(url: &Uri) -> PathAndQuery {
    let path = url.path_and_query().map_or("", PathAndQuery::as_str).trim_start_matches('/');
    format!("/{path}").parse().unwrap_or(PathAndQuery::from_static("/"))
}

/// The user information of `url`, encoded for `Authorization: Basic`.
pub fn encode_basic_credentials(url: &Uri) -> Option<String> {
    let (user_info, _) = url.authority()?.as_str().rsplit_once('@')?;
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(user_info).collect();
    Some(base64::engine::general_purpose::STANDARD.encode(decoded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separates_credentials_origin_and_path() {
        let url = Uri::from_static("https://ada:p%40ss@example.com:8443?key=1");
        assert_eq!(encode_basic_credentials(&url).unwrap(), "YWRhOnBAc3M=");
        assert_eq!(parse_origin(&url).unwrap(), (Scheme::HTTPS, Authority::from_static("example.com:8443")));
        assert_eq!(get_request_path(&url), "/?key=1");
    }
}
