//! Builds a config from the servers that installed clients declare.
//!
//! Each client becomes an agent with the same servers and tools that it had before, and no others.

use std::collections::BTreeMap;
use std::path::Path;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::declaration::{NonPortableEntry, ServerDeclaration};
use super::entry::ServerEntry;
use super::file::ClientFile;
use super::format::EnvForwarding;
use crate::config::ClientType;

#[derive(Default)]
pub struct ConfigImport {
    servers: BTreeMap<String, ImportedServer>,
    agents: BTreeMap<String, ImportedAgent>,
    /// By the name of the agent whose tool filters the profile reproduces.
    profiles: BTreeMap<String, Value>,
    /// Messages for the user about what was renamed or not imported.
    pub notes: Vec<String>,
}

struct ImportedServer {
    entry: ServerEntry,
    /// Whether any client has it enabled.
    is_enabled: bool,
    inherits_env: bool,
}

struct ImportedAgent {
    client_type: ClientType,
    declarations: Vec<ImportedDeclaration>,
}

struct ImportedDeclaration {
    /// The server's name in the config, which can differ from its name in the client's file.
    server_name: String,
    declaration: ServerDeclaration,
}

/// Converts a client's name for a server into a valid `ServerName`.
pub fn sanitize_server_name(name: &str) -> String {
    let segments = name.split("__").flat_map(|segment| segment.split([':', '*']));
    Vec::from_iter(segments.filter(|segment| !segment.is_empty())).join("-").replace(char::is_control, "")
}

impl ConfigImport {
    pub fn from_installed_clients() -> anyhow::Result<Self> {
        let mut import = Self::default();
        for &client_type in ClientType::value_variants() {
            let path = ClientFile::resolve_path(client_type, None, Path::new("/"))?;
            match ClientFile::open_file(client_type, path) {
                Ok(file) if file.text.is_some() => import.add_client(&file),
                Ok(_) => {}
                Err(error) => import.notes.push(format!("{client_type} is skipped: {error:#}")),
            }
        }
        Ok(import)
    }

    fn add_client(&mut self, file: &ClientFile) {
        let agent_name = file.client_type.to_string();
        let mut declarations = Vec::new();
        for result in file.list_declarations() {
            match result {
                Ok(declaration) => {
                    let server_name = self.add_server(file, &declaration, &declarations);
                    declarations.push(ImportedDeclaration { server_name, declaration });
                }
                Err(NonPortableEntry { name, error }) => {
                    self.notes.push(format!("{name} stays in {agent_name}'s own file: {error}"));
                }
            }
        }
        self.report_unread_sources(file);
        if let Some(profile) = build_filter_profile(&declarations) {
            self.notes.push(format!(
                "{agent_name}'s tool filters are now profile {agent_name}, so `mcphub review` holds tools that change"
            ));
            self.profiles.insert(agent_name.clone(), profile);
        }
        self.agents.insert(agent_name, ImportedAgent { client_type: file.client_type, declarations });
    }

    /// Adds notes about the places in which the client declares servers that are not imported.
    fn report_unread_sources(&mut self, file: &ClientFile) {
        let has_servers =
            |project: &Value| project["mcpServers"].as_object().is_some_and(|servers| !servers.is_empty());
        if file.document["projects"].as_object().is_some_and(|projects| projects.values().any(has_servers)) {
            self.notes
                .push(format!("{}'s servers for single projects stay in its own file", file.client_type));
        }
        let json_path = file.path.with_extension("json");
        if file.path.extension() == Some("jsonc".as_ref()) && json_path.exists() {
            self.notes
                .push(format!("{} is not imported, only the .jsonc file beside it", json_path.display()));
        }
    }

    /// Returns the server's name in the config. `earlier_declarations` are those of the same client.
    fn add_server(
        &mut self,
        file: &ClientFile,
        declaration: &ServerDeclaration,
        earlier_declarations: &[ImportedDeclaration],
    ) -> String {
        let client_type = file.client_type;
        let preferred_name = sanitize_server_name(&declaration.name);
        let identical_server =
            self.find_identical_server(&preferred_name, &declaration.entry, earlier_declarations);
        let (name, rename_reason) = match identical_server {
            Some(name) => (name.clone(), "the two are identical"),
            None if self.servers.contains_key(&preferred_name) => (
                self.find_unused_name(&preferred_name, client_type),
                "a conflict: another server has its name",
            ),
            None => (preferred_name, "its name is not allowed"),
        };
        if name != declaration.name {
            self.notes.push(format!(
                "{client_type}'s {} is imported as {name} ({rename_reason})",
                declaration.name
            ));
        }
        let server = self.servers.entry(name.clone()).or_insert_with(|| ImportedServer {
            entry: declaration.entry.clone(),
            is_enabled: false,
            inherits_env: false,
        });
        let forwards_env =
            matches!(file.format.env_forwarding, EnvForwarding::All | EnvForwarding::AllExceptClientToken);
        server.is_enabled |= declaration.is_enabled;
        server.inherits_env |= declaration.entry.command.is_some() && forwards_env;
        name
    }

