//! One OAuth account with a server. Concurrent calls share one renewal of its token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode};
use oauth2::TokenResponse;
use parking_lot::Mutex;
use rmcp::transport::auth::WWWAuthenticateParams;

use super::discovery::{IssuerMismatchError, join_challenges};
use super::grants::{exchange_client_credentials, refresh_login};
use super::login_hint::format_login_hint;
use crate::clock::{self, Seconds};
use crate::launch::{Account, AuthorizationError, OAuthSettings, SecretMask};
use crate::protocol::run_blocking;
use crate::store::logins::{Login, LoginKey, LoginStore};
use crate::text;

/// A token is renewed this long before it expires, or after half of a shorter lifetime.
const RENEWAL_MARGIN: Seconds = 60;
/// For this long after a failed renewal, callers get its error and send no request.
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_SCOPE_BYTES: usize = 1000;

pub(super) struct OAuthAccount {
    logins: Arc<LoginStore>,
    pub login_key: LoginKey,
    /// `None` if nobody has logged in, and for client credentials.
    login_id: Option<String>,
    pub settings: OAuthSettings,
    token: Mutex<Option<AccessToken>>,
    /// Locked during a renewal. Contains the time and error of the last one that failed.
    renewal: tokio::sync::Mutex<Option<(Instant, AuthorizationError)>>,
    /// The hint of the last `LoginRequired` error, until a renewal succeeds.
    login_error: Mutex<Option<String>>,
    masks: Mutex<TokenMasks>,
}

struct AccessToken {
    header: HeaderValue,
    renew_at: Seconds,
    expires_at: Seconds,
}

/// A request in flight may still carry the previous token, and its error may quote it.
#[derive(Default)]
struct TokenMasks {
    previous: SecretMask,
    current: SecretMask,
}

impl Account for OAuthAccount {
    fn get_authorization(
        self: Arc<Self>,
        rejected: Option<HeaderValue>,
    ) -> BoxFuture<'static, Result<Option<HeaderValue>, AuthorizationError>> {
        async move {
            if self.login_id.is_none() && !self.settings.uses_client_credentials() {
                // A profile's callers never fall back to anonymous access.
                return if self.login_key.profile.is_some() {
                    Err(self.require_login(&[]))
                } else {
                    Ok(None)
                };
            }
            if let Some(header) = self.get_valid_header(rejected.as_ref(), |token| token.renew_at) {
                return Ok(Some(header));
            }
            // In a separate task, so that a cancelled call cannot lose a rotated refresh token.
            match tokio::spawn(self.renew_token(rejected)).await {
                Ok(result) => result.map(Some),
                Err(error) => Err(AuthorizationError::RenewalFailed { cause: error.to_string() }),
            }
        }
        .boxed()
    }

    fn interpret_challenge(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        has_configured_headers: bool,
    ) -> Option<AuthorizationError> {
        let challenge = join_challenges(headers);
        let params = WWWAuthenticateParams::parse(&challenge, &self.settings.url);
        let is_oauth_challenge = if status == StatusCode::UNAUTHORIZED {
            self.settings.is_declared
                || self.login_id.is_some()
                || !has_configured_headers
                || challenge.contains("resource_metadata")
        } else {
            params.is_insufficient_scope()
        };
        if !is_oauth_challenge {
            return None;
        }
        let required_scope = params.scope.filter(|scope| is_printable_scope(scope));
        if self.settings.uses_client_credentials() {
            return Some(AuthorizationError::ClientCredentialsRejected { required_scope });
        }
        let scopes = required_scope.map(|scope| self.extend_granted_scopes(&scope)).unwrap_or_default();
        if status == StatusCode::FORBIDDEN && self.login_id.is_some() {
            // The login is still valid for other calls, so `login_error` is not set.
            return Some(AuthorizationError::LoginRequired { hint: self.format_hint(&scopes) });
        }
        Some(self.require_login(&scopes))
    }

    fn get_login_error(&self) -> Option<String> {
        self.login_error.lock().clone()
    }

    fn is_replaced(&self) -> bool {
        !self.settings.uses_client_credentials()
            && self.logins.get_login(&self.login_key).map(|login| login.id) != self.login_id
    }

    fn mask_text(&self, text: &str) -> String {
        let masks = self.masks.lock();
        masks.current.mask_text(&masks.previous.mask_text(text))
    }
}

