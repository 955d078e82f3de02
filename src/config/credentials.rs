//! The config sections for authentication: of mcphub to servers, and of callers to mcphub.

use indexmap::IndexMap;
use jsonwebtoken::Algorithm;
use schemars::JsonSchema;
use serde::Deserialize;

use super::enums::OAuthGrant;
use super::units::ConfigDuration;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// A program and its arguments. Its standard output is the secret's value.
    pub command: Vec<String>,
    /// How long the hub caches the value in memory.
    #[serde(default = "get_default_secret_ttl")]
    pub ttl: ConfigDuration,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    pub grant: OAuthGrant,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Vec<String>,
    /// The only authorization server to which the client credentials may be sent.
    pub issuer: Option<String>,
    pub callback_port: Option<u16>,
}

impl OAuth {
    /// The settings that may contain a reference such as `${VAR}`.
    pub fn list_templates(&self) -> impl Iterator<Item = &String> {
        self.client_id.iter().chain(&self.client_secret)
    }
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// Overrides the `jwks_uri` of the issuer's discovery document.
    pub jwks_uri: Option<String>,
    #[serde(default = "get_default_algorithms")]
    #[schemars(with = "Vec<String>")]
    pub algorithms: Vec<Algorithm>,
    #[serde(default = "get_default_claim")]
    pub claim: String,
    /// Maps a value of `claim` to a profile. The first match applies.
    pub profiles: IndexMap<String, String>,
    /// The claim that names a caller in reports, instead of `sub`.
    pub name_claim: Option<String>,
    /// The scopes that clients are told to request from the issuer.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: String,
    pub key: String,
}

fn get_default_secret_ttl() -> ConfigDuration {
    ConfigDuration::from_secs(3600)
}

fn get_default_algorithms() -> Vec<Algorithm> {
    vec![Algorithm::RS256, Algorithm::PS256, Algorithm::ES256, Algorithm::EdDSA]
}

fn get_default_claim() -> String {
    "groups".into()
}
