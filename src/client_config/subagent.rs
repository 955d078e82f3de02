//! A Claude Code subagent's Markdown file, which declares its servers in YAML front matter.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::backup::read_optional_file;
use super::file::GATEWAY_ENTRY_NAME;
use crate::config::FileFormat;
use crate::config::edit::{self, ConfigEdit};
use crate::text;

/// The read-only tools of a subagent that has no `tools` yet. Without a list it would inherit all of its parent's.
const DEFAULT_TOOLS: [&str; 3] = ["Read", "Grep", "Glob"];

pub struct SubagentFile {
    name: String,
    pub path: PathBuf,
    /// `None` if the file does not exist.
    pub text: Option<String>,
}

impl SubagentFile {
    /// Opens `NAME.md` in `directory`, which defaults to the user's own subagent directory.
    pub fn open_file(name: &str, directory: Option<&Path>) -> anyhow::Result<Self> {
        ensure!(
            !name.is_empty()
                && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '-'),
            "the subagent name `{name}` is invalid; use only letters, digits and `-`"
        );
        let directory = match directory {
            Some(directory) => directory.into(),
            None => get_claude_directory()?.join("agents"),
        };
        let path = std::path::absolute(directory.join(format!("{name}.md")))?;
        Ok(Self { name: name.into(), text: read_optional_file(&path)?, path })
    }

    /// The file's text with `entry` as its inline gateway server, or without that server if `entry` is `None`.
    /// The tools of all other MCP servers are removed from `tools`.
    pub fn render_with_gateway(&self, entry: Option<Value>) -> anyhow::Result<String> {
        let name = &self.name;
        // The parent's `mcphub` entry has a wider scope, so the subagent's needs a name of its own.
        let server_name = format!("{GATEWAY_ENTRY_NAME}-{name}");
        let default_source = format!(
            "---\nname: {name}\ndescription: The {name} subagent\n---\n\nUse the {server_name} tools for your task.\n"
        );
        let source = self.text.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or(&default_source);
        let Range { start, end } = find_front_matter(source).with_context(|| {
            format!("{} has no front matter between two `---` lines", self.path.display())
        })?;
        // Parsing from the start of the file keeps the line numbers of errors correct.
        let settings = edit::parse_document(&source[..end], &self.path, FileFormat::Yaml)?;

        let mut tools = list_builtin_tools(&settings["tools"]);
        let mut servers = settings["mcpServers"].as_array().cloned().unwrap_or_default();
        servers.retain(|server| server.get(&server_name).is_none());
        if let Some(entry) = entry {
            tools.push(format!("mcp__{server_name}__*"));
            servers.push(json!({server_name: entry}));
        }
        if tools.is_empty() {
            tools.push(DEFAULT_TOOLS[0].into());
        }
        let edits = [
            ConfigEdit::set_value(&["tools"], tools.join(", ")),
            ConfigEdit::set_value(&["mcpServers"], servers),
        ];
        let front_matter = edit::apply_edits(&source[start..end], FileFormat::Yaml, &edits)?;
        Ok([&source[..start], &front_matter, &source[end..]].concat())
    }
}

fn get_claude_directory() -> anyhow::Result<PathBuf> {
    match std::env::var_os("CLAUDE_CONFIG_DIR") {
        Some(directory) => Ok(directory.into()),
        None => {
            Ok(std::env::home_dir().context("cannot determine the home directory; set HOME")?.join(".claude"))
        }
    }
}

/// The byte range between a `---` on the first line and the next `---` line.
fn find_front_matter(source: &str) -> Option<Range<usize>> {
    let is_delimiter = |line: &str| text::strip_byte_order_mark(line).trim_end() == "---";
    let mut lines = source.split_inclusive('\n');
    let start = lines.next().filter(|line| is_delimiter(line))?.len();
    let mut end = start;
    for line in lines {
        if is_delimiter(line) {
            return Some(start..end);
        }
        end += line.len();
    }
    None
}

/// The names in `tools`, a list or a comma-separated string, that do not belong to an MCP server.
fn list_builtin_tools(tools: &Value) -> Vec<String> {
    let names: Vec<&str> = match tools {
        Value::String(names) => names.split(',').map(str::trim).collect(),
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ => DEFAULT_TOOLS.into(),
    };
    names.into_iter().filter(|name| !name.starts_with("mcp__")).map(String::from).collect()
}