impl OAuthAccount {
    pub fn new(
        logins: Arc<LoginStore>,
        login_key: LoginKey,
        login_id: Option<String>,
        settings: OAuthSettings,
    ) -> Self {
        let account = Self {
            logins,
            login_key,
            login_id,
            settings,
            token: Mutex::default(),
            renewal: tokio::sync::Mutex::default(),
            login_error: Mutex::default(),
            masks: Mutex::default(),
        };
        if let Some(login) = account.get_stored_login() {
            account.load_token(&login);
        }
        account
    }

    fn get_stored_login(&self) -> Option<Login> {
        let id = self.login_id.clone().unwrap_or_else(|| self.settings.hash_client_credentials());
        self.logins.get_login(&self.login_key).filter(|login| login.id == id)
    }

    /// A new login replaces the stored one, so it must request the granted scopes as well as the new ones.
    fn extend_granted_scopes(&self, required_scope: &str) -> Vec<String> {
        let mut scopes =
            self.get_stored_login().map(|login| login.credentials.granted_scopes).unwrap_or_default();
        for scope in required_scope.split_whitespace() {
            if !scopes.iter().any(|existing| existing == scope) {
                scopes.push(scope.into());
            }
        }
        scopes
    }

    fn format_hint(&self, scopes: &[String]) -> String {
        format_login_hint(&self.login_key.server, self.login_key.profile.as_deref(), scopes)
    }

    /// Records that a login with `scopes` is required. If they are empty, the granted scopes are used.
    fn require_login(&self, scopes: &[String]) -> AuthorizationError {
        let hint = match self.get_stored_login() {
            Some(login) if scopes.is_empty() => self.format_hint(&login.credentials.granted_scopes),
            _ => self.format_hint(scopes),
        };
        *self.login_error.lock() = Some(hint.clone());
        AuthorizationError::LoginRequired { hint }
    }

    /// The header of the current token, unless it is `rejected` or its deadline has passed.
    fn get_valid_header(
        &self,
        rejected: Option<&HeaderValue>,
        get_deadline: fn(&AccessToken) -> Seconds,
    ) -> Option<HeaderValue> {
        let token = self.token.lock();
        let token = token.as_ref()?;
        let is_valid = Some(&token.header) != rejected && clock::get_unix_seconds() < get_deadline(token);
        is_valid.then(|| token.header.clone())
    }

    /// Replaces the current token with that of `login`, and returns its header.
    fn load_token(&self, login: &Login) -> Option<HeaderValue> {
        self.update_masks(login);
        let token = parse_access_token(login);
        let header = token.as_ref().map(|token| token.header.clone());
        *self.token.lock() = token;
        header
    }

    fn update_masks(&self, login: &Login) {
        let Some(response) = &login.credentials.token_response else { return };
        let access_token = response.access_token().secret();
        let mut masks = self.masks.lock();
        let is_already_masked = masks.current.mask_text(access_token) != *access_token;
        if is_already_masked {
            return;
        }
        masks.previous = std::mem::take(&mut masks.current);
        let refresh_token = response.refresh_token().map(|token| token.secret());
        for secret in [Some(access_token), refresh_token, login.client_secret.as_ref()].into_iter().flatten()
        {
            masks.current.add_secret(secret);
        }
    }

