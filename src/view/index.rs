//! The definitions of all servers in a scope, each with its access decision.

use std::sync::{Arc, OnceLock};

use super::scoped_catalog::ScopedCatalog;
use super::uri_table::UriTable;
use crate::catalog::search::SearchIndex;
use crate::catalog::{Prompt, Tool};
use crate::config::{Config, ServerName};
use crate::policy::{AccessDecision, AccessTarget, Presentation, Scope, decide_access};

#[derive(Clone)]
pub struct ToolEntry {
    pub tool: Arc<Tool>,
    /// Whether the definition awaits review.
    pub is_held: bool,
    pub is_allowed: bool,
}

impl ToolEntry {
    pub fn new(scope: &Scope, tool: Arc<Tool>, is_held: bool) -> Self {
        let is_allowed = scope.allows_access(&tool.server, AccessTarget::Tool(tool.get_attributes(is_held)));
        Self { tool, is_held, is_allowed }
    }

    /// The decision behind `is_allowed`, with its reasons.
    pub fn explain_decision<'a>(&'a self, scope: &'a Scope) -> AccessDecision<'a> {
        decide_access(scope, &self.tool.server, AccessTarget::Tool(self.tool.get_attributes(self.is_held)))
    }
}

pub struct ToolIndex {
    pub config: Arc<Config>,
    pub presentation: Presentation,
    /// Whether it has one server under that server's own names, and no meta-tools.
    pub is_single_server: bool,
    /// Sorted by server name.
    pub catalogs: Vec<ScopedCatalog>,
    /// Sorted by public name. Denied tools are included.
    entries: Vec<ToolEntry>,
    search_index: OnceLock<SearchIndex>,
    uri_table: OnceLock<UriTable>,
}

impl ToolIndex {
    pub fn new(
        config: Arc<Config>,
        presentation: Presentation,
        is_single_server: bool,
        catalogs: Vec<ScopedCatalog>,
    ) -> Self {
        let mut entries = Vec::new();
        for scoped in &catalogs {
            for (tool, access) in scoped.catalog.tools.iter().zip(&scoped.tool_access) {
                entries.push(ToolEntry {
                    tool: tool.clone(),
                    is_held: access.is_held,
                    is_allowed: access.is_allowed,
                });
            }
        }
        entries.sort_unstable_by(|left, right| left.tool.public_name.cmp(&right.tool.public_name));
        let (search_index, uri_table) = Default::default();
        Self { config, presentation, is_single_server, catalogs, entries, search_index, uri_table }
    }

    pub fn list_entries(&self) -> &[ToolEntry] {
        &self.entries
    }

    pub fn list_allowed_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.entries.iter().filter(|entry| entry.is_allowed).map(|entry| &entry.tool)
    }

    pub fn list_allowed_prompts(&self) -> impl Iterator<Item = &Prompt> {
        self.catalogs.iter().flat_map(ScopedCatalog::list_allowed_prompts)
    }

    /// The catalogs whose resources and prompts are in scope.
    pub fn list_content_catalogs(&self) -> impl Iterator<Item = &ScopedCatalog> {
        self.catalogs.iter().filter(|scoped| scoped.is_content_allowed)
    }

    pub fn find_by_public_name(&self, public_name: &str) -> Option<&ToolEntry> {
        let index = self.entries.binary_search_by(|entry| (*entry.tool.public_name).cmp(public_name)).ok()?;
        Some(&self.entries[index])
    }

    pub fn find_catalog(&self, server: &ServerName) -> Option<&ScopedCatalog> {
        let index = self.catalogs.binary_search_by(|scoped| scoped.server.cmp(server)).ok()?;
        Some(&self.catalogs[index])
    }

    /// Built on first use.
    pub fn get_search_index(&self) -> &SearchIndex {
        self.search_index.get_or_init(|| {
            SearchIndex::new(self.config.clone(), self.list_allowed_tools().cloned().collect())
        })
    }

    /// Built on first use.
    pub fn get_uri_table(&self) -> &UriTable {
        self.uri_table.get_or_init(|| {
            UriTable::new(self.list_content_catalogs().map(|scoped| (&scoped.server, &*scoped.catalog)))
        })
    }
}
