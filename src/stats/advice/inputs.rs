//! What advice depends on, apart from usage.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::{Catalog, CatalogStore};
use crate::config::Config;
use crate::policy::Grant;
use crate::stats::report::ReportRow;
use crate::store::tokens::TokenInfo;

/// A tool with fewer calls gets no advice.
pub const MIN_TOOL_CALLS: u64 = 5;
/// The limit for each kind of advice, and for the tools in one command.
pub const MAX_ITEMS: usize = 5;

pub struct AdviceInputs<'a> {
    pub config: &'a Config,
    /// The latest catalog of each server.
    pub catalogs: BTreeMap<&'a str, Arc<Catalog>>,
    tokens_by_name: BTreeMap<&'a str, &'a TokenInfo>,
}

impl<'a> AdviceInputs<'a> {
    pub fn new(config: &'a Config, catalog_store: &CatalogStore, tokens: &'a [TokenInfo]) -> Self {
        let mut catalogs = BTreeMap::new();
        for server in config.servers.keys() {
            if let Some(latest_catalog) = catalog_store.list_catalogs(server).into_iter().next() {
                catalogs.insert(&**server, latest_catalog);
            }
        }
        let tokens_by_name = tokens.iter().map(|token| (token.terms.name.as_str(), token)).collect();
        Self { config, catalogs, tokens_by_name }
    }

    /// The total size of the tool definitions of `server`. `None` if it has no catalog.
    pub fn get_definition_bytes(&self, server: &str) -> Option<u64> {
        let tools = &self.catalogs.get(server)?.tools;
        Some(tools.iter().map(|tool| tool.definition.as_json().get_size_bytes() as u64).sum())
    }

    /// `caller` is the name of an agent or of a token.
    pub fn get_caller_grant(&self, caller: &str) -> Grant {
        if self.config.agents.contains_key(caller) {
            return Grant { agent: Some(caller.into()), ..Grant::default() };
        }
        self.tokens_by_name.get(caller).map(|token| token.terms.to_grant()).unwrap_or_default()
    }
}

/// Whether more than half of a tool's calls failed.
pub fn is_mostly_failing(tool_row: &ReportRow) -> bool {
    tool_row.counts.calls >= MIN_TOOL_CALLS && tool_row.counts.errors * 2 > tool_row.counts.calls
}
