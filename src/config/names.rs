//! Server names and tool patterns.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// Leaves 12 characters for the tool in a public name, which has at most 50.
const MAX_PREFIX_LENGTH: usize = 36;
/// How many characters of a server's name a hashed prefix retains.
const HASHED_PREFIX_STEM_LENGTH: usize = 16;

/// Whether every MCP client accepts `character` in a tool name.
pub fn is_public_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ServerName(Arc<str>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ServerNameError {
    #[error("a server name cannot be empty")]
    Empty,
    #[error("a server name cannot be `mcphub`")]
    Reserved,
    #[error("`{0}`: a server name cannot contain `__`, which separates a server from its tool")]
    ContainsSeparator(String),
    #[error("`{0}`: a server name cannot contain `:`, `*` or a control character")]
    InvalidCharacter(String),
}

impl ServerName {
    /// The part before `__` in the public names of this server's tools. It is the name itself if every
    /// client accepts that, and otherwise a sanitized stem followed by a hash.
    pub fn get_public_prefix(&self) -> Cow<'_, str> {
        if self.len() <= MAX_PREFIX_LENGTH
            && self.chars().all(is_public_name_character)
            && !self.ends_with('_')
        {
            return Cow::Borrowed(self);
        }
        let sanitize_character =
            |character: char| if character.is_ascii_alphanumeric() { character } else { '-' };
        let stem: String = self.chars().map(sanitize_character).take(HASHED_PREFIX_STEM_LENGTH).collect();
        let hash = Digest::from_bytes(&**self).to_short_hex(3);
        format!("{stem}-{hash}").trim_start_matches('-').to_owned().into()
    }

    /// The `tool` of `server__tool` or `server:tool`, if `server` is this name or its public prefix.
    pub fn strip_server_prefix<'a>(&self, name: &'a str) -> Option<&'a str> {
        let strip_prefix = |prefix: &str| {
            let suffix = name.strip_prefix(prefix)?;
            suffix.strip_prefix("__").or(suffix.strip_prefix(':'))
        };
        strip_prefix(self).or_else(|| strip_prefix(&self.get_public_prefix()))
    }
}

impl TryFrom<String> for ServerName {
    type Error = ServerNameError;

    fn try_from(name: String) -> Result<Self, ServerNameError> {
        let is_invalid = |character: char| character.is_control() || matches!(character, ':' | '*');
        match name.as_str() {
            "" => Err(ServerNameError::Empty),
            "mcphub" => Err(ServerNameError::Reserved),
            _ if name.contains("__") => Err(ServerNameError::ContainsSeparator(name)),
            _ if name.contains(is_invalid) => Err(ServerNameError::InvalidCharacter(name)),
            _ => Ok(Self(name.into())),
        }
    }
}

impl FromStr for ServerName {
    type Err = ServerNameError;

    fn from_str(name: &str) -> Result<Self, ServerNameError> {
        name.to_owned().try_into()
    }
}

impl From<ServerName> for Arc<str> {
    fn from(name: ServerName) -> Self {
        name.0
    }
}

impl Deref for ServerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ServerName {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self)
    }
}

/// `server:tool`, where `*` matches any text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct ToolPattern {
    server: String,
    tool: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a pattern; write server:tool, such as \"github:create_*\" or \"*:delete_*\"")]
pub struct ToolPatternError(String);

impl ToolPattern {
    pub fn matches_tool(&self, server: &str, tool: &str) -> bool {
        matches_glob(&self.server, server) && matches_glob(&self.tool, tool)
    }

    /// Whether the pattern matches every possible tool of `server`, as `SERVER:*` and `*:*` do.
    pub fn matches_whole_server(&self, server: &str) -> bool {
        self.tool.bytes().all(|byte| byte == b'*') && matches_glob(&self.server, server)
    }

    /// The server part, if it has no wildcard.
    pub fn get_literal_server(&self) -> Option<&str> {
        (!self.server.contains('*')).then_some(&self.server)
    }

