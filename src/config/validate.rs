//! Validation rules that involve more than one key. Deserialization has already checked each value's type.

use std::fmt::Display;

use jsonwebtoken::AlgorithmFamily;

use super::credentials::{OAuth, Oidc, Secret};
use super::enums::{Mode, OAuthGrant, Protocol, Transport};
use super::error::{OffsetError, UnknownNameError};
use super::names::ServerName;
use super::schema::{Agent, Config, Profile, Server};
use super::template::{self, TemplateToken};
use super::tree::{MapEntry, SyntaxNode};

/// The keys of an agent that only the gateway can enforce.
const GATEWAY_KEYS: [&str; 6] =
    ["tools", "pin", "profile", "expose", "response_budget", "tool_schema_budget"];

/// Returns every error in file order. `root` is the tree from which `config` was deserialized.
pub(super) fn validate_config(config: &Config, root: &SyntaxNode) -> Vec<OffsetError> {
    let mut validator = Validator { config, root, errors: Vec::new() };
    validator.validate_top_level();
    for (name, secret) in &config.secrets {
        validator.validate_secret(name, secret);
    }
    if let Some(oidc) = &config.oidc {
        validator.validate_oidc(oidc);
    }
    for (name, server) in &config.servers {
        validator.validate_server(name, server);
    }
    for (name, servers) in &config.groups {
        validator.validate_server_names(&["groups", name], servers);
    }
    for (name, agent) in &config.agents {
        validator.validate_agent(name, agent);
    }
    for (name, profile) in &config.profiles {
        validator.validate_profile(name, profile);
    }
    validator.errors.sort_by_key(|error| error.offset);
    validator.errors
}

/// An invalid item of an agent's `tools`.
#[derive(Debug, thiserror::Error)]
enum ToolEntryError {
    #[error("has a wildcard; list each server__tool, or choose whole servers with `servers`")]
    Wildcard,
    #[error("is on server `{0}`, which is missing from this agent's `servers`")]
    ExcludedServer(ServerName),
    #[error("names an {0}")]
    UnknownServer(UnknownNameError),
    #[error("is not an exact server__tool name; `mcphub tools` lists them")]
    Malformed,
}

struct Validator<'a> {
    config: &'a Config,
    root: &'a SyntaxNode,
    errors: Vec<OffsetError>,
}