    /// Finds an imported server with an equal `entry`, preferring the one called `preferred_name`. The servers of
    /// `earlier_declarations` are skipped, so that two servers of one client are never merged.
    fn find_identical_server(
        &self,
        preferred_name: &str,
        entry: &ServerEntry,
        earlier_declarations: &[ImportedDeclaration],
    ) -> Option<&String> {
        let is_used = |name: &String| earlier_declarations.iter().any(|earlier| earlier.server_name == *name);
        let mut candidates = self.servers.get_key_value(preferred_name).into_iter().chain(&self.servers);
        candidates.find(|(name, server)| server.entry == *entry && !is_used(name)).map(|(name, _)| name)
    }

    /// The first of `NAME-CLIENT`, `NAME-CLIENT2` and so on that no server has.
    fn find_unused_name(&self, name: &str, client_type: ClientType) -> String {
        let numbered_names = (2..).map(|number| format!("{name}-{client_type}{number}"));
        let mut candidates = std::iter::once(format!("{name}-{client_type}")).chain(numbered_names);
        candidates
            .find(|candidate| !self.servers.contains_key(candidate))
            .expect("the candidates are unbounded")
    }

    /// The top-level keys `servers`, `agents` and `profiles`, each with its entries.
    pub fn build_sections(&self) -> [(&'static str, BTreeMap<String, Value>); 3] {
        let servers = self.servers.iter().map(|(name, server)| (name.clone(), build_server_settings(server)));
        let agents =
            self.agents.iter().map(|(name, agent)| (name.clone(), self.build_agent_settings(name, agent)));
        [("servers", servers.collect()), ("agents", agents.collect()), ("profiles", self.profiles.clone())]
    }

    fn build_agent_settings(&self, name: &str, agent: &ImportedAgent) -> Value {
        // A server that this client has disabled is omitted if another client enables it.
        let server_names: Vec<_> = agent
            .declarations
            .iter()
            .filter(|imported| {
                imported.declaration.is_enabled || !self.servers[&imported.server_name].is_enabled
            })
            .map(|imported| &imported.server_name)
            .collect();
        let mut settings = json!({"type": agent.client_type, "servers": server_names});
        if self.profiles.contains_key(name) {
            settings["profile"] = json!(name);
        }
        settings
    }
}

fn build_server_settings(server: &ImportedServer) -> Value {
    let mut settings = json!(server.entry);
    if server.inherits_env {
        settings["inherit_env"] = true.into();
    }
    if !server.is_enabled {
        settings["enabled"] = false.into();
    }
    settings
}

/// A profile that allows the same tools as the client's tool filters; `None` if the client has none.
fn build_filter_profile(declarations: &[ImportedDeclaration]) -> Option<Value> {
    let mut allow_patterns = Vec::new();
    let mut deny_patterns = Vec::new();
    for ImportedDeclaration { server_name, declaration } in declarations {
        let format_pattern = |tool: &String| format!("{server_name}:{tool}");
        match &declaration.included_tools {
            Some(tools) => allow_patterns.extend(tools.iter().map(format_pattern)),
            None => allow_patterns.push(format!("{server_name}:*")),
        }
        deny_patterns.extend(declaration.excluded_tools.iter().map(format_pattern));
    }
    let mut profile = Value::Null;
    if declarations.iter().any(|imported| imported.declaration.included_tools.is_some()) {
        // `allow` only exempts tools from `max_tier`. It acts as an allowlist once every tool is above that tier.
        profile = json!({"max_tier": "read", "tools": {"classify": {"*:*": "destructive"}, "allow": allow_patterns}});
    }
    if !deny_patterns.is_empty() {
        profile["tools"]["deny"] = json!(deny_patterns);
    }
    (!profile.is_null()).then_some(profile)
}
