//! Why a request's credentials are rejected.

use http::StatusCode;
use jsonwebtoken::Algorithm;

/// `Display` gives the reason, which is recorded in the audit log and contains no free text from the
/// request. The caller also gets [`Self::get_hint`].
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("a token is required")]
    MissingToken { has_oidc: bool },
    #[error("this token is unknown or was revoked")]
    UnknownToken,
    #[error("this token has expired")]
    ExpiredToken { token_name: String },
    #[error("the agent or profile of this token is no longer in the config")]
    InvalidBinding { token_name: String },
    #[error("this JWT is invalid: {0}")]
    InvalidJwt(#[from] JwtError),
    #[error("cannot fetch the signing keys of `oidc.issuer`")]
    KeysUnavailable,
    #[error("no value of this token's `{claim_name}` claim is in `oidc.profiles`")]
    NoMatchingProfile { token_name: String, claim_name: String },
}

#[derive(Debug, thiserror::Error)]
pub enum JwtError {
    #[error("it is not a signed JWT")]
    Malformed,
    #[error("{0:?} is not in `oidc.algorithms`")]
    AlgorithmNotAllowed(Algorithm),
    #[error("no key of the issuer verifies its signature")]
    InvalidSignature,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    NotYetValid,
    #[error("its `iss` is not `oidc.issuer`")]
    WrongIssuer,
    #[error("its audience is not {expected}")]
    WrongAudience { expected: String },
    #[error("it has no `{0}`")]
    MissingClaim(String),
}

impl AuthError {
    pub fn get_status(&self) -> StatusCode {
        match self {
            Self::MissingToken { .. }
            | Self::UnknownToken
            | Self::ExpiredToken { .. }
            | Self::InvalidJwt(_) => StatusCode::UNAUTHORIZED,
            Self::InvalidBinding { .. } | Self::NoMatchingProfile { .. } => StatusCode::FORBIDDEN,
            Self::KeysUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// What the caller can do about the error.
    pub fn get_hint(&self) -> &'static str {
        match self {
            Self::MissingToken { has_oidc: true } => "sign in",
            Self::MissingToken { has_oidc: false } | Self::UnknownToken => {
                "create one with `mcphub token create --name NAME`, and send it as `Authorization: Bearer TOKEN`"
            }
            Self::ExpiredToken { .. } => "an operator can renew it with `mcphub token rotate NAME`",
            Self::InvalidJwt(_) => "sign in again",
            Self::KeysUnavailable => "retry later",
            Self::InvalidBinding { .. } | Self::NoMatchingProfile { .. } => "ask an operator for access",
        }
    }

    /// The name of the token or JWT subject, if the credentials were authentic.
    pub fn get_token_name(&self) -> Option<&str> {
        match self {
            Self::ExpiredToken { token_name }
            | Self::InvalidBinding { token_name }
            | Self::NoMatchingProfile { token_name, .. } => Some(token_name),
            Self::MissingToken { .. } | Self::UnknownToken | Self::InvalidJwt(_) | Self::KeysUnavailable => {
                None
            }
        }
    }
}
