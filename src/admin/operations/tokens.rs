//! Lists, creates, rotates and revokes the tokens of HTTP callers. The token store writes the audit entries.

use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::clock::Seconds;
use crate::policy::Identity;
use crate::store::tokens::{IssuedToken, TokenInfo, TokenSettings};

#[derive(Clone, Serialize, Deserialize)]
pub struct ListTokens;

impl AdminRequest for ListTokens {
    type Response = Vec<TokenInfo>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        Ok(context.get_stores().tokens.list_tokens())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CreateToken {
    pub settings: TokenSettings,
}

impl AdminRequest for CreateToken {
    type Response = IssuedToken;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<IssuedToken> {
        let config = context.load_config()?;
        self.settings.to_grant().validate_names(&config).map_err(anyhow::Error::msg)?;
        Ok(context.run_on_stores(move |stores| stores.tokens.create_token(self.settings)).await?)
    }
}

/// How long a token is valid after it is issued.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TokenLifetime {
    Unlimited,
    Limited(Seconds),
}

impl TokenLifetime {
    /// `None` is unlimited.
    pub fn to_seconds(self) -> Option<Seconds> {
        match self {
            Self::Unlimited => None,
            Self::Limited(seconds) => Some(seconds),
        }
    }
}

/// Replaces a token's secret and restarts its lifetime.
#[derive(Clone, Serialize, Deserialize)]
pub struct RotateToken {
    pub name: String,
    /// `None` keeps the length of the token's lifetime.
    pub lifetime: Option<TokenLifetime>,
}

impl AdminRequest for RotateToken {
    type Response = IssuedToken;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<IssuedToken> {
        let lifetime = self.lifetime.map(TokenLifetime::to_seconds);
        Ok(context.run_on_stores(move |stores| stores.tokens.rotate_token(&self.name, lifetime)).await?)
    }
}

/// Revokes a token, and ends its detached calls and its server instances.
#[derive(Clone, Serialize, Deserialize)]
pub struct RevokeToken {
    pub name: String,
}

impl AdminRequest for RevokeToken {
    type Response = ();

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<()> {
        let revoked = context.run_on_stores(move |stores| stores.tokens.revoke_token(&self.name)).await?;
        if let Some(hub) = context.get_hub() {
            hub.get_app_state().end_session(&Identity::Token(revoked.into()));
        }
        Ok(())
    }
}
