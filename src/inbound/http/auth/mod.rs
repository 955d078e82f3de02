//! Authenticates HTTP callers, by an access token that mcphub issued or by a JWT from an OpenID provider.

mod authenticator;
mod caller;
mod error;
mod jwks;
mod oidc;
pub mod resource_metadata;

pub use authenticator::Authenticator;
pub use caller::AuthenticatedCaller;
pub use error::AuthError;
