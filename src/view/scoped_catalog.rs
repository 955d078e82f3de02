//! A server's catalog, with the access decision on each of its definitions.

use std::sync::Arc;

use crate::catalog::{Catalog, Definition, Prompt};
use crate::config::ServerName;
use crate::digest::Digest;
use crate::policy::{AccessTarget, PromptAttributes, Scope};

#[derive(Clone, Copy)]
pub(super) struct ToolAccess {
    /// Whether the definition awaits review.
    pub is_held: bool,
    pub is_allowed: bool,
}

/// It holds decisions but not the scope that they came from, so scopes that decide alike can share it.
#[derive(Clone)]
pub struct ScopedCatalog {
    pub server: ServerName,
    pub catalog: Arc<Catalog>,
    /// In the order of `catalog.tools`.
    pub(super) tool_access: Vec<ToolAccess>,
    /// In the order of `catalog.prompts`.
    is_prompt_allowed: Vec<bool>,
    /// Whether the server's resources and prompts are in scope.
    pub(super) is_content_allowed: bool,
    pub(super) are_instructions_held: bool,
}

impl ScopedCatalog {
    /// `is_held` says whether a definition awaits review.
    pub(super) fn new(
        scope: &Scope,
        server: &ServerName,
        catalog: &Arc<Catalog>,
        is_held: impl Fn(Definition) -> bool,
    ) -> Self {
        let tool_access = catalog.tools.iter().map(|tool| {
            let is_held = is_held(Definition::Tool(tool.clone()));
            let is_allowed = scope.allows_access(server, AccessTarget::Tool(tool.get_attributes(is_held)));
            ToolAccess { is_held, is_allowed }
        });
        let is_prompt_allowed = catalog.prompts.iter().map(|prompt| {
            let is_held = is_held(Definition::Prompt(prompt.clone()));
            scope
                .allows_access(server, AccessTarget::Prompt(PromptAttributes { name: &prompt.name, is_held }))
        });
        Self {
            server: server.clone(),
            catalog: catalog.clone(),
            tool_access: tool_access.collect(),
            is_prompt_allowed: is_prompt_allowed.collect(),
            is_content_allowed: scope.allows_access(server, AccessTarget::Content),
            are_instructions_held: catalog.get_instructions_definition().is_some_and(&is_held),
        }
    }

    /// Equal for equal catalogs with equal decisions.
    pub(super) fn compute_digest(&self) -> Digest {
        let tool_flags = self.tool_access.iter().flat_map(|access| [access.is_held, access.is_allowed]);
        let flags = tool_flags
            .chain(self.is_prompt_allowed.iter().copied())
            .chain([self.is_content_allowed, self.are_instructions_held]);
        Digest::from_parts([self.catalog.digest.as_ref(), &Vec::from_iter(flags.map(u8::from))])
    }

    pub(super) fn list_allowed_prompts(&self) -> impl Iterator<Item = &Prompt> {
        let prompts = self.catalog.prompts.iter().zip(&self.is_prompt_allowed);
        prompts.filter(|(_, is_allowed)| **is_allowed).map(|(prompt, _)| &**prompt)
    }
}
