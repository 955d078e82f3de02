//! Finds a server's authorization server, and configures rmcp's OAuth client for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, Request, Response};
use rmcp::transport::auth::{
    AuthorizationManager, AuthorizationMetadata, CredentialStore, InMemoryCredentialStore, OAuthHttpClient,
    OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest, StoredCredentials,
};

use crate::http_client::{NetworkSettings, fetch_response};
use crate::launch::OAuthSettings;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Issuer {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// `manager` reads its credentials from here, and writes new ones here.
    pub credential_store: InMemoryCredentialStore,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it names {actual} as its authorization server, and these credentials are for {expected}; if you \
     trust the new one, put it in `oauth.issuer`"
)]
pub(super) struct IssuerMismatchError {
    expected: String,
    actual: String,
}

/// The issuer must equal `oauth.issuer` or, if that is not set, `previous_issuer`.
pub(super) async fn discover_issuer(
    settings: &OAuthSettings,
    previous_issuer: Option<&str>,
) -> anyhow::Result<Issuer> {
    let challenge = fetch_challenge(settings).await;
    let mut manager = build_manager(settings).await?;
    let error_context = match challenge {
        Some(_) => "its authorization server cannot be found",
        None => "it asks for no login, and names no authorization server",
    };
    let metadata =
        manager.resolve_metadata_from_challenge(challenge.as_deref()).await.context(error_context)?.metadata;

    // rmcp stores the same value with the credentials.
    let actual = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
    if let Some(expected) = settings.oauth.issuer.as_deref().or(previous_issuer)
        && expected != actual
    {
        return Err(IssuerMismatchError { expected: expected.into(), actual: actual.clone() }.into());
    }
    let credential_store = InMemoryCredentialStore::new();
    manager.set_metadata(metadata.clone());
    manager.set_credential_store(credential_store.clone());
    Ok(Issuer { manager, metadata, credential_store })
}

pub(super) async fn load_credentials(store: &InMemoryCredentialStore) -> anyhow::Result<StoredCredentials> {
    store.load().await?.context("the authorization server issued no token")
}

/// The values of all `WWW-Authenticate` headers, separated by commas.
pub(super) fn join_challenges(headers: &HeaderMap) -> String {
    let values = headers.get_all(WWW_AUTHENTICATE).iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(", ")
}

/// Some servers send their challenge only in response to a POST, and rmcp's discovery uses GET.
async fn fetch_challenge(settings: &OAuthSettings) -> Option<String> {
    let request = Request::post(settings.url.as_str())
        .header(ACCEPT, "application/json, text/event-stream")
        .header(CONTENT_TYPE, "application/json")
        .body(br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#.to_vec())
        .ok()?;
    let response = send_oauth_request(&settings.network, request).await.ok()?;
    Some(join_challenges(response.headers())).filter(|challenge| !challenge.is_empty())
}

/// rmcp's own HTTP client prevents a public server from naming an issuer on a private address. With a
/// proxy, a private CA or a configured issuer, such an address is legitimate.
async fn build_manager(settings: &OAuthSettings) -> anyhow::Result<AuthorizationManager> {
    let resource_url = settings.get_resource_url();
    if settings.network == NetworkSettings::default() && settings.oauth.issuer.is_none() {
        return Ok(AuthorizationManager::new(resource_url).await?);
    }
    let client = Arc::new(ConfiguredHttpClient(settings.network.clone()));
    Ok(AuthorizationManager::new_with_oauth_http_client(resource_url, client).await?)
}

/// Follows no redirect. During discovery, rmcp itself follows those within one origin.
struct ConfiguredHttpClient(NetworkSettings);

impl OAuthHttpClient for ConfiguredHttpClient {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(send_oauth_request(&self.0, request.request))
    }
}

async fn send_oauth_request(
    network: &NetworkSettings,
    request: Request<Vec<u8>>,
) -> Result<Response<Vec<u8>>, OAuthHttpClientError> {
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, fetch_response(network, request, MAX_RESPONSE_BYTES)).await??)
}
