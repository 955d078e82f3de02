//! An interactive login: client registration, and the authorization code grant with PKCE.

use anyhow::Context as _;
use rmcp::transport::auth::{AuthorizationRequest, AuthorizationSession, InMemoryCredentialStore};
use url::Url;

use super::discovery::{Issuer, discover_issuer, load_credentials};
use crate::digest;
use crate::launch::OAuthSettings;
use crate::store::logins::{Login, LoginKey};

/// The OpenID Connect scope that requests a refresh token.
const OFFLINE_ACCESS: &str = "offline_access";

/// A login that waits for the user's browser to reach the callback URL.
pub struct PendingLogin {
    session: AuthorizationSession,
    credential_store: InMemoryCredentialStore,
    /// The secret from dynamic client registration.
    issued_client_secret: Option<String>,
}

impl PendingLogin {
    /// `previous_issuer` is the issuer of the stored login, if there is one.
    pub async fn begin_login(
        settings: &OAuthSettings,
        callback_url: &str,
        previous_issuer: Option<&str>,
    ) -> anyhow::Result<Self> {
        let oauth = &settings.oauth;
        // A configured client belongs to one issuer. Any other client is registered again.
        let expected_issuer = previous_issuer.filter(|_| oauth.client_id.is_some());
        let Issuer { mut manager, metadata, credential_store } =
            discover_issuer(settings, expected_issuer).await?;

        let mut scopes = if oauth.scopes.is_empty() {
            manager.select_initial_scopes(&[]).await
        } else {
            oauth.scopes.clone()
        };
        let supported_scopes = metadata.scopes_supported.as_deref().unwrap_or_default();
        if !scopes.is_empty() && !has_offline_access(&scopes) && has_offline_access(supported_scopes) {
            scopes.push(OFFLINE_ACCESS.into());
        }

        let supports_metadata_documents =
            metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
        let mut request = AuthorizationRequest::new(callback_url)
            .with_initial_scope_selection()
            .with_scopes(scopes.clone());
        let mut issued_client_secret = None;
        if oauth.client_id.is_some() {
            request.client_id = oauth.client_id.clone();
            request.client_secret = oauth.client_secret.clone();
        } else if supports_metadata_documents && oauth.client_metadata_url.is_some() {
            request.client_metadata_url = oauth.client_metadata_url.clone();
        } else {
            // rmcp's session could register, but it does not expose the secret that a refresh needs.
            let scope_names: Vec<_> = scopes.iter().map(String::as_str).collect();
            let client = manager.register_client("mcphub", callback_url, &scope_names).await.context(
                "mcphub could not register itself; register an app with the provider, and set `oauth.client_id`",
            )?;
            issued_client_secret = client.client_secret.clone();
            request.client_id = Some(client.client_id);
            request.client_secret = client.client_secret;
        }

        let mut session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        // The URL is passed to the system's opener, which would run the handler of any scheme.
        anyhow::ensure!(
            ["https://", "http://"].iter().any(|scheme| session.auth_url.starts_with(scheme)),
            "its authorization endpoint is not an http:// or https:// URL"
        );
        if has_offline_access(&scopes) {
            // OpenID Connect issues no refresh token without this parameter.
            session.auth_url += "&prompt=consent";
        }
        Ok(Self { session, credential_store, issued_client_secret })
    }

    pub fn get_authorization_url(&self) -> &str {
        &self.session.auth_url
    }

    /// Whether `callback` has the `state` parameter of this login.
    pub fn matches_callback(&self, callback: &Url) -> bool {
        let Ok(authorization_url) = self.get_authorization_url().parse() else { return false };
        let state = get_query_parameter(callback, "state");
        state.is_some() && state == get_query_parameter(&authorization_url, "state")
    }

    /// Exchanges the authorization code in `callback` for tokens.
    pub async fn complete_login(self, callback: &Url, login_key: LoginKey) -> anyhow::Result<Login> {
        if let Some(error) = get_query_parameter(callback, "error") {
            let description = get_query_parameter(callback, "error_description").unwrap_or(error);
            anyhow::bail!("the provider refused: {description}");
        }
        self.session.handle_callback_url(callback.as_str()).await?;
        Ok(Login {
            holder: login_key,
            id: digest::encode_hex(&digest::generate_random_bytes::<8>()),
            is_headless: false,
            client_secret: self.issued_client_secret,
            credentials: load_credentials(&self.credential_store).await?,
        })
    }
}

fn has_offline_access(scopes: &[String]) -> bool {
    scopes.iter().any(|scope| scope == OFFLINE_ACCESS)
}

fn get_query_parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}
