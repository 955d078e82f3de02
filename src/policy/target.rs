//! The object of an access decision.

use crate::config::{ServerName, Tier};

/// The part of a server that a caller requests.
#[derive(Debug, Clone, Copy)]
pub enum AccessTarget<'a> {
    /// Any part. If this is denied, the server is never started for the caller.
    Server,
    /// The server's resources and prompts.
    Content,
    Prompt(PromptAttributes<'a>),
    Tool(ToolAttributes<'a>),
}

#[derive(Debug, Clone, Copy)]
pub struct ToolAttributes<'a> {
    /// The name that the server uses.
    pub name: &'a str,
    /// The name that callers see, such as `server__tool`.
    pub public_name: &'a str,
    /// Derived from the annotations; `None` if the tool has neither `readOnlyHint` nor `destructiveHint`.
    pub tier: Option<Tier>,
    /// Whether the definition is new or has changed since the last review.
    pub is_held: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct PromptAttributes<'a> {
    /// The name that the server uses.
    pub name: &'a str,
    /// Whether the definition is new or has changed since the last review.
    pub is_held: bool,
}

impl ToolAttributes<'_> {
    /// Whether `qualified_name` is the tool's public name, or its upstream name with the prefix of `server`.
    pub fn matches_name(&self, server: &ServerName, qualified_name: &str) -> bool {
        qualified_name == self.public_name || server.strip_server_prefix(qualified_name) == Some(self.name)
    }

    /// `pin` has the form `server`, `server__*` or `server__tool`.
    pub fn is_pinned_by(&self, server: &ServerName, pin: &str) -> bool {
        *pin == **server || server.strip_server_prefix(pin) == Some("*") || self.matches_name(server, pin)
    }
}
