//! The inputs of a launch, and their resolution to a `LaunchConfig`.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;

use super::account::AccountProvider;
use super::config::{LaunchConfig, LaunchTarget};
use super::environment::LaunchEnvironment;
use super::error::LaunchError;
use super::resolver::{ResolvedReferences, Resolver, ResolverInputs};
use super::secrets::{CachedSecret, SecretCache};
use crate::config::{Config, Protocol, Server, ServerName, Transport};
use crate::digest::Digest;
use crate::protocol::{ProtocolGeneration, run_blocking};
use crate::store::key_encoding::{encode_catalog_account, encode_catalog_directory};

/// The secrets and OAuth accounts that a hub keeps in memory.
#[derive(Default)]
pub struct CredentialCache {
    secrets: SecretCache,
    /// `None` outside a hub.
    pub accounts: Option<Box<dyn AccountProvider>>,
}

impl CredentialCache {
    pub fn new(accounts: Option<impl AccountProvider + 'static>) -> Arc<Self> {
        let accounts = accounts.map(|accounts| Box::new(accounts) as Box<dyn AccountProvider>);
        Arc::new(Self { secrets: SecretCache::default(), accounts })
    }
}

/// A server, and the properties of a caller that its launch depends on.
#[derive(Clone)]
pub struct LaunchRequest {
    pub config: Arc<Config>,
    pub server: ServerName,
    pub environment: Arc<LaunchEnvironment>,
    /// Set if a remote server should be addressed in the caller's own protocol generation.
    pub generation: Option<ProtocolGeneration>,
    /// The profiles whose logins the caller may use, in order of precedence.
    pub profiles: Vec<String>,
    pub credentials: Arc<CredentialCache>,
    /// These are used even if they have expired, as one may while the next is being fetched.
    pub fetched_secrets: Vec<Arc<CachedSecret>>,
}

impl LaunchRequest {
    /// A request for a command that runs outside a hub, and so has no OAuth accounts.
    pub fn new_standalone(
        config: Arc<Config>,
        server: &str,
        environment: Arc<LaunchEnvironment>,
    ) -> Result<Self, LaunchError> {
        let (server, _) = config.get_server(server).map_err(LaunchError::from_config_error)?;
        Ok(Self {
            server: server.clone(),
            config,
            environment,
            generation: None,
            profiles: Vec::new(),
            credentials: Arc::default(),
            fetched_secrets: Vec::new(),
        })
    }

    /// Resolves the settings without running any secret's command. Also returns when the result
    /// expires, if it depends on a file or a secret. Blocks to read those files.
    pub fn resolve_config(&self) -> (Result<LaunchConfig, LaunchError>, Option<Instant>) {
        let (target, references) = self.resolve_target();
        let expires_at = references.expires_at;
        (target.map(|target| self.build_config(target, references)), expires_at)
    }

    /// Runs the commands of the missing secrets, and resolves the settings with their values.
    pub async fn fetch_secrets(&self) -> Result<LaunchConfig, LaunchError> {
        let mut request = self.clone();
        loop {
            let cloned_request = request.clone();
            let (target, references) = run_blocking(move || cloned_request.resolve_target()).await;
            let target = target?;
            if references.missing_secrets.is_empty() {
                return Ok(request.build_config(target, references));
            }
            for secret in references.missing_secrets {
                secret.fetch_value().await?;
                request.fetched_secrets.push(secret);
            }
        }
    }

    fn get_server_config(&self) -> &Server {
        &self.config.servers[&self.server]
    }

    /// While a secret is missing, a process target is incomplete and a remote target is `None`.
    fn resolve_target(&self) -> (Result<Option<LaunchTarget>, LaunchError>, ResolvedReferences) {
        let mut resolver = Resolver::new(ResolverInputs {
            config: &self.config,
            server: self.get_server_config(),
            environment: &self.environment,
            secret_cache: &self.credentials.secrets,
            fetched_secrets: &self.fetched_secrets,
        });
        let target = match self.get_server_config().get_transport() {
            Transport::Stdio => {
                resolver.resolve_process().map(|process| Some(LaunchTarget::Process(process)))
            }
            Transport::Http | Transport::Sse => resolver.resolve_remote().map(|remote| {
                let mut remote = remote?;
                if let (Some(accounts), Some(settings)) = (&self.credentials.accounts, &remote.oauth) {
                    remote.account =
                        Some(accounts.get_account(&self.server, &self.profiles, settings.clone()));
                }
                Some(LaunchTarget::Remote(Box::new(remote)))
            }),
        };
        (target, resolver.into_references())
    }

    fn build_config(&self, target: Option<LaunchTarget>, references: ResolvedReferences) -> LaunchConfig {
        let ResolvedReferences { mut mask, mut account_inputs, secret_digests, missing_secrets, .. } =
            references;
        let server = self.get_server_config();
        let transport = server.get_transport();
        let protocol = if transport == Transport::Sse { Protocol::Legacy } else { server.protocol };
        // One connection for each generation is cheap, but one process for each is not.
        let follows_caller = protocol == Protocol::Auto && transport != Transport::Stdio;
        let preferred_generation =
            self.generation.filter(|_| follows_caller).unwrap_or(ProtocolGeneration::Modern);

        let accounts = self.credentials.accounts.as_ref();
        let logins = accounts.map(|accounts| accounts.select_logins(&self.server, &self.profiles));
        let selection = encode_catalog_account(preferred_generation, logins.as_ref());
        // The digest is the key of saved catalogs, so this format must not change.
        account_inputs.push(format!("{} {transport} {protocol} {selection}", self.server));
        let account_digest = Digest::from_parts(&account_inputs);
        let (directory, environment) = match &target {
            Some(LaunchTarget::Process(process)) => {
                (encode_catalog_directory(process.cwd.as_deref()), format!("{:?}", process.env))
            }
            Some(LaunchTarget::Remote(remote)) => {
                mask.account = remote.account.clone();
                (String::new(), format!("{:?}", remote.network))
            }
            _ => Default::default(),
        };
        let other_settings = format!("{environment} {:?}", server.share);
        let mut id_parts = vec![account_digest.as_ref(), directory.as_bytes(), other_settings.as_bytes()];
        id_parts.extend(secret_digests.iter().map(Digest::as_ref));

        LaunchConfig {
            server: self.server.clone(),
            target: match target {
                Some(target) if missing_secrets.is_empty() => target,
                _ => self.build_deferred_target(),
            },
            id: Digest::from_parts(id_parts),
            config_digest: LaunchConfig::hash_server_config(server),
            account_digest,
            directory_digest: Digest::from_bytes(&directory),
            transport,
            protocol,
            preferred_generation,
            share: server.share,
            trust: server.trust,
            connect_timeout: server.connect_timeout.unwrap_or(self.config.connect_timeout).0,
            call_timeout: server.call_timeout.unwrap_or(self.config.call_timeout).0,
            idle_timeout: server.idle_timeout.unwrap_or(self.config.idle_timeout).0,
            max_instances: server.max_instances.unwrap_or(self.config.max_instances),
            mask,
        }
    }

    fn build_deferred_target(&self) -> LaunchTarget {
        let request = self.clone();
        LaunchTarget::AwaitingSecrets(Box::new(move || {
            let request = request.clone();
            async move { request.fetch_secrets().await }.boxed()
        }))
    }
}