impl Validator<'_> {
    fn validate_top_level(&mut self) {
        let config = self.config;
        if config.version != 1 {
            let message = format!("version {} is not supported; write `version: 1`", config.version);
            self.report_error(&["version"], message);
        }
        if !config.require_mcp_auth && !config.listen.ip().is_loopback() {
            let message =
                format!("false is accepted on a loopback address only, and `listen` is {}", config.listen);
            self.report_error(&["require_mcp_auth"], message);
        }
        if let Some(directory) = config.get_search_model_directory()
            && !directory.join("model.safetensors").is_file()
        {
            let message = format!(
                "{} contains no model.safetensors; name a model's directory, or remove the key",
                directory.display()
            );
            self.report_error(&["search", "model"], message);
        }
        if let Some(store) = &config.store
            && let Err(error) = template::validate_template(store)
        {
            self.report_error(&["store"], error);
        }
        if config.store_grace.0.as_secs() < 2 {
            self.report_error(
                &["store_grace"],
                format!("must be at least 2s, but is {}", config.store_grace),
            );
        }
        self.validate_pins(&["pin"], &config.pin);
    }

    fn validate_secret(&mut self, name: &str, secret: &Secret) {
        if secret.command.first().is_none_or(|program| program.trim().is_empty()) {
            self.report_error(&["secrets", name, "command"], "list a program and its arguments");
        }
        if secret.ttl.0.as_secs() == 0 {
            self.report_error(
                &["secrets", name, "ttl"],
                format!("must be at least 1s, but is {}", secret.ttl),
            );
        }
    }

    fn validate_server(&mut self, name: &str, server: &Server) {
        self.validate_transport(name, server);
        self.validate_vault(name, server);
        if let Some(oauth) = &server.oauth {
            self.validate_oauth(&["servers", name, "oauth"], oauth, server);
        }
        let build_path = |key| ["servers", name, key];
        self.validate_templates(&build_path("command"), &server.command);
        self.validate_templates(&build_path("cwd"), &server.cwd);
        self.validate_templates(&build_path("url"), &server.url);
        self.validate_templates(&build_path("args"), &server.args);
        self.validate_templates(&build_path("env"), server.env.values());
        self.validate_templates(&build_path("headers"), server.headers.values());
        self.validate_templates(&build_path("oauth"), server.oauth.iter().flat_map(OAuth::list_templates));
    }

    fn validate_transport(&mut self, name: &str, server: &Server) {
        let build_path = |key| ["servers", name, key];
        let target = server.command.as_ref().or(server.url.as_ref());
        if target.is_none_or(|target| target.trim().is_empty()) {
            self.report_error(&["servers", name], "a server requires a `command` or a `url`");
        }
        let (target_key, conflicting_keys): (_, &[_]) = match server.get_transport() {
            Transport::Stdio => ("command", &["url", "headers", "oauth", "ca_file"]),
            Transport::Http | Transport::Sse => {
                ("url", &["command", "args", "env", "inherit_env", "cwd", "vault"])
            }
        };
        for key in conflicting_keys {
            // Some clients write `args: []` next to a URL, so an empty value is no conflict.
            if self.find_entry(&build_path(key)).is_some_and(|entry| !entry.node.is_empty()) {
                let message = format!("a server with `{target_key}` cannot have `{key}`; remove one of them");
                self.report_error(&build_path(key), message);
            }
        }
        if let Some(url) = &server.url
            && !["http://", "https://", "${"].iter().any(|prefix| url.starts_with(prefix))
        {
            self.report_error(&build_path("url"), "a URL must start with http:// or https://");
        }
        if server.get_transport() == Transport::Sse && server.protocol == Protocol::Modern {
            let message = "protocol version 2026-07-28 has no `sse` transport; use `transport: http`";
            self.report_error(&build_path("protocol"), message);
        }
    }

    fn validate_vault(&mut self, name: &str, server: &Server) {
        let build_path = |key| ["servers", name, key];
        if server.vault.is_none() {
            for path in ["vault_only", "vault_prefix"].map(build_path) {
                if self.find_entry(&path).is_some() {
                    self.report_error(&path, "name the project in `vault`, or remove this key");
                }
            }
        } else if server.vault_only.is_empty() && self.find_entry(&build_path("vault_only")).is_some() {
            let message = "an empty list would pass every secret; list some, or remove `vault`";
            self.report_error(&build_path("vault_only"), message);
        }
    }

    /// Checks the syntax of each template, and that the secrets which it refers to are declared.
    fn validate_templates<'t>(&mut self, path: &[&str], templates: impl IntoIterator<Item = &'t String>) {
        for template in templates {
            let tokens = template::parse_template(template).unwrap_or_else(|error| {
                self.report_error(path, error);
                Vec::new()
            });
            for token in tokens {
                if let TemplateToken::Secret(name) = token
                    && let Err(error) = self.config.get_secret(name)
                {
                    self.report_error(path, error);
                }
            }
        }
    }

    fn validate_oauth(&mut self, path: &[&str], oauth: &OAuth, server: &Server) {
        if server.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
            self.report_error(path, "the server also has an Authorization header; remove one of them");
        }
        let has_client_credentials = oauth.client_id.is_some() && oauth.client_secret.is_some();
        if oauth.grant == OAuthGrant::ClientCredentials && !has_client_credentials {
            self.report_error(path, "`client_credentials` needs a `client_id` and a `client_secret`");
        } else if oauth.client_secret.is_some() && oauth.client_id.is_none() {
            self.report_error(path, "a `client_secret` needs its `client_id`");
        }
    }

    fn validate_oidc(&mut self, oidc: &Oidc) {
        for (key, url) in [("issuer", Some(&oidc.issuer)), ("jwks_uri", oidc.jwks_uri.as_ref())] {
            if url.is_some_and(|url| !crate::tls::is_secure_url(url)) {
                let message = "write an https:// address; http:// is accepted on loopback only";
                self.report_error(&["oidc", key], message);
            }
        }
        let has_hmac = oidc.algorithms.iter().any(|algorithm| algorithm.family() == AlgorithmFamily::Hmac);
        if oidc.algorithms.is_empty() || has_hmac {
            self.report_error(&["oidc", "algorithms"], "list algorithms with public keys, such as RS256");
        }
        for (claim_value, profile) in &oidc.profiles {
            if let Err(error) = self.config.get_profile(profile) {
                self.report_error(&["oidc", "profiles", claim_value], error);
            }
        }
    }

    fn validate_agent(&mut self, name: &str, agent: &Agent) {
        let build_path = |key| ["agents", name, key];
        self.validate_server_names(&build_path("servers"), agent.servers.list_entries());
        self.validate_pins(&build_path("pin"), agent.pin.as_deref().unwrap_or_default());
        if let Some(profile) = &agent.profile
            && let Err(error) = self.config.get_profile(profile)
        {
            self.report_error(&build_path("profile"), error);
        }
        for entry in agent.tools.list_entries() {
            if let Err(error) = self.validate_tool_entry(agent, entry) {
                self.report_item_error(&build_path("tools"), entry, format!("`{entry}` {error}"));
            }
        }
        for key in GATEWAY_KEYS {
            if agent.mode == Mode::Direct && self.find_entry(&build_path(key)).is_some() {
                let message = format!(
                    "nothing would enforce `{key}` with `mode: direct`; remove it, or use `mode: gateway`"
                );
                self.report_error(&build_path(key), message);
            }
        }
    }

    fn validate_tool_entry(&self, agent: &Agent, entry: &str) -> Result<(), ToolEntryError> {
        if entry.contains(['*', '?']) {
            return Err(ToolEntryError::Wildcard);
        }
        let (prefix, _) = entry.split_once("__").ok_or(ToolEntryError::Malformed)?;
        let Some((server, tool)) = self.config.split_tool_name(entry) else {
            return match self.config.get_server(prefix) {
                Err(error) if !prefix.is_empty() => Err(ToolEntryError::UnknownServer(error)),
                _ => Err(ToolEntryError::Malformed),
            };
        };
        if tool.is_empty() || entry.starts_with(&format!("{server}:")) {
            return Err(ToolEntryError::Malformed);
        }
        if !agent.servers.includes_item(server) {
            return Err(ToolEntryError::ExcludedServer(server.clone()));
        }
        Ok(())
    }

    fn validate_profile(&mut self, name: &str, profile: &Profile) {
        self.validate_server_names(&["profiles", name, "servers"], profile.servers.list_entries());
        self.validate_pins(&["profiles", name, "pin"], profile.pin.as_deref().unwrap_or_default());
        let allow_patterns = profile.tools.allow.iter().map(|pattern| ("allow", pattern));
        let deny_patterns = profile.tools.deny.iter().map(|pattern| ("deny", pattern));
        let classify_patterns = profile.tools.classify.keys().map(|pattern| ("classify", pattern));
        for (key, pattern) in allow_patterns.chain(deny_patterns).chain(classify_patterns) {
            if let Some(server) = pattern.get_literal_server()
                && let Err(error) = self.config.get_server(server)
            {
                self.report_item_error(&["profiles", name, "tools", key], &pattern.to_string(), error);
            }
        }
    }

    fn validate_server_names<'n>(&mut self, path: &[&str], names: impl IntoIterator<Item = &'n ServerName>) {
        for name in names {
            if let Err(error) = self.config.get_server(name) {
                self.report_item_error(path, name, error);
            }
        }
    }

    fn validate_pins(&mut self, path: &[&str], pins: &[String]) {
        for pin in pins {
            if let Some((_, tool)) = self.config.split_tool_name(pin) {
                if tool.is_empty() || (tool != "*" && tool.contains('*')) {
                    let message = format!("`{pin}` is not a pin; write server, server__* or server__tool");
                    self.report_item_error(path, pin, message);
                }
                continue;
            }
            let server = pin.split_once("__").map_or(pin.as_str(), |(server, _)| server);
            if let Err(error) = self.config.get_server(server) {
                self.report_item_error(path, pin, error);
            }
        }
    }

    /// The entry at the key path `path`, if the file has one.
    fn find_entry(&self, path: &[&str]) -> Option<&MapEntry> {
        let (last_key, parent_keys) = path.split_last()?;
        let parent = parent_keys.iter().try_fold(self.root, |node, key| Some(&node.get_entry(key)?.node))?;
        parent.get_entry(last_key)
    }

    /// Reports an error at the last key of `path`.
    fn report_error(&mut self, path: &[&str], message: impl Display) {
        self.report_item_error(path, "", message);
    }

    /// Reports an error at `item` in the list at `path`, or at the last key if the list has no such item.
    fn report_item_error(&mut self, path: &[&str], item: &str, message: impl Display) {
        let offset = self.find_entry(path).map_or(0, |entry| {
            let item_node = entry.node.get_items().iter().find(|node| node.as_scalar() == Some(item));
            item_node.map_or(entry.key_span.start, |node| node.span.start)
        });
        self.errors.push(OffsetError::new(offset, format!("{}: {message}", path.join("."))));
    }
}
