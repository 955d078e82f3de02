//! Resolves the config's `store` setting to sled or a PostgreSQL URL.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::template::{self, TemplateToken};
use crate::config::{self, Config, ConfigError};
use crate::tls::TrustedRoots;

type Environment = BTreeMap<String, String>;

/// No message includes the URL, which may contain a password.
#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("`store` is invalid: {0}")]
    InvalidTemplate(String),
    #[error("`store` needs ${{{0}}}, which is not set")]
    UnsetVariable(String),
    #[error("`store` needs ${{file:{path}}}, which cannot be read: {error}")]
    UnreadableFile { path: String, error: io::Error },
    #[error("`store` takes ${{VAR}} and ${{file:PATH}}, and no other reference")]
    UnsupportedReference,
    #[error("`store` must be `sled` or a postgres:// URL")]
    UnsupportedScheme,
    #[error("the URL in `store` has two `@`; write the one in the password as %40")]
    UnescapedAtSign,
}

/// Does not implement `Debug`, because `url` may contain a password.
pub enum StoreLocation {
    Sled,
    Postgres { url: String, roots: TrustedRoots },
}

impl StoreLocation {
    /// Overrides the config's `store`.
    pub const ENV_VARIABLE: &str = "MCPHUB_STORE";

    pub fn from_config(config: &Config) -> Result<Self, LocationError> {
        let environment: Environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let url = match (get_variable(&environment, Self::ENV_VARIABLE), &config.store) {
            (Some(url), _) => url.to_owned(),
            (None, Some(template)) => expand_url_template(template, config, &environment)?,
            (None, None) => return Ok(Self::Sled),
        };
        if url == "sled" {
            return Ok(Self::Sled);
        }
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(LocationError::UnsupportedScheme);
        }
        if url.matches('@').count() > 1 {
            return Err(LocationError::UnescapedAtSign);
        }
        Ok(Self::Postgres { url, roots: TrustedRoots::new(&environment, config.get_ca_file()) })
    }

    /// For a command that needs no config. An invalid config at `path` is ignored unless it may set `store`.
    pub fn from_config_file(path: &Path) -> Result<Self, LocationError> {
        match Config::load_file(path) {
            Ok(config) => Self::from_config(&config),
            Err(ConfigError::Missing(_)) => Self::from_config(&Config::default()),
            Err(error) if may_set_store(path) => Err(error.into()),
            Err(_) => Self::from_config(&Config::default()),
        }
    }

    pub fn get_url(&self) -> Option<&str> {
        match self {
            Self::Sled => None,
            Self::Postgres { url, .. } => Some(url),
        }
    }
}

/// Whether the file at `path` is unreadable, or has a key named `store` at any level.
fn may_set_store(path: &Path) -> bool {
    let store_key = regex::Regex::new(r#"\bstore["']?\s*[:=]"#).expect("the pattern is valid");
    config::read_config_file(path).map_or(true, |source| store_key.is_match(&source))
}

/// Replaces the references in `source`. One in the URL's user name or password is percent-encoded.
fn expand_url_template(
    source: &str,
    config: &Config,
    environment: &Environment,
) -> Result<String, LocationError> {
    let tokens = template::parse_template(source)
        .map_err(|error| LocationError::InvalidTemplate(error.to_string()))?;
    let userinfo_end_index =
        tokens.iter().rposition(|token| matches!(token, TemplateToken::Text(text) if text.contains('@')));
    let mut url = String::new();
    for (index, token) in tokens.into_iter().enumerate() {
        let is_reference = !matches!(token, TemplateToken::Text(_));
        let is_in_userinfo = userinfo_end_index.is_some_and(|end_index| index < end_index);
        let is_credential = url.contains("://") && (is_in_userinfo || url.ends_with("password="));
        let value = resolve_token(token, config, environment)?;
        if is_reference && is_credential {
            url.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            url += &value;
        }
    }
    Ok(url)
}

fn resolve_token(
    token: TemplateToken,
    config: &Config,
    environment: &Environment,
) -> Result<String, LocationError> {
    match token {
        TemplateToken::Text(text) => Ok(text.into()),
        TemplateToken::Variable { name, default } => match get_variable(environment, name).or(default) {
            Some(value) => Ok(value.into()),
            None => Err(LocationError::UnsetVariable(name.into())),
        },
        TemplateToken::File(path) => match std::fs::read_to_string(config.resolve_path(path)) {
            Ok(contents) => Ok(contents.trim().into()),
            Err(error) => Err(LocationError::UnreadableFile { path: path.into(), error }),
        },
        TemplateToken::Secret(_) => Err(LocationError::UnsupportedReference),
    }
}

/// An empty variable counts as unset.
fn get_variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_percent_encoded() {
        let environment =
            Environment::from([("VALUE".into(), "a@b/c".into()), ("HOST".into(), "db:5".into())]);
        let expand = |source| expand_url_template(source, &Config::default(), &environment).unwrap();
        assert_eq!(expand("postgres://user:${VALUE}@${HOST}/name"), "postgres://user:a%40b%2Fc@db:5/name");
        assert_eq!(expand("postgres://${HOST}?password=${VALUE}"), "postgres://db:5?password=a%40b%2Fc");
        assert_eq!(expand("${VALUE}"), "a@b/c");
    }
}
