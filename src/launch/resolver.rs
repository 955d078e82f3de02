//! Expands the `${…}` references in a server's settings, and records which values are secret and which
//! select an account.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::environment::{LaunchEnvironment, selects_account};
use super::error::LaunchError;
use super::mask::{SecretMask, is_secret_name};
use super::oauth_settings::OAuthSettings;
use super::secrets::{CachedSecret, SecretCache};
use super::spec::{ProcessSpec, RemoteSpec};
use crate::config::template::{TemplateToken, parse_template};
use crate::config::{Config, Server, Transport, expand_home};
use crate::digest::Digest;
use crate::http_client::{NetworkSettings, encode_basic_credentials};

/// How long the result of a `${file:…}` reference is valid. The file may be rotated or created later.
const FILE_TTL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct ResolverInputs<'a> {
    pub config: &'a Config,
    pub server: &'a Server,
    pub environment: &'a LaunchEnvironment,
    pub secret_cache: &'a SecretCache,
    /// These take precedence over `secret_cache`.
    pub fetched_secrets: &'a [Arc<CachedSecret>],
}

/// What a resolver recorded about the references that it expanded.
#[derive(Default)]
pub(super) struct ResolvedReferences {
    pub mask: SecretMask,
    /// Every value that can select an account and is known before any secret's command has run.
    pub account_inputs: Vec<String>,
    /// The digest of each secret's value or, while that is unknown, of its command and environment.
    pub secret_digests: Vec<Digest>,
    pub missing_secrets: Vec<Arc<CachedSecret>>,
    /// When the first file or secret must be read again.
    pub expires_at: Option<Instant>,
}

pub(super) struct Resolver<'a> {
    inputs: ResolverInputs<'a>,
    references: ResolvedReferences,
}

impl<'a> Resolver<'a> {
    pub fn new(inputs: ResolverInputs<'a>) -> Self {
        Self { inputs, references: ResolvedReferences::default() }
    }

    pub fn into_references(self) -> ResolvedReferences {
        self.references
    }

    /// A missing secret expands to an empty string.
    pub fn resolve_process(&mut self) -> Result<ProcessSpec, LaunchError> {
        let ResolverInputs { server, environment, .. } = self.inputs;
        let mut command_line = self.resolve_command_line()?;

        let mut env = environment.get_inherited_variables(server.inherit_env);
        if server.vault.is_some() {
            let vault_variables = environment.env.iter().filter(|(name, _)| name.starts_with("TVAULT_"));
            env.extend(vault_variables.map(|(name, value)| (name.clone(), value.clone())));
        }
        for (name, value) in &env {
            self.record_inherited_variable(name, value);
        }
        for (name, template) in &server.env {
            env.insert(name.clone(), self.expand_setting(name, template)?);
        }

        let cwd = match &server.cwd {
            Some(template) => {
                let path = self.expand_template(template)?;
                Some(self.resolve_path(&path))
            }
            None => environment.dir.clone(),
        };
        Ok(ProcessSpec { command: command_line.remove(0).into(), args: command_line, env, cwd })
    }

