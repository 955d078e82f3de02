//! Verifies JWTs from the configured OpenID provider, and maps each subject to an identity and a profile.

use std::sync::Arc;

use foldhash::HashMap;
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use super::caller::AuthenticatedCaller;
use super::error::{AuthError, JwtError};
use super::jwks::JwksCache;
use crate::clock::{self, Seconds};
use crate::config::Oidc;
use crate::digest::Digest;
use crate::http_client::NetworkSettings;
use crate::store::tokens::{OIDC_NAME_PREFIX, Token, TokenInfo, TokenSettings};
use crate::text;

/// A JWT's signature is verified again after this long, in case its key was removed from the key set.
const VERIFICATION_TTL: Seconds = 60;
/// How far the provider's clock may be ahead. It applies to `nbf`, and not to `exp`.
const MAX_CLOCK_SKEW: Seconds = 60;

pub struct OidcAuthenticator {
    pub settings: Arc<Oidc>,
    jwks: Arc<JwksCache>,
    /// By the hash of the JWT.
    verified_jwts: RwLock<HashMap<Digest, VerifiedJwt>>,
    subjects: Mutex<HashMap<SubjectKey, Subject>>,
}

struct VerifiedJwt {
    caller: AuthenticatedCaller,
    valid_until: Seconds,
}

#[derive(PartialEq, Eq, Hash)]
struct SubjectKey {
    identity_id: String,
    profile: String,
}

/// All JWTs of one subject and profile share a token, so a session outlives the JWT that opened it.
struct Subject {
    token: Arc<Token>,
    /// The latest `exp` among its JWTs.
    expires_at: Seconds,
}

impl OidcAuthenticator {
    pub fn new(settings: Arc<Oidc>, network: NetworkSettings) -> Self {
        Self {
            jwks: JwksCache::new(settings.clone(), network),
            settings,
            verified_jwts: RwLock::default(),
            subjects: Mutex::default(),
        }
    }

    pub async fn authenticate_jwt(&self, jwt: &[u8]) -> Result<AuthenticatedCaller, AuthError> {
        let jwt_digest = Digest::from_bytes(jwt);
        let now = clock::get_unix_seconds();
        if let Some(verified) = self.verified_jwts.read().get(&jwt_digest)
            && now < verified.valid_until
        {
            return Ok(verified.caller.clone());
        }
        let claims = Box::pin(self.verify_jwt(jwt)).await?;
        let expires_at = claims["exp"].as_f64().unwrap_or_default() as Seconds;
        if expires_at <= now {
            return Err(JwtError::Expired.into());
        }
        let token = self.get_subject_token(&claims, expires_at)?;
        let caller = AuthenticatedCaller { token: Some(token), expires_at: Some(expires_at) };
        let valid_until = expires_at.min(now + VERIFICATION_TTL);
        self.verified_jwts.write().insert(jwt_digest, VerifiedJwt { caller: caller.clone(), valid_until });
        Ok(caller)
    }

    /// Cancels the token of each subject and profile whose last JWT expired before `cutoff`. Returns the
    /// identities that have no token left under any profile.
    pub fn remove_expired_subjects(&self, cutoff: Seconds) -> Vec<Arc<TokenInfo>> {
        let now = clock::get_unix_seconds();
        self.verified_jwts.write().retain(|_, verified| now < verified.valid_until);
        let mut subjects = self.subjects.lock();
        let mut removed_identities = Vec::new();
        for (_, subject) in subjects.extract_if(|_, subject| subject.expires_at < cutoff) {
            subject.token.cancellation.cancel();
            removed_identities.push(subject.token.info.clone());
        }
        removed_identities.retain(|token_info| {
            !self.settings.profiles.values().any(|profile| {
                subjects.contains_key(&SubjectKey {
                    identity_id: token_info.id.clone(),
                    profile: profile.clone(),
                })
            })
        });
        removed_identities
    }

