//! The keys of the config file and their defaults.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::credentials::{OAuth, Oidc, Secret, Tls};
use super::enums::{ClientType, Expose, Mode, Protocol, Share, Tier, Transport, Trust, Unannotated};
use super::error::UnknownNameError;
use super::names::{ServerName, ToolPattern};
use super::paths::expand_home;
use super::selection::Selection;
use super::units::{ByteSize, ConfigDuration, Rate, ResponseBudget, parse_address};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The directory of the config file, against which relative paths are resolved.
    #[serde(skip)]
    pub dir: PathBuf,
    pub version: u64,
    pub expose: Expose,
    pub pin: Vec<String>,
    pub response_budget: ResponseBudget,
    pub tool_schema_budget: Option<ByteSize>,
    pub verbatim: bool,
    pub connect_timeout: ConfigDuration,
    pub call_timeout: ConfigDuration,
    pub idle_timeout: ConfigDuration,
    pub session_timeout: ConfigDuration,
    pub linger: ConfigDuration,
    pub max_instances: usize,
    /// Bytes of requests and unread replies that the hub holds for all callers.
    pub max_held_bytes: ByteSize,
    /// The same for one token, signed-in user or agent.
    pub max_held_bytes_per_identity: ByteSize,
    /// Limits authenticated HTTP connections. `None` means half of the file descriptor limit.
    pub max_connections: Option<std::num::NonZeroUsize>,
    #[serde(deserialize_with = "deserialize_address")]
    #[schemars(with = "String")]
    pub listen: SocketAddr,
    pub require_mcp_auth: bool,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub tls: Option<Tls>,
    pub tls_terminated_by_proxy: bool,
    pub oidc: Option<Arc<Oidc>>,
    pub ca_file: Option<String>,
    pub secrets: BTreeMap<String, Secret>,
    pub store: Option<String>,
    pub store_grace: ConfigDuration,
    pub spool: SpoolLimits,
    pub search: SearchSettings,
    pub servers: BTreeMap<ServerName, Arc<Server>>,
    pub groups: BTreeMap<String, Vec<ServerName>>,
    pub agents: BTreeMap<String, Agent>,
    pub profiles: BTreeMap<String, Arc<Profile>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dir: PathBuf::new(),
            version: 1,
            expose: Expose::All,
            pin: Vec::new(),
            response_budget: ResponseBudget::DEFAULT,
            tool_schema_budget: None,
            verbatim: false,
            connect_timeout: ConfigDuration::from_secs(30),
            call_timeout: ConfigDuration::from_secs(30 * 60),
            idle_timeout: ConfigDuration::from_secs(30 * 60),
            session_timeout: ConfigDuration::from_secs(30 * 60),
            linger: ConfigDuration::from_secs(60),
            max_instances: 256,
            max_held_bytes: ByteSize(1 << 30),
            max_held_bytes_per_identity: ByteSize(256 << 20),
            max_connections: None,
            listen: ([127, 0, 0, 1], 9820).into(),
            require_mcp_auth: true,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            tls: None,
            tls_terminated_by_proxy: false,
            oidc: None,
            ca_file: None,
            secrets: BTreeMap::new(),
            store: None,
            store_grace: ConfigDuration::from_secs(30),
            spool: SpoolLimits::default(),
            search: SearchSettings::default(),
            servers: BTreeMap::new(),
            groups: BTreeMap::new(),
            agents: BTreeMap::new(),
            profiles: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn list_enabled_servers(&self) -> impl Iterator<Item = (&ServerName, &Arc<Server>)> {
        self.servers.iter().filter(|(_, server)| server.enabled)
    }

    /// Splits `server__tool` or `server:tool` into a configured server and the tool's name, by the longest
    /// matching server name. This is for names in the config and in commands; calls are routed by an index.
    pub fn split_tool_name<'a>(&self, name: &'a str) -> Option<(&ServerName, &'a str)> {
        self.servers
            .keys()
            .filter_map(|server| Some((server, server.strip_server_prefix(name)?)))
            .min_by_key(|(_, tool)| tool.len())
    }

    /// The directory that `search.model` names.
    pub fn get_search_model_directory(&self) -> Option<PathBuf> {
        self.search.model.as_ref().map(|model| self.resolve_path(model))
    }

    /// Resolves a `path` from the config, which may start with `~` or be relative to the config file.
    pub fn resolve_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(expand_home(path.as_ref(), std::env::home_dir().as_deref()))
    }

    pub fn get_ca_file(&self) -> Option<PathBuf> {
        self.ca_file.as_ref().map(|file| self.resolve_path(file))
    }

    pub fn get_secret(&self, name: &str) -> Result<&Secret, UnknownNameError> {
        self.secrets.get(name).ok_or_else(|| UnknownNameError::new("secret", name, self.secrets.keys()))
    }

    pub fn get_server(&self, name: &str) -> Result<(&ServerName, &Arc<Server>), UnknownNameError> {
        self.servers
            .get_key_value(name)
            .ok_or_else(|| UnknownNameError::new("server", name, self.servers.keys()))
    }

    pub fn get_agent(&self, name: &str) -> Result<&Agent, UnknownNameError> {
        self.agents.get(name).ok_or_else(|| UnknownNameError::new("agent", name, self.agents.keys()))
    }

    pub fn get_profile(&self, name: &str) -> Result<&Arc<Profile>, UnknownNameError> {
        self.profiles.get(name).ok_or_else(|| UnknownNameError::new("profile", name, self.profiles.keys()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SpoolLimits {
    pub ttl: ConfigDuration,
    pub max_size: ByteSize,
}

impl Default for SpoolLimits {
    fn default() -> Self {
        Self { ttl: ConfigDuration::from_secs(24 * 60 * 60), max_size: ByteSize(1 << 30) }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchSettings {
    model: Option<PathBuf>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub inherit_env: bool,
    pub cwd: Option<String>,
    pub vault: Option<String>,
    #[serde(default)]
    pub vault_only: Vec<String>,
    pub vault_prefix: Option<String>,
    pub url: Option<String>,
    pub transport: Option<Transport>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub oauth: Option<OAuth>,
    pub ca_file: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
    #[serde(default = "get_default_enabled")]
    pub enabled: bool,
    pub share: Option<Share>,
    #[serde(default)]
    pub trust: Trust,
    pub connect_timeout: Option<ConfigDuration>,
    pub call_timeout: Option<ConfigDuration>,
    pub idle_timeout: Option<ConfigDuration>,
    pub max_instances: Option<usize>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub use_when: Vec<String>,
    #[serde(default)]
    pub tool_use_when: BTreeMap<String, Vec<String>>,
}

impl Server {
    /// Every setting that may contain a reference such as `${VAR}`.
    pub fn list_templates(&self) -> impl Iterator<Item = &String> {
        self.command
            .iter()
            .chain(&self.cwd)
            .chain(&self.url)
            .chain(&self.args)
            .chain(self.env.values())
            .chain(self.headers.values())
            .chain(self.oauth.iter().flat_map(OAuth::list_templates))
    }

    /// The command and its arguments, wrapped in `tvault run` if the server has a `vault`.
    pub fn build_command_line(&self) -> (String, Vec<String>) {
        let command = self.command.clone().unwrap_or_default();
        let Some(project) = &self.vault else { return (command, self.args.clone()) };
        let mut args = vec!["run".into(), "--project".into(), project.clone()];
        if !self.vault_only.is_empty() {
            args.extend(["--only".into(), self.vault_only.join(",")]);
        }
        if let Some(prefix) = &self.vault_prefix {
            args.extend(["--prefix".into(), prefix.clone()]);
        }
        args.extend(["--".into(), command]);
        args.extend_from_slice(&self.args);
        ("tvault".into(), args)
    }

    pub fn get_transport(&self) -> Transport {
        self.transport.unwrap_or(if self.url.is_some() { Transport::Http } else { Transport::Stdio })
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    #[serde(rename = "type")]
    pub client_type: Option<ClientType>,
    pub path: Option<String>,
    pub mode: Mode,
    pub disabled: bool,
    pub servers: Selection<ServerName>,
    pub tools: Selection<String>,
    pub profile: Option<String>,
    pub expose: Option<Expose>,
    pub pin: Option<Vec<String>>,
    pub response_budget: Option<ResponseBudget>,
    pub tool_schema_budget: Option<ByteSize>,
}

impl Agent {
    /// Whether any of its settings affects what the agent sees.
    pub fn is_scoped(&self) -> bool {
        let has_budget = self.response_budget.is_some() || self.tool_schema_budget.is_some();
        !self.servers.is_all()
            || !self.tools.is_all()
            || self.pin.is_some()
            || has_budget
            || self.expose.is_some()
            || self.profile.is_some()
    }
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub servers: Selection<ServerName>,
    pub max_tier: Option<Tier>,
    pub unannotated: Option<Unannotated>,
    pub tools: ToolRules,
    pub expose: Option<Expose>,
    pub pin: Option<Vec<String>>,
    pub response_budget: Option<ResponseBudget>,
    pub tool_schema_budget: Option<ByteSize>,
    pub rate_limit: Option<Rate>,
    pub max_concurrent: Option<u32>,
}

impl Profile {
    pub fn get_max_tier(&self) -> Tier {
        self.max_tier.unwrap_or(Tier::Destructive)
    }

    pub fn get_unannotated_rule(&self) -> Unannotated {
        let is_restricted = self.get_max_tier() < Tier::Destructive;
        self.unannotated.unwrap_or(if is_restricted { Unannotated::Deny } else { Unannotated::AsRead })
    }
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRules {
    pub allow: Vec<ToolPattern>,
    pub deny: Vec<ToolPattern>,
    pub classify: BTreeMap<ToolPattern, Tier>,
}

fn get_default_enabled() -> bool {
    true
}

fn deserialize_address<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    parse_address(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
