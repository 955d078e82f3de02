//! A server's `oauth` settings, with their references resolved.

use url::Url;

use crate::config::{OAuth, OAuthGrant};
use crate::digest::Digest;
use crate::http_client::NetworkSettings;
use crate::store::key_encoding::{encode_client_credentials, encode_login_binding};
use crate::store::logins::LoginKey;

#[derive(Clone, PartialEq)]
pub struct OAuthSettings {
    /// The MCP server's URL.
    pub url: Url,
    pub oauth: OAuth,
    /// Whether the server's config has an `oauth` key.
    pub is_declared: bool,
    pub network: NetworkSettings,
}

impl OAuthSettings {
    /// The key of the stored login. It changes with the URL, client, issuer and grant, so that a token
    /// is never sent to another server.
    pub fn get_login_key(&self, server: &str, profile: Option<String>) -> LoginKey {
        let OAuth { client_id, issuer, grant, .. } = &self.oauth;
        let binding_text = encode_login_binding(&self.url, client_id.as_deref(), issuer.as_deref(), *grant);
        let binding = Digest::from_bytes(binding_text).to_short_hex(16);
        LoginKey { server: server.into(), profile, binding }
    }

    /// A profile's account always uses the authorization code grant.
    pub fn apply_profile(&mut self, profile: Option<&String>) {
        if profile.is_some() {
            self.oauth.grant = OAuthGrant::AuthorizationCode;
        }
    }

    /// The URL without its user information and query, which may contain secrets.
    pub fn get_resource_url(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }

    /// The id of a token that was issued for this client secret and these scopes. It is empty for
    /// the authorization code grant.
    pub fn hash_client_credentials(&self) -> String {
        if !self.uses_client_credentials() {
            return String::new();
        }
        let credentials = encode_client_credentials(self.oauth.client_secret.as_deref(), &self.oauth.scopes);
        Digest::from_bytes(credentials).to_short_hex(16)
    }

    pub fn uses_client_credentials(&self) -> bool {
        self.oauth.grant == OAuthGrant::ClientCredentials
    }
}
