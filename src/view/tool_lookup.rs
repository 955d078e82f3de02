//! Finds a tool in a view by any of the names that callers use for it.

use std::sync::Arc;

use super::index::ToolEntry;
use super::snapshot::View;
use crate::catalog::Tool;
use crate::config::ServerName;
use crate::policy::AccessTarget;
use crate::text::{format_unknown_name, join_with_commas, truncate_bytes};

const MAX_SUGGESTIONS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{}", format_unknown_name("server", name, servers_in_scope.iter().map(|server| &**server)))]
    UnknownServer { name: String, servers_in_scope: Vec<ServerName> },
    #[error(
        "unknown tool `{name}`; {}search_tools finds tools by what they do",
        format_suggestions(suggestions)
    )]
    UnknownTool { name: String, suggestions: Vec<String> },
    #[error("several servers have a tool `{name}`; use one of {}", join_with_commas(candidates))]
    AmbiguousTool { name: String, candidates: Vec<String> },
}

impl View {
    /// A tool that no catalog lists has never been reviewed and has no annotations, and policy decides on it as such.
    pub fn find_by_upstream_name(&self, server: &ServerName, upstream_name: &str) -> ToolEntry {
        let index = self.get_index();
        let scoped = index.find_catalog(server);
        let listed_tool = scoped.and_then(|scoped| scoped.catalog.find_tool(upstream_name));
        match listed_tool.and_then(|tool| index.find_by_public_name(&tool.public_name)) {
            Some(entry) => entry.clone(),
            None => ToolEntry::new(
                &self.scope,
                Arc::new(Tool::new_unlisted(server, upstream_name)),
                scoped.is_some(),
            ),
        }
    }

    /// Whether the server `server_name` is in scope and its tool `upstream_name` is allowed.
    pub fn allows_tool(&self, server_name: &str, upstream_name: &str) -> bool {
        self.servers
            .get(server_name)
            .is_some_and(|binding| self.find_by_upstream_name(&binding.name, upstream_name).is_allowed)
    }

    /// The name in a `tools/call` request: the upstream's own on a single-server endpoint, otherwise a qualified one.
    pub fn find_called_tool(
        &self,
        endpoint_server: Option<&str>,
        name: &str,
    ) -> Result<ToolEntry, LookupError> {
        match endpoint_server {
            Some(server_name) => Ok(self.find_by_upstream_name(self.find_server(server_name)?, name)),
            None => self.find_by_qualified_name(name).ok_or_else(|| self.report_unknown_tool(name)),
        }
    }

    /// A name as a person or a model may write it. That includes the upstream's own name alone, if only one allowed
    /// tool has it.
    pub fn find_by_any_name(&self, name: &str, server_name: Option<&str>) -> Result<ToolEntry, LookupError> {
        if let Some(server_name) = server_name.filter(|server_name| !server_name.is_empty()) {
            return Ok(self.find_on_server(self.find_server(server_name)?, name));
        }
        let qualified_match = self.find_by_qualified_name(name);
        if let Some(entry) = qualified_match.as_ref().filter(|entry| entry.tool.is_listed) {
            return Ok(entry.clone());
        }
        let entries = self.get_index().list_entries();
        let matches: Vec<&ToolEntry> = entries.iter().filter(|entry| *entry.tool.name == *name).collect();
        let allowed_matches: Vec<&ToolEntry> =
            matches.iter().copied().filter(|entry| entry.is_allowed).collect();
        match allowed_matches[..] {
            [entry] => Ok(entry.clone()),
            [] => qualified_match
                .or_else(|| matches.first().copied().cloned())
                .ok_or_else(|| self.report_unknown_tool(name)),
            _ => Err(LookupError::AmbiguousTool {
                name: name.into(),
                candidates: allowed_matches.iter().map(|entry| entry.tool.public_name.to_string()).collect(),
            }),
        }
    }

    /// The error suggests only tools that are in scope.
    pub fn report_unknown_tool(&self, name: &str) -> LookupError {
        let mut similar_tools = self.find_similar_names(name);
        if similar_tools.is_empty() {
            let ranking = self.get_index().get_search_index().rank_tools(name, None, MAX_SUGGESTIONS, None);
            similar_tools = ranking.hits.into_iter().map(|hit| hit.tool).collect();
        }
        LookupError::UnknownTool {
            name: truncate_bytes(name, 128).into(),
            suggestions: similar_tools.iter().map(|tool| tool.public_name.to_string()).collect(),
        }
    }

    /// A public name, or `server__` or `server:` followed by either name. `None` if `name` has no server's prefix.
    fn find_by_qualified_name(&self, name: &str) -> Option<ToolEntry> {
        if let Some(entry) = self.get_index().find_by_public_name(name) {
            return Some(entry.clone());
        }
        let (server, unqualified_name) = self.get_config().split_tool_name(name)?;
        Some(self.find_on_server(server, unqualified_name))
    }

    /// `name` is the upstream's own name, or the public name with or without the prefix of `server`.
    fn find_on_server(&self, server: &ServerName, name: &str) -> ToolEntry {
        let entry = self.find_by_upstream_name(server, name);
        if entry.tool.is_listed {
            return entry;
        }
        if let Some(public_match) = self.get_index().find_by_public_name(&entry.tool.public_name) {
            return public_match.clone();
        }
        let has_one_prefix =
            server.strip_server_prefix(name).is_some_and(|rest| server.strip_server_prefix(rest).is_none());
        if has_one_prefix { self.find_by_qualified_name(name).unwrap_or(entry) } else { entry }
    }

    fn find_server(&self, name: &str) -> Result<&ServerName, LookupError> {
        let config = self.get_config();
        config.get_server(name).map(|(server, _)| server).map_err(|_| {
            let in_scope =
                config.servers.keys().filter(|server| self.scope.allows_access(server, AccessTarget::Server));
            LookupError::UnknownServer {
                name: truncate_bytes(name, 64).into(),
                servers_in_scope: in_scope.cloned().collect(),
            }
        })
    }

    /// The allowed tools whose name is within a few typing errors of `name`, nearest first.
    fn find_similar_names(&self, name: &str) -> Vec<Arc<Tool>> {
        let name = truncate_bytes(name, 64).to_lowercase();
        let max_distance = 2 + name.len() / 5;
        let measure_distance = |candidate: &str| strsim::osa_distance(&name, &candidate.to_lowercase());
        let mut matches: Vec<(usize, &Arc<Tool>)> = self
            .get_index()
            .list_allowed_tools()
            .map(|tool| (measure_distance(&tool.public_name).min(measure_distance(&tool.name)), tool))
            .filter(|(distance, _)| *distance <= max_distance)
            .collect();
        matches.sort_by_key(|(distance, _)| *distance);
        matches.into_iter().take(MAX_SUGGESTIONS).map(|(_, tool)| tool.clone()).collect()
    }
}

fn format_suggestions(suggestions: &[String]) -> String {
    if suggestions.is_empty() {
        String::new()
    } else {
        format!("did you mean {}? ", join_with_commas(suggestions))
    }
}
