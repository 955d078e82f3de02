//! The result of authenticating a request.

use std::sync::Arc;

use crate::clock::Seconds;
use crate::policy::Grant;
use crate::policy::Identity;
use crate::store::tokens::Token;

#[derive(Clone)]
pub struct AuthenticatedCaller {
    /// `None` if no token was sent and none is required. A JWT's subject has an in-memory token.
    pub token: Option<Arc<Token>>,
    /// The `exp` of the JWT, at which the caller's event streams end. `None` for an access token.
    pub expires_at: Option<Seconds>,
}

impl AuthenticatedCaller {
    pub const ANONYMOUS: Self = Self { token: None, expires_at: None };

    pub fn to_identity(&self) -> Identity {
        self.token.as_ref().map_or(Identity::Anonymous, |token| Identity::Token(token.info.clone()))
    }

    /// The key for limits that apply to each identity. It is empty for the anonymous identity.
    pub fn get_identity_id(&self) -> &str {
        self.token.as_ref().map_or("", |token| &token.info.id)
    }

    /// The agent and profile that the token is bound to.
    pub fn to_grant(&self) -> Grant {
        self.token.as_ref().map(|token| token.info.terms.to_grant()).unwrap_or_default()
    }
}