    /// Checks the signature, `iss`, `aud` and `nbf`, and returns the claims.
    async fn verify_jwt(&self, jwt: &[u8]) -> Result<Value, AuthError> {
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| JwtError::Malformed)?;
        if !self.settings.algorithms.contains(&header.alg) {
            return Err(JwtError::AlgorithmNotAllowed(header.alg).into());
        }
        let keys = self.jwks.find_keys(&header).await.ok_or(AuthError::KeysUnavailable)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.leeway = MAX_CLOCK_SKEW;
        validation.validate_nbf = true;
        for key in keys {
            let error = match jsonwebtoken::decode(jwt, &key, &validation).map_err(|error| error.into_kind())
            {
                Ok(decoded) => return Ok(decoded.claims),
                Err(ErrorKind::ExpiredSignature) => JwtError::Expired,
                Err(ErrorKind::ImmatureSignature) => JwtError::NotYetValid,
                Err(ErrorKind::InvalidIssuer) => JwtError::WrongIssuer,
                Err(ErrorKind::InvalidAudience) => {
                    JwtError::WrongAudience { expected: self.settings.audience.clone() }
                }
                Err(ErrorKind::MissingRequiredClaim(name)) => JwtError::MissingClaim(name),
                // Another key may verify the signature.
                Err(_) => continue,
            };
            return Err(error.into());
        }
        Err(JwtError::InvalidSignature.into())
    }

    /// Returns the token of the subject in the verified `claims`, and keeps it until at least `expires_at`.
    fn get_subject_token(&self, claims: &Value, expires_at: Seconds) -> Result<Arc<Token>, AuthError> {
        let Some(subject_id) = claims["sub"].as_str().filter(|subject_id| !subject_id.is_empty()) else {
            return Err(JwtError::MissingClaim("sub".into()).into());
        };
        let subject_digest = Digest::from_parts([&self.settings.issuer, subject_id]);
        let display_name =
            self.settings.name_claim.as_ref().and_then(|name| get_claim(claims, name).as_str());
        let name = match display_name.map(text::sanitize_cell) {
            // Only `sub` is guaranteed to be unique, so any other name gets a suffix derived from it.
            Some(name) => {
                format!(
                    "{OIDC_NAME_PREFIX}{}#{}",
                    text::truncate_bytes(&name, 128),
                    subject_digest.to_short_hex(3)
                )
            }
            None => {
                format!("{OIDC_NAME_PREFIX}{}", text::truncate_bytes(&text::sanitize_cell(subject_id), 255))
            }
        };
        let Some(profile) = self.find_profile(claims) else {
            return Err(AuthError::NoMatchingProfile {
                token_name: name,
                claim_name: self.settings.claim.clone(),
            });
        };

        let id = format!("{OIDC_NAME_PREFIX}{}", subject_digest.to_short_hex(16));
        let key = SubjectKey { identity_id: id.clone(), profile: profile.clone() };
        let mut subjects = self.subjects.lock();
        let subject = subjects.entry(key).or_insert_with(|| {
            let settings = TokenSettings { name, profile: Some(profile.clone()), ..TokenSettings::default() };
            let token = Token::new(TokenInfo { id, issued: clock::get_unix_seconds(), terms: settings });
            Subject { token, expires_at }
        });
        subject.expires_at = subject.expires_at.max(expires_at);
        Ok(subject.token.clone())
    }

    /// The profile of the first entry in `oidc.profiles` whose key is a value of the claim `oidc.claim`.
    fn find_profile(&self, claims: &Value) -> Option<&String> {
        let claim_name = self.settings.claim.as_str();
        let claim_values: Vec<_> = match get_claim(claims, claim_name) {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
            Value::String(scopes) if matches!(claim_name, "scope" | "scp") => scopes.split(' ').collect(),
            other => other.as_str().into_iter().collect(),
        };
        let (_, profile) =
            self.settings.profiles.iter().find(|(value, _)| claim_values.contains(&value.as_str()))?;
        Some(profile)
    }
}

/// Looks `name` up as a key, which may be a URL, and otherwise as a path such as `realm_access.roles`.
fn get_claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}
