//! Interprets a client's entries as the client does: which are enabled, and which of their tools it exposes.

use regex::Regex;
use serde_json::{Value, json};

use super::backup::read_optional_file;
use super::entry::{EntryReadError, ServerEntry};
use super::file::{ClientFile, GATEWAY_ENTRY_NAME};
use super::format::EnablementFlag;
use crate::config::{ClientType, FileFormat, edit};

/// The file that `gemini mcp disable` writes next to the settings.
const ENABLEMENT_FILE: &str = "mcp-server-enablement.json";

/// One server, as one client uses it.
pub struct ServerDeclaration {
    pub name: String,
    pub entry: ServerEntry,
    pub is_enabled: bool,
    /// The client's allowlist of tools, if it has one.
    pub included_tools: Option<Vec<String>>,
    pub excluded_tools: Vec<String>,
}

/// An entry that must stay in the client's file, because it would behave differently in mcphub's config.
pub struct NonPortableEntry {
    pub name: String,
    pub error: EntryReadError,
}

impl ServerDeclaration {
    pub fn exposes_tool(&self, tool: &str) -> bool {
        let contains_tool = |names: &[String]| names.iter().any(|name| name == tool || name == "*");
        self.included_tools.as_deref().is_none_or(contains_tool) && !contains_tool(&self.excluded_tools)
    }

    pub fn has_tool_filter(&self) -> bool {
        self.included_tools.is_some() || !self.excluded_tools.is_empty()
    }
}

impl ClientFile {
    /// Interprets every entry except those that connect to mcphub.
    pub fn list_declarations(&self) -> Vec<Result<ServerDeclaration, NonPortableEntry>> {
        let enablement = self.read_sibling_json(ENABLEMENT_FILE);
        let deny_rules = self.read_claude_deny_rules();
        let unsupported_syntax = self
            .format
            .unsupported_syntax_pattern
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"));
        let mut declarations = Vec::new();
        for (name, value) in self.list_entries().into_iter().filter(|(name, _)| name != GATEWAY_ENTRY_NAME) {
            let entry = ServerEntry::from_client_value(&value, &self.format)
                .and_then(|entry| check_portability(entry, unsupported_syntax.as_ref()));
            match entry {
                Ok(entry) if entry.is_gateway() => {}
                Ok(entry) => {
                    let included_tools = read_tool_filter(&value, self.format.included_tools_key, "include");
                    let mut excluded_tools =
                        read_tool_filter(&value, self.format.excluded_tools_key, "exclude")
                            .unwrap_or_default();
                    excluded_tools
                        .extend(deny_rules.iter().filter_map(|rule| parse_denied_tool(rule, &name)));
                    declarations.push(Ok(ServerDeclaration {
                        is_enabled: self.is_entry_enabled(&name, &value, &enablement),
                        name,
                        entry,
                        included_tools: included_tools.filter(|tools| tools != &["*"]),
                        excluded_tools,
                    }));
                }
                Err(error) => declarations.push(Err(NonPortableEntry { name, error })),
            }
        }
        declarations
    }

    pub fn has_enabled_entry(&self, name: &str) -> bool {
        let enablement = self.read_sibling_json(ENABLEMENT_FILE);
        self.list_entries().get(name).is_some_and(|entry| self.is_entry_enabled(name, entry, &enablement))
    }

    /// `enablement` is the content of `ENABLEMENT_FILE`.
    fn is_entry_enabled(&self, name: &str, entry: &Value, enablement: &Value) -> bool {
        let is_disabled_by_flag = match self.format.enablement_flag {
            EnablementFlag::DisabledIfTrue(key) => parse_boolean(&entry[key]) == Some(true),
            EnablementFlag::DisabledIfFalse(key) => parse_boolean(&entry[key]) == Some(false),
        };
        // Gemini and Qwen can also disable a server from outside its entry.
        let is_disabled_by_file = enablement[name.to_lowercase()]["enabled"] == false;
        let contains_name = |names: Vec<String>| names.iter().any(|listed_name| listed_name == name);
        let is_allowed = parse_name_list(&self.document["mcp"]["allowed"]).is_none_or(contains_name);
        let is_excluded = parse_name_list(&self.document["mcp"]["excluded"]).is_some_and(contains_name);
        !is_disabled_by_flag && !is_disabled_by_file && is_allowed && !is_excluded
    }

    /// Claude Code hides tools with rules such as `mcp__server__tool` in its `settings.json`.
    fn read_claude_deny_rules(&self) -> Vec<String> {
        if self.client_type != ClientType::Claude {
            return Vec::new();
        }
        let has_custom_directory = std::env::var_os("CLAUDE_CONFIG_DIR").is_some();
        let settings_path = if has_custom_directory { "settings.json" } else { ".claude/settings.json" };
        parse_name_list(&self.read_sibling_json(settings_path)["permissions"]["deny"]).unwrap_or_default()
    }

    /// `relative_path` is relative to this file's directory. A missing or invalid file yields null.
    fn read_sibling_json(&self, relative_path: &str) -> Value {
        let path = self.path.with_file_name(relative_path);
        let Ok(Some(text)) = read_optional_file(&path) else { return Value::Null };
        edit::parse_document(&text, &path, FileFormat::Json).unwrap_or_default()
    }
}

/// Returns `entry` if it has the same meaning in mcphub's config as in the client's.
fn check_portability(
    mut entry: ServerEntry,
    unsupported_syntax: Option<&Regex>,
) -> Result<ServerEntry, EntryReadError> {
    if unsupported_syntax.is_some_and(|syntax| syntax.is_match(&json!(entry).to_string())) {
        return Err(EntryReadError::ClientSyntax);
    }
    let is_http_url =
        |url: &String| ["http://", "https://", "${"].iter().any(|prefix| url.starts_with(prefix));
    let has_command = entry.command.as_ref().is_some_and(|command| !command.trim().is_empty());
    if !has_command && !entry.url.as_ref().is_some_and(is_http_url) {
        return Err(EntryReadError::MissingTarget);
    }
    // A client resolves a relative path against its project, and mcphub against its config's directory.
    // Without a `cwd`, both start the server in the project.
    entry.cwd.take_if(|cwd| matches!(cwd.as_str(), "." | "./"));
    let mut paths = entry.command.iter().filter(|command| command.contains('/')).chain(&entry.cwd);
    match paths.find(|path| !path.starts_with(['/', '~', '$'])) {
        Some(path) => Err(EntryReadError::RelativePath(path.clone())),
        None => Ok(entry),
    }
}

/// Reads the tool names in the member `key` of `entry`, or else in the member `nested_key` of its `tools`.
fn read_tool_filter(entry: &Value, key: Option<&str>, nested_key: &str) -> Option<Vec<String>> {
    key.and_then(|key| parse_name_list(&entry[key])).or_else(|| parse_name_list(&entry["tools"][nested_key]))
}

/// The tool of `server` that a Claude Code `rule` names, which is `*` if the rule names the whole server.
fn parse_denied_tool(rule: &str, server: &str) -> Option<String> {
    match rule.strip_prefix("mcp__")?.strip_prefix(server)? {
        "" => Some("*".into()),
        suffix => suffix.strip_prefix("__").map(String::from),
    }
}

/// Accepts a list of names or a single name.
fn parse_name_list(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) => Some(items.iter().filter_map(Value::as_str).map(String::from).collect()),
        Value::String(name) => Some(vec![name.clone()]),
        _ => None,
    }
}

/// Also accepts the booleans of YAML 1.1, which are parsed as strings.
fn parse_boolean(value: &Value) -> Option<bool> {
    let Value::String(text) = value else { return value.as_bool() };
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
