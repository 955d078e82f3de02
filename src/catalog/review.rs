//! The review of definitions. A definition that is new or has changed since its approval is "held": callers with a
//! profile cannot use it until an operator approves it.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::approved::LOCK_NAME;
use super::definition::{Definition, DefinitionKind};
use super::server_catalog::Catalog;
use super::store::CatalogStore;
use crate::config::{Config, Trust};
use crate::store;

/// A held definition of any kind, as `mcphub review` shows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingToolChange {
    pub server: String,
    pub kind: DefinitionKind,
    /// The name of the tool or prompt; empty for instructions.
    pub tool: String,
    /// The last approved text; `None` if the definition is new.
    pub before: Option<String>,
    pub after: String,
}

impl CatalogStore {
    pub fn is_held(&self, config: &Config, server: &str, definition: &Definition) -> bool {
        requires_review(config, server) && !self.approved.is_approved(server, definition)
    }

    /// A prompt that `catalog` does not list counts as new.
    pub fn is_prompt_held(&self, config: &Config, server: &str, catalog: &Catalog, name: &str) -> bool {
        match catalog.find_prompt(name) {
            Some(prompt) => self.is_held(config, server, &Definition::Prompt(prompt.clone())),
            None => requires_review(config, server),
        }
    }

    /// Each distinct version of each held definition of `server`, latest first.
    pub fn list_held_definitions(&self, config: &Config, server: &str) -> Vec<Definition> {
        let mut seen_versions = HashSet::default();
        self.list_catalogs(server)
            .iter()
            .flat_map(Catalog::list_definitions)
            .filter(|definition| self.is_held(config, server, definition))
            .filter(|held| {
                seen_versions.insert((held.get_kind(), held.get_name().to_owned(), held.get_fingerprint()))
            })
            .collect()
    }

    /// For a `catalog` that is not published, but may have the first prompt list that could be read.
    pub fn create_prompt_baseline(&self, server: &str, catalog: Arc<Catalog>) -> store::Result<()> {
        self.approved.create_baselines(server, &[DefinitionKind::Prompt], &[catalog])
    }

    pub fn describe_change(&self, server: &str, definition: &Definition) -> store::Result<PendingToolChange> {
        Ok(PendingToolChange {
            server: server.into(),
            kind: definition.get_kind(),
            tool: definition.get_name().into(),
            before: self.approved.read_approved_text(server, definition)?,
            after: definition.format_review_text(),
        })
    }

    /// Blocks on the store.
    pub fn approve_definitions(&self, server: &str, definitions: &[Definition]) -> store::Result<()> {
        let _store_guard = self.approved.store.acquire_lock(LOCK_NAME)?;
        let current_catalogs = self.list_catalogs(server);
        let result = DefinitionKind::ALL
            .into_iter()
            .filter(|kind| definitions.iter().any(|definition| definition.get_kind() == *kind))
            .try_for_each(|kind| {
                self.approved.approve_definitions(server, kind, definitions, &current_catalogs)
            });
        // Also after an error, because an earlier kind may have been approved.
        self.invalidate_views();
        result
    }
}

fn requires_review(config: &Config, server: &str) -> bool {
    config.servers.get(server).is_none_or(|server| server.trust == Trust::Review)
}