    /// Returns `None` while a secret is missing, since it may be part of the URL.
    pub fn resolve_remote(&mut self) -> Result<Option<RemoteSpec>, LaunchError> {
        let ResolverInputs { config, server, environment, .. } = self.inputs;
        let url_text = self.expand_template(server.url.as_deref().unwrap_or_default())?;
        self.references.mask.add_url(&url_text);
        let mut header_pairs = Vec::new();
        for (name, template) in &server.headers {
            header_pairs.push((name.as_str(), self.expand_setting(name, template)?));
        }
        let mut oauth = server.oauth.clone().unwrap_or_default();
        // The setting's name decides whether its value is always masked.
        for (name, setting) in [("", &mut oauth.client_id), ("secret", &mut oauth.client_secret)] {
            if let Some(template) = setting {
                *setting = Some(self.expand_setting(name, template)?);
            }
        }
        if !self.references.missing_secrets.is_empty() {
            return Ok(None);
        }

        let url_text = url_text.trim();
        let url: Uri = url_text.parse().map_err(|_| LaunchError::InvalidUrl)?;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err(LaunchError::InvalidUrl);
        }
        if let Some(credentials) = encode_basic_credentials(&url) {
            self.references.mask.add_secret(&credentials);
            header_pairs.insert(0, ("authorization", format!("Basic {credentials}")));
        }
        let headers = parse_headers(header_pairs)?;
        let ca_file = server.ca_file.as_ref().or(config.ca_file.as_ref());
        let network = NetworkSettings::new(&environment.env, ca_file.map(|path| self.resolve_path(path)));
        let oauth_settings = OAuthSettings {
            url: url_text.parse().map_err(|_| LaunchError::InvalidUrl)?,
            oauth,
            is_declared: server.oauth.is_some(),
            network: network.clone(),
        };
        Ok(Some(RemoteSpec {
            url,
            is_sse: server.get_transport() == Transport::Sse,
            network,
            oauth: (!headers.contains_key(AUTHORIZATION)).then_some(oauth_settings),
            headers,
            account: None,
        }))
    }

    /// The command and its arguments, preceded by the vault's wrapper command if there is one.
    fn resolve_command_line(&mut self) -> Result<Vec<String>, LaunchError> {
        let server = self.inputs.server;
        let (command, args) = server.build_command_line();
        let program_index = args.len() - server.args.len();
        let mut command_line = Vec::new();
        for (index, template) in std::iter::once(&command).chain(&args).enumerate() {
            let mut argument = self.expand_template(template)?;
            let is_in_home = argument == "~" || argument.starts_with("~/");
            let is_program_path = index == program_index && argument.contains('/');
            if is_in_home || is_program_path {
                argument = self.resolve_path(&argument).to_string_lossy().into();
            }
            command_line.push(argument);
        }
        self.references.mask.add_arguments(&command_line[program_index + 1..]);
        Ok(command_line)
    }

    fn record_inherited_variable(&mut self, name: &str, value: &str) {
        if selects_account(name) {
            self.references.account_inputs.push(format!("{name}={value}"));
            if is_secret_name(name) {
                self.references.mask.add_secret(value);
            }
        }
        if NetworkSettings::is_proxy_variable(name) {
            self.references.mask.add_url(value);
        }
    }

    /// Expands the value of the environment variable or header `name`.
    fn expand_setting(&mut self, name: &str, template: &str) -> Result<String, LaunchError> {
        self.references.account_inputs.push(name.into());
        let value = self.expand_template(template)?;
        self.references.mask.add_setting(name, &value);
        Ok(value)
    }

    fn expand_template(&mut self, template: &str) -> Result<String, LaunchError> {
        let mut expanded = String::new();
        for token in parse_template(template).map_err(LaunchError::from_config_error)? {
            let value = match token {
                TemplateToken::Text(text) => text.into(),
                TemplateToken::Variable { name, default } => self.read_variable(name, default)?,
                TemplateToken::File(path) => self.read_file(path)?,
                TemplateToken::Secret(name) => {
                    expanded += &self.read_secret(name)?;
                    continue;
                }
            };
            expanded += &value;
            self.references.account_inputs.push(value);
        }
        // Separates the inputs of one template from those of the next.
        self.references.account_inputs.push("\0".into());
        Ok(expanded)
    }

    fn read_variable(&mut self, name: &str, default: Option<&str>) -> Result<String, LaunchError> {
        let environment = self.inputs.environment;
        match (environment.env.get(name), default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => {
                self.references.mask.add_reference(name, value);
                Ok(value.clone())
            }
            (_, Some(default)) => Ok(default.into()),
            (_, None) => {
                let process = if environment.dir.is_some() { "the agent" } else { "`mcphub serve`" };
                Err(LaunchError::UnsetVariable { name: name.into(), process })
            }
        }
    }

    fn read_file(&mut self, path: &str) -> Result<String, LaunchError> {
        self.limit_expiry(Instant::now() + FILE_TTL);
        let content = std::fs::read_to_string(self.resolve_path(path))
            .map_err(|error| LaunchError::UnreadableFile { path: path.into(), cause: Arc::new(error) })?;
        let value = crate::text::strip_byte_order_mark(&content).trim_end_matches(['\r', '\n']);
        self.references.mask.add_secret(value);
        Ok(value.into())
    }

    /// Returns an empty string if the secret's command has not run yet.
    fn read_secret(&mut self, name: &str) -> Result<String, LaunchError> {
        let ResolverInputs { config, environment, secret_cache, fetched_secrets, .. } = self.inputs;
        let secret_config = config.get_secret(name).map_err(LaunchError::from_config_error)?;
        self.references.account_inputs.extend(secret_config.command.iter().cloned());
        for (name, value) in environment.env.iter().filter(|(name, _)| selects_account(name)) {
            self.references.account_inputs.push(format!("{name}={value}"));
        }

        let secret = match fetched_secrets.iter().find(|secret| secret.name == name) {
            Some(secret) => secret.clone(),
            None => secret_cache.get_entry(name, secret_config, config, environment),
        };
        let Some((value, expires_at)) = secret.get_value() else {
            self.references.secret_digests.push(secret.source_digest);
            self.references.missing_secrets.push(secret);
            return Ok(String::new());
        };
        self.limit_expiry(expires_at);
        self.references.secret_digests.push(Digest::from_bytes(value));
        self.references.mask.add_secret(value);
        Ok(value.into())
    }

    fn limit_expiry(&mut self, deadline: Instant) {
        let expires_at = self.references.expires_at.get_or_insert(deadline);
        *expires_at = deadline.min(*expires_at);
    }

    /// Expands `~`, and resolves a relative `path` against the config file's directory.
    fn resolve_path(&self, path: &str) -> PathBuf {
        let path = expand_home(Path::new(path), self.inputs.environment.get_home_dir());
        self.inputs.config.dir.join(path).components().collect()
    }
}

fn parse_headers(pairs: Vec<(&str, String)>) -> Result<HeaderMap, LaunchError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let header_name: HeaderName =
            name.parse().map_err(|_| LaunchError::InvalidHeaderName(name.into()))?;
        let header_value = HeaderValue::from_bytes(value.trim().as_bytes())
            .map_err(|_| LaunchError::InvalidHeaderValue(name.into()))?;
        headers.insert(header_name, header_value);
    }
    Ok(headers)
}
