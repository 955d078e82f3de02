//! Identifies the caller from a request's headers, and records every rejection in the audit log.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::caller::AuthenticatedCaller;
use super::error::AuthError;
use super::oidc::OidcAuthenticator;
use crate::clock::{self, Seconds};
use crate::config::Config;
use crate::http_client::NetworkSettings;
use crate::launch::LaunchEnvironment;
use crate::policy::Grant;
use crate::policy::Identity;
use crate::session::AppState;
use crate::store::audit::{AuditEvent, AuditKind};

pub struct Authenticator {
    app_state: Arc<AppState>,
    /// Supplies the proxy variables for requests to the OpenID provider.
    environment: Arc<LaunchEnvironment>,
    /// Requires a token even with `require_mcp_auth: false`.
    force_auth: bool,
    oidc: ArcSwapOption<OidcAuthenticator>,
}

impl Authenticator {
    pub fn new(app_state: Arc<AppState>, environment: Arc<LaunchEnvironment>, force_auth: bool) -> Self {
        Self { app_state, environment, force_auth, oidc: ArcSwapOption::empty() }
    }

    /// Accepts an access token or a JWT, in `Authorization: Bearer` or in `X-API-Key`.
    pub async fn authenticate_request(
        &self,
        config: &Config,
        headers: &HeaderMap,
    ) -> Result<AuthenticatedCaller, AuthError> {
        self.verify_credentials(config, headers).await.inspect_err(|error| self.record_rejection(error))
    }

    /// Fails if the token is bound to an agent or a profile that `config` does not have.
    pub fn get_token_grant(&self, config: &Config, caller: &AuthenticatedCaller) -> Result<Grant, AuthError> {
        let grant = caller.to_grant();
        if let Some(token) = &caller.token
            && grant.validate_names(config).is_err()
        {
            let error = AuthError::InvalidBinding { token_name: token.info.terms.name.clone() };
            self.record_rejection(&error);
            return Err(error);
        }
        Ok(grant)
    }

    /// Cancels the requests and event streams of every token and every OIDC subject.
    pub fn cancel_all_callers(&self) {
        self.app_state.stores.tokens.cancel_all_requests();
        self.end_subject_sessions(self.oidc.swap(None), Seconds::MAX);
    }

    /// Ends the sessions of OIDC subjects whose last JWT expired long enough ago that their calls have
    /// ended and their clients have had time to return with a new one.
    pub fn remove_expired_subjects(&self, config: &Config) {
        let grace_period = config.call_timeout.0.max(config.session_timeout.0).as_secs();
        let cutoff = clock::get_unix_seconds().saturating_sub(grace_period);
        self.end_subject_sessions(self.get_oidc_authenticator(), cutoff);
    }

    async fn verify_credentials(
        &self,
        config: &Config,
        headers: &HeaderMap,
    ) -> Result<AuthenticatedCaller, AuthError> {
        let find_token = |secret| self.app_state.stores.tokens.find_by_secret(secret);
        let bearer_token = get_bearer_token(headers);
        if let Some(token) =
            bearer_token.and_then(find_token).or_else(|| get_api_key(headers).and_then(find_token))
        {
            if token.info.is_expired() {
                return Err(AuthError::ExpiredToken { token_name: token.info.terms.name.clone() });
            }
            return Ok(AuthenticatedCaller { token: Some(token), expires_at: None });
        }
        match bearer_token.or_else(|| get_api_key(headers)) {
            None if config.require_mcp_auth || self.force_auth => {
                Err(AuthError::MissingToken { has_oidc: config.oidc.is_some() })
            }
            None => Ok(AuthenticatedCaller::ANONYMOUS),
            Some(jwt)
                if jwt.contains(&b'.')
                    && let Some(oidc) = self.get_oidc_authenticator() =>
            {
                oidc.authenticate_jwt(jwt).await
            }
            Some(_) => Err(AuthError::UnknownToken),
        }
    }

    /// The authenticator for the current `oidc` settings. If they have changed, it is replaced, and the
    /// sessions of the previous one's subjects end.
    fn get_oidc_authenticator(&self) -> Option<Arc<OidcAuthenticator>> {
        loop {
            let current = self.oidc.load_full();
            let config = self.app_state.get_config();
            if current.as_ref().map(|current| &current.settings) == config.oidc.as_ref() {
                return current;
            }
            let network = NetworkSettings::new(&self.environment.env, config.get_ca_file());
            let replacement =
                config.oidc.clone().map(|settings| Arc::new(OidcAuthenticator::new(settings, network)));
            let previous = self.oidc.compare_and_swap(&current, replacement);
            let was_swapped = previous.as_ref().map(Arc::as_ptr) == current.as_ref().map(Arc::as_ptr);
            if was_swapped {
                self.end_subject_sessions(current, Seconds::MAX);
            }
        }
    }

    /// Ends the sessions of the subjects of `oidc` whose last JWT expired before `cutoff`.
    fn end_subject_sessions(&self, oidc: Option<Arc<OidcAuthenticator>>, cutoff: Seconds) {
        let Some(oidc) = oidc else { return };
        for token_info in oidc.remove_expired_subjects(cutoff) {
            self.app_state.end_session(&Identity::Token(token_info));
        }
    }

    fn record_rejection(&self, error: &AuthError) {
        let token_name = error.get_token_name();
        self.app_state.stores.stats.record_refusal(AuditEvent {
            kind: AuditKind::Denied,
            actor: token_name.unwrap_or("unknown").into(),
            token: token_name.map(String::from),
            action: "connect".into(),
            reason: error.to_string(),
        });
    }
}

fn get_bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const PREFIX: &[u8] = b"bearer ";
    let (prefix, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(PREFIX.len())?;
    prefix.eq_ignore_ascii_case(PREFIX).then(|| token.trim_ascii())
}

fn get_api_key(headers: &HeaderMap) -> Option<&[u8]> {
    Some(headers.get("x-api-key")?.as_bytes().trim_ascii())
}
