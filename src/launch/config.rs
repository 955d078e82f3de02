//! The result of resolving a server's settings for one caller.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::account::Account;
use super::error::LaunchError;
use super::mask::SecretMask;
use super::spec::{ProcessSpec, RemoteSpec};
use crate::catalog::CatalogKey;
use crate::config::{Protocol, Server, ServerName, Share, Transport, Trust};
use crate::digest::Digest;
use crate::protocol::ProtocolGeneration;

/// Contains secrets, so it does not implement `Debug`.
pub struct LaunchConfig {
    pub server: ServerName,
    pub target: LaunchTarget,
    /// Callers share an instance only if their `id`s are equal.
    pub id: Digest,
    /// The result of [`Self::hash_server_config`].
    pub config_digest: Digest,
    /// Covers every value that can select an account, except the values of secrets.
    pub(super) account_digest: Digest,
    pub(super) directory_digest: Digest,
    pub(super) transport: Transport,
    pub protocol: Protocol,
    /// The generation to try first when the server's is unknown.
    pub preferred_generation: ProtocolGeneration,
    pub share: Option<Share>,
    pub trust: Trust,
    pub connect_timeout: Duration,
    pub call_timeout: Duration,
    pub idle_timeout: Duration,
    pub max_instances: usize,
    pub mask: SecretMask,
}

pub enum LaunchTarget {
    Process(ProcessSpec),
    Remote(Box<RemoteSpec>),
    /// The command of at least one secret has not run yet.
    AwaitingSecrets(FetchSecrets),
}

/// Runs the commands of the missing secrets, and returns the complete config.
pub type FetchSecrets = Box<dyn Fn() -> BoxFuture<'static, Result<LaunchConfig, LaunchError>> + Send + Sync>;

impl LaunchConfig {
    /// Hashes the unresolved settings whose change requires new instances.
    pub fn hash_server_config(server: &Server) -> Digest {
        let Server { env, inherit_env, cwd, url, headers, oauth, ca_file, protocol, share, .. } = server;
        let process_settings = (server.build_command_line(), env, inherit_env, cwd);
        let remote_settings = (url, headers, oauth, ca_file);
        let common_settings = (protocol, share, server.get_transport());
        Digest::from_bytes(format!("{process_settings:?} {remote_settings:?} {common_settings:?}"))
    }

    pub fn get_account(&self) -> Option<&Arc<dyn Account>> {
        match &self.target {
            LaunchTarget::Remote(remote) => remote.account.as_ref(),
            _ => None,
        }
    }

    /// Whether someone has logged in to or out of the account since this config was resolved.
    pub fn has_replaced_account(&self) -> bool {
        self.get_account().is_some_and(|account| account.is_replaced())
    }

    /// The key of the catalog that the server lists for a client with `capability_flags`.
    pub fn get_catalog_key(&self, capability_flags: u8) -> CatalogKey {
        CatalogKey { account: self.account_digest, directory: self.directory_digest, capability_flags }
    }

    pub fn is_awaiting_secrets(&self) -> bool {
        matches!(self.target, LaunchTarget::AwaitingSecrets(..))
    }

    pub fn is_process(&self) -> bool {
        self.transport == Transport::Stdio
    }

    /// Whether an instance may keep state between calls, such as a browser or a shell. A process has its
    /// memory and working directory in any protocol version; a remote server needs a session.
    pub fn is_stateful(&self, generation: ProtocolGeneration) -> bool {
        self.is_process() || generation == ProtocolGeneration::Legacy
    }

    /// Whether each identity's process runs in a separate working directory.
    pub fn has_private_directory(&self) -> bool {
        let has_cwd = matches!(&self.target, LaunchTarget::Process(process) if process.cwd.is_some());
        self.is_process() && !has_cwd && self.share != Some(Share::All)
    }

    /// Whether all calls use one stream, so that a server request cannot be attributed to a call.
    pub fn has_shared_channel(&self) -> bool {
        self.transport != Transport::Http
    }
}