    async fn renew_token(
        self: Arc<Self>,
        rejected: Option<HeaderValue>,
    ) -> Result<HeaderValue, AuthorizationError> {
        let rejected = rejected.as_ref();
        let mut last_failure = self.renewal.lock().await;
        if let Some(header) = self.get_valid_header(rejected, |token| token.renew_at) {
            return Ok(header);
        }
        let error = match &*last_failure {
            Some((failed_at, error)) if failed_at.elapsed() < RENEWAL_RETRY_DELAY => error.clone(),
            _ => match self.replace_token(rejected).await {
                Ok(header) => return Ok(header),
                Err(error) => {
                    *last_failure = Some((Instant::now(), error.clone()));
                    error
                }
            },
        };
        // While the issuer is unreachable, the old token is used until it expires.
        self.get_valid_header(rejected, |token| token.expires_at).ok_or(error)
    }

    /// Holds the store's renewal lock, so that only one replica uses a refresh token.
    async fn replace_token(&self, rejected: Option<&HeaderValue>) -> Result<HeaderValue, AuthorizationError> {
        let (logins, login_key) = (self.logins.clone(), self.login_key.clone());
        let _renewal_lock = run_blocking(move || logins.acquire_renewal_lock(&login_key))
            .await
            .map_err(|error| self.build_renewal_error(&error.into()))?;
        let stored_login = self.get_stored_login();
        // Another replica may have renewed the token.
        if let Some(login) = &stored_login {
            self.load_token(login);
            if let Some(header) = self.get_valid_header(rejected, |token| token.renew_at) {
                return Ok(header);
            }
        }

        let renewed_login = self.request_token(stored_login).await?;
        let header = self.load_token(&renewed_login);
        let logins = self.logins.clone();
        if let Err(error) = run_blocking(move || logins.save_renewed_login(renewed_login)).await {
            let server = &self.login_key.server;
            tracing::error!("the renewed token of {server} is kept in memory until it can be saved: {error}");
        }
        *self.login_error.lock() = None;
        header.ok_or_else(|| self.require_login(&[]))
    }

    async fn request_token(&self, stored_login: Option<Login>) -> Result<Login, AuthorizationError> {
        if self.settings.uses_client_credentials() {
            let previous_issuer =
                self.logins.get_login(&self.login_key).and_then(|login| login.credentials.issuer);
            return exchange_client_credentials(&self.settings, &self.login_key, previous_issuer.as_deref())
                .await
                .map_err(|error| self.build_renewal_error(&error));
        }
        let Some(login) = stored_login.filter(has_refresh_token) else { return Err(self.require_login(&[])) };
        refresh_login(&self.settings, login).await.map_err(|error| {
            if error.is::<IssuerMismatchError>() {
                self.require_login(&[])
            } else {
                self.build_renewal_error(&error)
            }
        })
    }

    /// `error` may quote URLs and the issuer's response, so secrets are masked in it.
    fn build_renewal_error(&self, error: &anyhow::Error) -> AuthorizationError {
        let mut settings_mask = SecretMask::default();
        settings_mask.add_url(self.settings.url.as_str());
        settings_mask.add_secret(self.settings.oauth.client_secret.as_deref().unwrap_or_default());
        let cause =
            text::collapse_whitespace(&self.mask_text(&settings_mask.mask_text(&format!("{error:#}"))));
        AuthorizationError::RenewalFailed { cause: text::truncate_bytes(&cause, 400).into_owned() }
    }
}

fn parse_access_token(login: &Login) -> Option<AccessToken> {
    let response = login.credentials.token_response.as_ref()?;
    let header = HeaderValue::try_from(format!("Bearer {}", response.access_token().secret())).ok()?;
    let lifetime = response.expires_in().map_or(Seconds::MAX, |lifetime| lifetime.as_secs());
    let expires_at = login.credentials.token_received_at.unwrap_or_default().saturating_add(lifetime);
    Some(AccessToken { header, renew_at: expires_at - RENEWAL_MARGIN.min(lifetime / 2), expires_at })
}

fn has_refresh_token(login: &Login) -> bool {
    login.credentials.token_response.as_ref().is_some_and(|response| response.refresh_token().is_some())
}

/// Whether a server's `scope` is safe to show in a hint: printable ASCII, without the backtick that
/// delimits the hint's command.
fn is_printable_scope(scope: &str) -> bool {
    scope.len() < MAX_SCOPE_BYTES && scope.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'`')
}
