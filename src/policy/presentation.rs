//! How the tools in a scope are listed and their results returned. It never affects what may be called.

use super::target::ToolAttributes;
use crate::config::{Agent, ByteSize, Config, Expose, Profile, ResponseBudget, ServerName};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Presentation {
    pub expose: Expose,
    pins: Vec<String>,
    pub response_budget: ResponseBudget,
    pub tool_schema_budget: Option<ByteSize>,
}

impl Presentation {
    /// A single-server endpoint has no meta-tools with which to find an unlisted tool or page a result.
    pub(super) const SINGLE_SERVER: Self = Self {
        expose: Expose::All,
        pins: Vec::new(),
        response_budget: ResponseBudget::UNLIMITED,
        tool_schema_budget: None,
    };

    /// Takes each setting from `agent`, or else from the first of `profiles` that has it, or else from `config`.
    pub(super) fn resolve_settings(config: &Config, agent: &Agent, profiles: &[&Profile]) -> Self {
        let expose = agent.expose.or(profiles.iter().find_map(|profile| profile.expose));
        let pins = agent.pin.as_ref().or(profiles.iter().find_map(|profile| profile.pin.as_ref()));
        let response_budget = if config.verbatim {
            Some(ResponseBudget::UNLIMITED)
        } else {
            agent.response_budget.or(profiles.iter().find_map(|profile| profile.response_budget))
        };
        let tool_schema_budget =
            agent.tool_schema_budget.or(profiles.iter().find_map(|profile| profile.tool_schema_budget));
        Self {
            expose: expose.unwrap_or(config.expose),
            pins: pins.unwrap_or(&config.pin).clone(),
            response_budget: response_budget.unwrap_or(config.response_budget),
            tool_schema_budget: tool_schema_budget.or(config.tool_schema_budget),
        }
    }

    /// Whether `tools/list` can depend on the catalog of `server`.
    pub fn may_list_server(&self, server: &ServerName) -> bool {
        self.expose == Expose::All
            || self.pins.iter().any(|pin| **pin == **server || server.strip_server_prefix(pin).is_some())
    }

    /// Whether `tools/list` includes `tool`, provided that it is in scope and fits `tool_schema_budget`.
    pub fn lists_tool(&self, server: &ServerName, tool: ToolAttributes) -> bool {
        self.expose == Expose::All || self.pins.iter().any(|pin| tool.is_pinned_by(server, pin))
    }
}
