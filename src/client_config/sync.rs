//! Determines which entries a client's file should have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::ValueEnum;
use serde_json::Value;

use super::entry::ServerEntry;
use super::file::{ClientFile, GATEWAY_ENTRY_NAME};
use super::format::{ClientConfigFormat, EnvForwarding, VariableSyntax};
use super::journal::SyncJournal;
use super::plan::SyncPlan;
use crate::config::template::{self, TemplateToken};
use crate::config::{Agent, ClientType, Config, Mode, Paths, ServerName};
use crate::launch::{LaunchEnvironment, is_secret_name};
use crate::policy::{Grant, Scope};
use crate::{os, text};

/// A client whose file a command edits.
pub struct SyncTarget<'a> {
    /// The agent's name, or the client type if there is no agent.
    pub name: String,
    pub client_type: ClientType,
    /// `None` if the config has no agent for this client.
    pub agent: Option<&'a Agent>,
}

impl<'a> SyncTarget<'a> {
    /// `name` is an agent's name or a client type. A type that exactly one agent has selects that agent.
    pub fn from_name(config: &'a Config, name: &str) -> anyhow::Result<Self> {
        let unknown_agent_error = match config.get_agent(name) {
            Ok(agent) => {
                return Self::from_agent(name, agent)
                    .with_context(|| format!("agent {name} has no `type`, so its file is unknown"));
            }
            Err(error) => error,
        };
        let client_type = parse_client_type(name).ok_or(unknown_agent_error)?;
        let mut targets =
            Vec::from_iter(Self::list_all(config).filter(|target| target.client_type == client_type));
        if targets.len() > 1 {
            let names = text::join_with_commas(targets.iter().map(|target| &target.name));
            bail!("several agents have the type {client_type}; name one of {names}");
        }
        Ok(targets.pop().unwrap_or(Self { name: client_type.to_string(), client_type, agent: None }))
    }

    /// Without a `type`, the agent's name is used as its type. Returns `None` if that is not a client type.
    fn from_agent(name: &str, agent: &'a Agent) -> Option<Self> {
        let client_type = agent.client_type.or_else(|| parse_client_type(name))?;
        Some(Self { name: name.into(), client_type, agent: Some(agent) })
    }

    fn list_all(config: &'a Config) -> impl Iterator<Item = Self> {
        config.agents.iter().filter_map(|(name, agent)| Self::from_agent(name, agent))
    }

    /// The agents that have a client type and are not disabled.
    pub fn list_enabled(config: &'a Config) -> impl Iterator<Item = Self> {
        Self::list_all(config).filter(|target| !target.is_disabled())
    }

    pub fn is_disabled(&self) -> bool {
        self.agent.is_some_and(|agent| agent.disabled)
    }

    pub fn open_file(&self, config: &Config) -> anyhow::Result<ClientFile> {
        ClientFile::open_file(
            self.client_type,
            ClientFile::resolve_path(self.client_type, self.agent, &config.dir)?,
        )
    }

    pub fn get_mode(&self) -> Mode {
        self.agent.map_or(Mode::Gateway, |agent| agent.mode)
    }

    /// The value for `--agent`: the agent's name, if any of its settings affects what it sees.
    pub fn get_scoped_agent(&self) -> Option<String> {
        self.agent.is_some_and(Agent::is_scoped).then(|| self.name.clone())
    }

    /// The servers in the agent's scope.
    pub fn list_servers(&self, config: &Config) -> Vec<ServerName> {
        Scope::resolve_grant(config, &Grant { agent: self.get_scoped_agent(), ..Grant::default() })
            .list_servers()
    }

    /// Plans the changes of `mcphub sync`. A binding that `mcphub connect` created is preserved.
    pub fn build_plan(
        &self,
        config: &Config,
        paths: &Paths,
        journal: &SyncJournal,
    ) -> anyhow::Result<SyncPlan> {
        let file = self.open_file(config)?;
        let binding = journal.bindings.get(&file.path);
        if let Some(binding) = binding
            && binding.token_name.is_some()
        {
            // The entry contains the token's secret, which cannot be recovered.
            let profile = &binding.profile;
            let note = if file.list_entries().contains_key(GATEWAY_ENTRY_NAME) {
                format!("it is connected to profile {profile}, so its entry stays")
            } else {
                format!(
                    "its entry for profile {profile} is missing; run `mcphub connect` again, or `disconnect`"
                )
            };
            let mut plan = SyncPlan::without_changes(file, journal);
            plan.notes.push(note);
            return Ok(plan);
        }
        let mut notes = Vec::new();
        let desired_entries = if binding.is_some() || self.get_mode() == Mode::Gateway {
            let profile = binding.map(|binding| binding.profile.as_str());
            [(GATEWAY_ENTRY_NAME.into(), self.build_stdio_entry(config, paths, profile, &mut notes)?)].into()
        } else {
            self.build_direct_entries(config, &file.format, &mut notes)
        };
        let mut plan = SyncPlan::from_desired_entries(file, desired_entries, journal);
        plan.notes = notes;
        Ok(plan)
    }

