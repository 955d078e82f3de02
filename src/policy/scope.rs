//! The rules that apply to one caller, resolved from its grant and the config.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::grant::Grant;
use super::presentation::Presentation;
use crate::config::{Agent, Config, Profile, Selection, ServerName};

/// Callers with equal scopes share one view, so no field identifies the caller.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Whether the grant names an agent, profile or server that the config lacks. If so, all access is denied.
    pub(super) has_invalid_binding: bool,
    pub(super) enabled_servers: BTreeSet<ServerName>,
    /// One server on an `/mcp/s/<server>` endpoint, and otherwise all.
    pub(super) endpoint_servers: Selection<ServerName>,
    pub(super) agent_servers: Selection<ServerName>,
    pub(super) agent_tools: Selection<String>,
    /// Each profile with its name. Access requires that all of them allow it.
    pub(super) profiles: Vec<(String, Arc<Profile>)>,
    /// The names of the profiles whose OAuth login to a server the caller uses, in order of precedence.
    pub accounts: Vec<String>,
    pub presentation: Presentation,
}

impl Scope {
    pub fn resolve_grant(config: &Config, grant: &Grant) -> Self {
        let unrestricted_agent = Agent::default();
        let agent =
            grant.agent.as_ref().and_then(|name| config.agents.get(name)).unwrap_or(&unrestricted_agent);
        let mut profiles: Vec<(String, Arc<Profile>)> = Vec::new();
        for name in agent.profile.iter().chain(&grant.profiles) {
            if let Some(profile) = config.profiles.get(name)
                && profiles.iter().all(|(added_name, _)| added_name != name)
            {
                profiles.push((name.clone(), profile.clone()));
            }
        }
        let (endpoint_servers, presentation) = match &grant.server {
            Some(server) => {
                let server = config.servers.get_key_value(server.as_str()).map(|(name, _)| name.clone());
                (Selection::Only(BTreeSet::from_iter(server)), Presentation::SINGLE_SERVER)
            }
            None => {
                let profiles = Vec::from_iter(profiles.iter().map(|(_, profile)| &**profile));
                (Selection::All, Presentation::resolve_settings(config, agent, &profiles))
            }
        };
        Self {
            has_invalid_binding: grant.validate_names(config).is_err(),
            enabled_servers: config.list_enabled_servers().map(|(name, _)| name.clone()).collect(),
            endpoint_servers,
            agent_servers: agent.servers.clone(),
            agent_tools: agent.tools.clone(),
            profiles,
            // A profile that the caller chose is excluded: its login may have more privileges than the caller's.
            accounts: grant.get_assigned_profiles().iter().chain(&agent.profile).cloned().collect(),
            presentation,
        }
    }

    /// Only a profile is a security boundary. An agent's `servers` and `tools` alone just select what it sees.
    pub fn has_profile(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub fn list_profiles(&self) -> impl Iterator<Item = &Profile> {
        self.profiles.iter().map(|(_, profile)| &**profile)
    }

    /// Whether the caller sees one server under its upstream names, without meta-tools.
    pub fn is_single_server(&self) -> bool {
        !self.endpoint_servers.is_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{ByteSize, Expose, ResponseBudget};

    const CONFIG: &str = "
        tool_schema_budget: 4KB
        response_budget: 8KB
        servers: {git: {command: git}}
        profiles: {own: {expose: lazy, response_budget: 2KB}, assigned: {}, chosen: {}}
        agents: {a: {profile: own, response_budget: 1KB}, b: {profile: own, response_budget: 1KB}}";

    fn resolve_scope(grant: Grant) -> Scope {
        Scope::resolve_grant(&Config::parse_source(CONFIG, "c.yaml".as_ref()).unwrap(), &grant)
    }

    fn build_agent_grant(agent: &str) -> Grant {
        Grant { agent: Some(agent.into()), ..Grant::default() }
    }

    #[test]
    fn agent_settings_override_profile_and_top_level_settings() {
        let presentation = resolve_scope(build_agent_grant("a")).presentation;
        assert_eq!(presentation.response_budget.get_limit_bytes(), Some(1024));
        assert_eq!(presentation.expose, Expose::Lazy);
        assert_eq!(presentation.tool_schema_budget, Some(ByteSize(4096)));
    }

    #[test]
    fn single_server_endpoint_lists_every_tool_without_budgets() {
        let scope = resolve_scope(Grant { server: Some("git".into()), ..build_agent_grant("a") });
        assert!(scope.is_single_server());
        assert_eq!(scope.presentation.expose, Expose::All);
        assert_eq!(scope.presentation.response_budget, ResponseBudget::UNLIMITED);
        assert_eq!(scope.presentation.tool_schema_budget, None);
    }

    #[test]
    fn chosen_profile_restricts_access_but_grants_no_login() {
        let profiles = vec!["assigned".into(), "chosen".into()];
        let scope = resolve_scope(Grant { profiles, has_chosen_profile: true, ..build_agent_grant("a") });
        assert_eq!(scope.list_profiles().count(), 3);
        assert_eq!(scope.accounts, ["assigned", "own"]);
    }

    #[test]
    fn agents_with_equal_settings_have_equal_scopes() {
        assert_eq!(resolve_scope(build_agent_grant("a")), resolve_scope(build_agent_grant("b")));
        assert_ne!(resolve_scope(build_agent_grant("a")), resolve_scope(Grant::default()));
    }
}