    /// Whether neither part has a wildcard.
    pub fn is_exact(&self) -> bool {
        !self.server.contains('*') && !self.tool.contains('*')
    }
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((prefix, remainder)) = pattern.split_once('*') else { return pattern == text };
    let (infixes, suffix) = remainder.rsplit_once('*').unwrap_or(("", remainder));
    let Some(middle) = text.strip_circumfix(prefix, suffix) else { return false };
    // The literals between the wildcards must occur in order, without overlapping.
    infixes.split('*').try_fold(middle, |unmatched, infix| Some(unmatched.split_once(infix)?.1)).is_some()
}

impl FromStr for ToolPattern {
    type Err = ToolPatternError;

    fn from_str(text: &str) -> Result<Self, ToolPatternError> {
        match text.split_once(':').map(|(server, tool)| (server.trim(), tool.trim())) {
            Some((server, tool)) if !server.is_empty() && !tool.is_empty() => {
                Ok(Self { server: server.into(), tool: tool.into() })
            }
            _ => Err(ToolPatternError(text.into())),
        }
    }
}

impl TryFrom<String> for ToolPattern {
    type Error = ToolPatternError;

    fn try_from(text: String) -> Result<Self, ToolPatternError> {
        text.parse()
    }
}

impl From<ToolPattern> for String {
    fn from(pattern: ToolPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for ToolPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.server, self.tool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_name(name: &str) -> ServerName {
        name.parse().unwrap()
    }

    #[test]
    fn invalid_server_names_are_rejected() {
        let get_error = |name: &str| name.parse::<ServerName>().unwrap_err();
        assert_eq!(get_error(""), ServerNameError::Empty);
        assert_eq!(get_error("mcphub"), ServerNameError::Reserved);
        assert_eq!(get_error("a__b"), ServerNameError::ContainsSeparator("a__b".into()));
        for name in ["a:b", "a*", "a\n"] {
            assert_eq!(get_error(name), ServerNameError::InvalidCharacter(name.into()));
        }
    }

    #[test]
    fn public_prefixes_are_valid_and_distinct() {
        assert_eq!(parse_name("my-server_2").get_public_prefix(), "my-server_2");
        let long_names = ["a", "b"].map(|suffix| "x".repeat(MAX_PREFIX_LENGTH) + suffix);
        let mut prefixes = std::collections::BTreeSet::new();
        for name in ["a b", "a.b", "a_", "é", "日本", &long_names[0], &long_names[1]] {
            let prefix = parse_name(name).get_public_prefix().into_owned();
            assert!((1..=MAX_PREFIX_LENGTH).contains(&prefix.len()), "{prefix}");
            assert!(prefix.chars().all(is_public_name_character) && !prefix.ends_with('_'), "{prefix}");
            assert!(prefixes.insert(prefix), "the prefix of {name} is not unique");
        }
    }

    #[test]
    fn server_prefix_is_stripped_in_both_spellings() {
        let server = parse_name("my files");
        let public_name = format!("{}__read", server.get_public_prefix());
        for name in ["my files__read", "my files:read", &public_name] {
            assert_eq!(server.strip_server_prefix(name), Some("read"), "{name}");
        }
        assert_eq!(server.strip_server_prefix("my files2__read"), None);
    }

    #[test]
    fn glob_literals_match_in_order_without_overlap() {
        for (pattern, text, expected) in [
            ("get", "get", true),
            ("get", "get_issue", false),
            ("*", "", true),
            ("get_*", "get_", true),
            ("*_issue", "get_issues", false),
            ("a*b*c", "a-b-c", true),
            ("*a*b*", "ba", false),
            ("ab*ba", "aba", false),
            ("*aa*aa*", "aaa", false),
        ] {
            assert_eq!(matches_glob(pattern, text), expected, "{pattern} against {text}");
        }
    }

    #[test]
    fn patterns_require_a_server_and_a_tool() {
        for text in ["git", "git:", ":log", " : "] {
            assert_eq!(text.parse::<ToolPattern>(), Err(ToolPatternError(text.into())));
        }
        let pattern: ToolPattern = "g* : *".parse().unwrap();
        assert_eq!(pattern.to_string(), "g*:*");
        assert!(pattern.matches_whole_server("git") && !pattern.matches_whole_server("files"));
        assert_eq!(pattern.get_literal_server(), None);
    }
}
