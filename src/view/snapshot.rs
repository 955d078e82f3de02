//! An immutable snapshot of what one scope sees.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::sync::watch;

use super::index::ToolIndex;
use super::server_binding::ServerBinding;
use super::tool_list::ToolList;
use crate::config::{Config, ServerName};
use crate::launch::LaunchEnvironment;
use crate::policy::{AccessTarget, Scope};
use crate::protocol::ProtocolGeneration;

/// The large part of a view. Views share it if they expose the same definitions in the same way.
pub(super) struct SharedDefinitions {
    pub index: ToolIndex,
    /// By protocol generation.
    pub tool_lists: [OnceLock<ToolList>; 2],
}

pub struct View {
    pub scope: Scope,
    /// The servers in scope, and no others.
    pub servers: BTreeMap<ServerName, ServerBinding>,
    pub(super) definitions: Arc<SharedDefinitions>,
    /// Signals any change of the config, a catalog or an approval since the view was built.
    pub(super) changes: watch::Receiver<()>,
    /// Set if a launch configuration depends on a file or a secret, which must be read again at this time.
    pub(super) expires_at: Option<Instant>,
    /// The cache's key holds the address of the environment, so that address must not be reused.
    pub(super) _environment: Arc<LaunchEnvironment>,
}

impl View {
    pub fn is_current(&self) -> bool {
        matches!(self.changes.has_changed(), Ok(false))
            && self.expires_at.is_none_or(|time| Instant::now() < time)
    }

    pub fn get_index(&self) -> &ToolIndex {
        &self.definitions.index
    }

    pub fn get_config(&self) -> &Config {
        &self.get_index().config
    }

    /// Built on first use.
    pub fn get_tool_list(&self, generation: ProtocolGeneration) -> &ToolList {
        self.definitions.tool_lists[generation as usize]
            .get_or_init(|| ToolList::new(self.get_index(), generation))
    }

    /// The size above which a result's text is stored and paged. `None` is unlimited.
    pub fn get_response_budget(&self) -> Option<usize> {
        self.scope.presentation.response_budget.get_limit_bytes()
    }

    /// The servers whose catalog is still to be fetched.
    pub fn list_uncached_servers(&self) -> impl Iterator<Item = &ServerBinding> {
        self.servers.values().filter(|binding| binding.cached_catalog.is_none() && binding.launch.is_ok())
    }

    pub fn has_uncached_servers(&self) -> bool {
        self.list_uncached_servers().next().is_some()
    }

    /// The servers whose resources and prompts are in scope.
    pub fn list_content_servers(&self) -> impl Iterator<Item = &ServerBinding> {
        self.servers.values().filter(|binding| self.allows_content(binding))
    }

    pub fn allows_content(&self, binding: &ServerBinding) -> bool {
        self.scope.allows_access(&binding.name, AccessTarget::Content)
    }
}
