//! Requests tokens without user interaction: the refresh token and client credentials grants.

use rmcp::transport::auth::{AuthError, ClientCredentialsConfig, CredentialStore, OAuthClientConfig};

use super::discovery::{Issuer, discover_issuer, load_credentials};
use crate::launch::OAuthSettings;
use crate::store::logins::{Login, LoginKey};

/// Returns `login` with a new token or, if the issuer has revoked the login, with none.
pub(super) async fn refresh_login(settings: &OAuthSettings, mut login: Login) -> anyhow::Result<Login> {
    let Issuer { mut manager, credential_store, .. } =
        discover_issuer(settings, login.credentials.issuer.as_deref()).await?;
    let mut client = OAuthClientConfig::new(&login.credentials.client_id, settings.get_resource_url());
    client.client_secret = login.client_secret.clone().or(settings.oauth.client_secret.clone());
    manager.configure_client(client)?;
    credential_store.save(login.credentials.clone()).await?;

    let is_registered_dynamically = settings.oauth.client_id.is_none();
    match manager.refresh_token().await {
        Ok(_) => login.credentials = load_credentials(&credential_store).await?,
        Err(AuthError::TokenRefreshRejected(_)) => login.credentials.token_response = None,
        // The issuer has deleted the client, and a new login registers another.
        Err(AuthError::TokenRefreshFailed(reason))
            if is_registered_dynamically && reason.contains("invalid_client") =>
        {
            login.credentials.token_response = None;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(login)
}

/// The client secret is sent only to `previous_issuer`, if there is one, or to `oauth.issuer`.
pub(super) async fn exchange_client_credentials(
    settings: &OAuthSettings,
    login_key: &LoginKey,
    previous_issuer: Option<&str>,
) -> anyhow::Result<Login> {
    let Issuer { mut manager, credential_store, .. } = discover_issuer(settings, previous_issuer).await?;
    let client = ClientCredentialsConfig::ClientSecret {
        client_id: settings.oauth.client_id.clone().unwrap_or_default(),
        client_secret: settings.oauth.client_secret.clone().unwrap_or_default(),
        scopes: settings.oauth.scopes.clone(),
        resource: Some(settings.get_resource_url()),
    };
    manager.configure_client_credentials(&client)?;
    manager.exchange_client_credentials(&client).await?;
    Ok(Login {
        holder: login_key.clone(),
        id: settings.hash_client_credentials(),
        is_headless: true,
        client_secret: None,
        credentials: load_credentials(&credential_store).await?,
    })
}
