//! The interface to OAuth accounts, which `upstream::oauth` implements.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::oauth_settings::OAuthSettings;

/// Why a request cannot be authorized. Each message completes a sentence that starts with the
/// server's name.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AuthorizationError {
    /// `hint` contains the `mcphub login` command to run.
    #[error("{hint}")]
    LoginRequired { hint: String },
    /// `cause` may quote the authorization server, with secrets masked.
    #[error("has no valid token: {cause}")]
    RenewalFailed { cause: String },
    #[error(
        "refused the token of its client credentials; check `oauth.scopes`{}",
        required_scope.as_ref().map(|scope| format!(", which need {scope}")).unwrap_or_default()
    )]
    ClientCredentialsRejected { required_scope: Option<String> },
}

/// The OAuth credentials for one server. An account exists before anyone has logged in to it.
pub trait Account: Send + Sync {
    /// The `Authorization` header, with a renewed token if needed, or `None` for anonymous access.
    /// It never equals `rejected`, a header that the server answered with HTTP 401.
    fn get_authorization(
        self: Arc<Self>,
        rejected: Option<HeaderValue>,
    ) -> BoxFuture<'static, Result<Option<HeaderValue>, AuthorizationError>>;

    /// The error for an HTTP 401 or 403 response that asks for OAuth, or `None` for any other.
    /// `has_configured_headers` means that the server's `headers` may be its credentials instead.
    fn interpret_challenge(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        has_configured_headers: bool,
    ) -> Option<AuthorizationError>;

    /// Why a login is required, if an earlier request showed that it is.
    fn get_login_error(&self) -> Option<String>;

    /// Whether someone has logged in or out since this account was opened.
    fn is_replaced(&self) -> bool;

    /// Replaces the account's current and previous tokens in `text`.
    fn mask_text(&self, text: &str) -> String;
}

/// The accounts of a hub. In each method, `profiles` lists the profiles whose logins the caller may
/// use, in order of precedence.
pub trait AccountProvider: Send + Sync {
    /// The first of `profiles` that has a login, and the ids of its logins. If none has, `None` and
    /// the ids of the logins that belong to no profile.
    fn select_logins(&self, server: &str, profiles: &[String]) -> (Option<String>, Vec<String>);

    fn get_account(&self, server: &str, profiles: &[String], settings: OAuthSettings) -> Arc<dyn Account>;

    /// Why any open account of `server` requires a login.
    fn get_login_error(&self, server: &str) -> Option<String>;
}
