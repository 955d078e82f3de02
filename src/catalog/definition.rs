//! The parts of a catalog that a review covers: tools, prompts and the server's instructions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::prompt::Prompt;
use super::server_catalog::Catalog;
use super::tool::Tool;
use crate::config::ServerName;
use crate::digest::Digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefinitionKind {
    Tool,
    Prompt,
    Instructions,
}

#[derive(Clone)]
pub enum Definition {
    Tool(Arc<Tool>),
    Prompt(Arc<Prompt>),
    /// The instructions of this catalog.
    Instructions(Arc<Catalog>),
}

impl DefinitionKind {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Instructions];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Instructions => "instructions",
        }
    }
}

impl Definition {
    pub fn get_kind(&self) -> DefinitionKind {
        match self {
            Self::Tool(_) => DefinitionKind::Tool,
            Self::Prompt(_) => DefinitionKind::Prompt,
            Self::Instructions(_) => DefinitionKind::Instructions,
        }
    }

    /// The name that the server uses, which is empty for instructions.
    pub fn get_name(&self) -> &str {
        match self {
            Self::Tool(tool) => &tool.name,
            Self::Prompt(prompt) => &prompt.name,
            Self::Instructions(_) => "",
        }
    }

    /// The label in `mcphub status` and in the audit log.
    pub fn format_label(&self) -> String {
        match self {
            Self::Tool(tool) => tool.public_name.to_string(),
            Self::Prompt(prompt) => format!("prompt {}", prompt.public_name),
            Self::Instructions(_) => "instructions".into(),
        }
    }

    /// Whether `name` is the upstream or the public name, with or without the prefix of `server`.
    pub fn matches_name(&self, server: &ServerName, name: &str) -> bool {
        match self {
            Self::Tool(tool) => tool.matches_name(name),
            Self::Prompt(prompt) => {
                let public_suffix = server.strip_server_prefix(&prompt.public_name);
                let is_match = |name: &str| name == prompt.name || Some(name) == public_suffix;
                is_match(name) || server.strip_server_prefix(name).is_some_and(is_match)
            }
            Self::Instructions(_) => name.is_empty(),
        }
    }

    /// The text that an operator reviews.
    pub fn format_review_text(&self) -> String {
        match self {
            Self::Tool(tool) => tool.format_review_text(),
            Self::Prompt(prompt) => prompt.format_review_text(),
            Self::Instructions(catalog) => format!("{}\n", catalog.instructions),
        }
    }

    /// The digest of the review text.
    pub fn get_fingerprint(&self) -> Digest {
        match self {
            Self::Tool(tool) => tool.get_fingerprint(),
            Self::Prompt(prompt) => prompt.get_fingerprint(),
            Self::Instructions(_) => Digest::from_bytes(self.format_review_text()),
        }
    }
}

impl Catalog {
    /// `None` if the server has no instructions.
    pub fn get_instructions_definition(self: &Arc<Self>) -> Option<Definition> {
        (!self.instructions.trim().is_empty()).then(|| Definition::Instructions(self.clone()))
    }

    pub(super) fn list_definitions(self: &Arc<Self>) -> impl Iterator<Item = Definition> {
        let tools = self.tools.iter().cloned().map(Definition::Tool);
        let prompts = self.prompts.iter().cloned().map(Definition::Prompt);
        tools.chain(prompts).chain(self.get_instructions_definition())
    }
}
