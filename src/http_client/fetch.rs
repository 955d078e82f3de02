//! Single requests outside the call path, such as those for OAuth, signing keys, traces and the search model.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderMap, Request, Response, Uri};
use tokio::time::timeout;
use url::Url;

use super::client::{ClientOptions, HttpClient};
use super::error::{HttpError, SetupError};
use super::network::NetworkSettings;
use super::url_parts::{encode_basic_credentials, get_request_path};

/// The limit for receiving the response's headers, and then for each chunk of its body.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

/// Sends `request` on a new connection and reads the whole response. `max_body_bytes` applies after
/// decompression. A redirect is returned, and not followed.
pub async fn fetch_response(
    network: &NetworkSettings,
    request: Request<Vec<u8>>,
    max_body_bytes: usize,
) -> Result<Response<Vec<u8>>, HttpError> {
    let client = build_fetch_client(network, request.uri().clone()).await?;
    fetch_with_client(&client, request.map(Bytes::from), max_body_bytes).await
}

/// A client for the origin of `url`, with which [`fetch_with_client`] reuses connections.
pub async fn build_fetch_client(network: &NetworkSettings, url: Uri) -> Result<HttpClient, HttpError> {
    let network = network.clone();
    let options = ClientOptions { connect_timeout: STALL_TIMEOUT, default_headers: HeaderMap::new() };
    let build_task = tokio::task::spawn_blocking(move || HttpClient::new(&url, &network, options));
    Ok(build_task.await.map_err(HttpError::from_interruption)??)
}

/// Like [`fetch_response`], but sends `request` to the origin of `client`.
pub async fn fetch_with_client(
    client: &HttpClient,
    request: Request<Bytes>,
    max_body_bytes: usize,
) -> Result<Response<Vec<u8>>, HttpError> {
    let (request, request_body) = request.into_parts();
    let path = get_request_path(&request.uri);
    let pending_response = client.send_request(request.method, &path, &request.headers, &request_body);
    let response = timeout(STALL_TIMEOUT, pending_response).await.map_err(HttpError::from_interruption)??;
    let (response, mut chunks) = response.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) =
        timeout(STALL_TIMEOUT, chunks.next()).await.map_err(HttpError::from_interruption)?
    {
        body.extend_from_slice(&chunk?);
        if body.len() > max_body_bytes {
            return Err(HttpError::BodyTooLarge(max_body_bytes));
        }
    }
    Ok(Response::from_parts(response, body))
}

/// Sends a GET request, and returns the body of a successful response. Follows no redirect.
pub async fn fetch_body(
    network: &NetworkSettings,
    url: &str,
    max_body_bytes: usize,
) -> Result<Vec<u8>, HttpError> {
    extract_success_body(fetch_response(network, build_get_request(url)?, max_body_bytes).await?)
}

/// Like [`fetch_body`], but follows redirects to any origin, so the caller must verify the content.
pub async fn download_file(
    network: &NetworkSettings,
    url: &str,
    max_body_bytes: usize,
) -> Result<Vec<u8>, HttpError> {
    let mut url = Url::parse(url).map_err(|_| SetupError::InvalidUrl)?;
    for _ in 0..=MAX_REDIRECTS {
        let response = fetch_response(network, build_get_request(url.as_str())?, max_body_bytes).await?;
        match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
            Some(location) if response.status().is_redirection() => {
                url = url.join(location).map_err(|_| SetupError::InvalidUrl)?;
            }
            _ => return extract_success_body(response),
        }
    }
    Err(HttpError::TooManyRedirects(MAX_REDIRECTS))
}

/// User information in `url` becomes an `Authorization` header.
fn build_get_request(url: &str) -> Result<Request<Vec<u8>>, SetupError> {
    let mut request = Request::get(url);
    if let Some(credentials) = request.uri_ref().and_then(encode_basic_credentials) {
        request = request.header(AUTHORIZATION, format!("Basic {credentials}"));
    }
    request.body(Vec::new()).map_err(|_| SetupError::InvalidUrl)
}

fn extract_success_body(response: Response<Vec<u8>>) -> Result<Vec<u8>, HttpError> {
    if !response.status().is_success() {
        return Err(HttpError::UnexpectedStatus(response.status()));
    }
    Ok(response.into_body())
}
