//! The identity of a caller, which owns stored results, limits, server instances and stats.

use std::sync::Arc;

use crate::store::tokens::TokenInfo;

#[derive(Debug, Clone)]
pub enum Identity {
    /// A stdio agent with `--agent`.
    Agent(String),
    Token(Arc<TokenInfo>),
    /// Every stdio agent without `--agent`.
    Local,
    /// Every HTTP caller without a token.
    Anonymous,
}

impl Identity {
    /// Stable across restarts, and distinct for an agent and a token that have the same name.
    pub fn get_key(&self) -> String {
        match self {
            Self::Agent(name) => format!("agent:{name}"),
            Self::Token(token) => format!("token:{}", token.id),
            Self::Local => "local".into(),
            Self::Anonymous => "anonymous".into(),
        }
    }

    /// The name in reports. For `Local`, reports use the name that the client sends instead.
    pub fn get_label(&self) -> &str {
        match self {
            Self::Agent(name) => name,
            Self::Token(token) => &token.terms.name,
            Self::Local => "local",
            Self::Anonymous => "anonymous",
        }
    }

    pub fn get_token(&self) -> Option<&TokenInfo> {
        if let Self::Token(token) = self { Some(token) } else { None }
    }
}