    /// An entry for each server in scope. Adds to `notes` for each server that `format` cannot express.
    fn build_direct_entries(
        &self,
        config: &Config,
        format: &ClientConfigFormat,
        notes: &mut Vec<String>,
    ) -> BTreeMap<String, Value> {
        let mut entries = BTreeMap::new();
        for name in self.list_servers(config) {
            let entry = ServerEntry::from_server(&config.servers[&name]).with_absolute_paths(&config.dir);
            match entry.to_client_value(format) {
                Ok(value) => {
                    entries.insert(name.to_string(), value);
                }
                Err(error) => {
                    notes.push(format!("server {name} is skipped for {}: {error}", self.client_type))
                }
            }
        }
        entries
    }

    /// The entry that starts `mcphub mcp serve`. Adds to `notes` if the client cannot forward a required variable.
    pub fn build_stdio_entry(
        &self,
        config: &Config,
        paths: &Paths,
        profile: Option<&str>,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Value> {
        let mut args = vec!["mcp".to_owned(), "serve".to_owned()];
        if let Some(agent) = self.get_scoped_agent() {
            args.extend(["--agent".into(), agent]);
        }
        if let Some(profile) = profile {
            args.extend(["--profile".into(), profile.into()]);
        }
        args.extend(paths.list_path_flags());

        let format = ClientConfigFormat::for_client(self.client_type);
        let variables = self.list_forwarded_variables(config, &format, notes);
        let entry = ServerEntry {
            command: Some(template::escape_literal(&find_mcphub_executable()?.to_string_lossy())),
            args: args.iter().map(|arg| template::escape_literal(arg)).collect(),
            env: variables.into_iter().map(|name| (name.into(), format!("${{{name}}}"))).collect(),
            ..ServerEntry::default()
        };
        Ok(entry.to_client_value(&format)?)
    }

    /// The variables that the gateway entry must name for the client to pass them to mcphub.
    fn list_forwarded_variables<'c>(
        &self,
        config: &'c Config,
        format: &ClientConfigFormat,
        notes: &mut Vec<String>,
    ) -> BTreeSet<&'c str> {
        if format.env_forwarding == EnvForwarding::All {
            return BTreeSet::new();
        }
        let mut variables = list_referenced_variables(config, &self.list_servers(config));
        if format.variable_syntax == VariableSyntax::Unsupported {
            if !variables.is_empty() {
                notes.push(format!(
                    "{} cannot forward the variables {}; use ${{file:PATH}} instead",
                    self.client_type,
                    text::join_with_commas(variables)
                ));
            }
            return BTreeSet::new();
        }
        for name in LaunchEnvironment::list_inherited_names() {
            // Only Codex omits a named variable that is unset, so only Codex is given every name.
            if format.variable_syntax == VariableSyntax::Codex
                || is_secret_name(name)
                || name.contains("CERT_PATH")
            {
                variables.insert(name);
            }
        }
        variables
    }
}

fn parse_client_type(name: &str) -> Option<ClientType> {
    let ignore_case = true;
    ClientType::from_str(name, ignore_case).ok()
}

/// The environment variables that the settings of `servers` refer to.
fn list_referenced_variables<'c>(config: &'c Config, servers: &[ServerName]) -> BTreeSet<&'c str> {
    servers
        .iter()
        .flat_map(|name| config.servers[name].list_templates())
        .flat_map(|template| template::parse_template(template).unwrap_or_default())
        .filter_map(|token| match token {
            TemplateToken::Variable { name, .. } => Some(name),
            _ => None,
        })
        .collect()
}

/// An absolute path, because desktop applications have a minimal `PATH`. A symbolic link on `PATH` is preferred to
/// its target, which a package manager moves at each upgrade.
fn find_mcphub_executable() -> anyhow::Result<PathBuf> {
    let executable = os::get_current_executable()?;
    let resolves_to_executable =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|target| target == executable);
    let path_entry = which::which_all("mcphub").into_iter().flatten().find(resolves_to_executable);
    Ok(path_entry.unwrap_or(executable))
}
