//! Resolves a server's settings for one caller: the command and environment to run, or the URL and
//! headers to connect with, including secrets.
//!
//! A [`LaunchRequest`] resolves to a [`LaunchConfig`]. Nothing here starts a server.

mod account;
mod config;
mod environment;
mod error;
mod mask;
mod oauth_settings;
mod request;
mod resolver;
mod secrets;
mod spec;

pub use account::{Account, AccountProvider, AuthorizationError};
pub use config::{LaunchConfig, LaunchTarget};
pub use environment::LaunchEnvironment;
pub use error::{ExecutableError, LaunchError, SecretError};
pub use mask::{SecretMask, is_secret_name};
pub use oauth_settings::OAuthSettings;
pub use request::{CredentialCache, LaunchRequest};
pub use spec::{ProcessSpec, RemoteSpec};
