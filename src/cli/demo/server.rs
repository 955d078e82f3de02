//! The demo's MCP server, on stdio. It lists, reads and searches the files below its working directory.

use std::fs::DirEntry;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rmcp::model::{CallToolResult, ContentBlock, DiscoverResult};
use serde_json::{Value, json};

use crate::protocol::{
    Frame, LineReader, MAX_MESSAGE_BYTES, McpVersion, Object, Request, Response, RpcError, RpcResult,
};

const MAX_FILE_COUNT: usize = 5000;
const MAX_FILE_BYTES: u64 = 8 << 20;
const DEFAULT_MATCH_LIMIT: u64 = 100;

pub fn run_example_server() -> anyhow::Result<()> {
    for line in LineReader::iter_blocking(std::io::stdin().lock(), MAX_MESSAGE_BYTES) {
        if let Ok(Frame::Request(request)) = Frame::parse_frame(line.as_bytes().clone()) {
            let response = Response { outcome: handle_request(&request), id: request.id };
            std::io::stdout().write_all(&[&response.to_bytes()[..], b"\n"].concat())?;
        }
    }
    Ok(())
}

fn handle_request(request: &Request) -> RpcResult {
    let result = match request.method.as_str() {
        "server/discover" => {
            let capabilities = serde_json::from_value(json!({"tools": {}})).unwrap_or_default();
            json!(DiscoverResult::new(vec![McpVersion::MODERN.to_rmcp_version()], capabilities))
        }
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mcphub-example", "version": crate::VERSION},
        }),
        "ping" => json!({}),
        "tools/list" => {
            json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "public", "tools": build_tool_definitions()})
        }
        "tools/call" => json!(handle_tool_call(&request.params)),
        method => return Err(RpcError::method_not_found(method)),
    };
    Ok(Object::from_value(&result))
}

fn build_tool_definitions() -> [Value; 4] {
    let define_tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": true},
        })
    };
    let path_property = json!({"path": {"type": "string"}});
    let search_properties = json!({
        "pattern": {"type": "string"},
        "path": {"type": "string"},
        "limit": {"type": "integer", "default": DEFAULT_MATCH_LIMIT},
    });
    [
        define_tool("list_files", "List the files below a directory.", path_property.clone(), &[]),
        define_tool("read_file", "Read a whole file.", path_property.clone(), &["path"]),
        define_tool(
            "search_text",
            "Find text in files by regular expression.",
            search_properties,
            &["pattern"],
        ),
        define_tool("count_lines", "Count the lines of the files below a directory.", path_property, &[]),
    ]
}

fn handle_tool_call(params: &Object) -> CallToolResult {
    let tool_name = params.get_str("name").unwrap_or_default();
    let arguments =
        params.get_member("arguments").and_then(|json| json.deserialize_as().ok()).unwrap_or_default();
    match call_tool(&tool_name, &arguments) {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
    }
}

fn call_tool(tool_name: &str, arguments: &Value) -> anyhow::Result<String> {
    let root = std::env::current_dir()?.canonicalize()?;
    let path_argument = arguments["path"].as_str().unwrap_or(".");
    let path =
        root.join(path_argument).canonicalize().with_context(|| format!("cannot open {path_argument}"))?;
    ensure!(path.starts_with(&root), "{path_argument} is outside the server's directory");
    let format_path = |file: &Path| file.strip_prefix(&root).unwrap_or(file).display().to_string();
    // Yields the relative path and the content of each file that is readable as text.
    let read_text_files = || {
        list_files(&path)
            .into_iter()
            .filter_map(|file| Some((format_path(&file), read_text_file(&file).ok()?)))
    };
    Ok(match tool_name {
        "read_file" => read_text_file(&path)?,
        "list_files" => list_files(&path).iter().map(|file| format_path(file) + "\n").collect(),
        "count_lines" => {
            read_text_files().map(|(name, content)| format!("{} {name}\n", content.lines().count())).collect()
        }
        "search_text" => {
            let pattern = regex::Regex::new(arguments["pattern"].as_str().context("`pattern` is required")?)?;
            let match_limit = arguments["limit"].as_u64().unwrap_or(DEFAULT_MATCH_LIMIT) as usize;
            let matches =
                read_text_files().flat_map(|(name, content)| find_matching_lines(&pattern, &name, &content));
            matches.take(match_limit).collect()
        }
        _ => bail!("unknown tool {tool_name}"),
    })
}

/// Formats each match as `grep -n` does.
fn find_matching_lines(pattern: &regex::Regex, file_name: &str, content: &str) -> Vec<String> {
    let matches = content.lines().zip(1..).filter(|(line, _)| pattern.is_match(line));
    matches.map(|(line, line_number)| format!("{file_name}:{line_number}:{line}\n")).collect()
}

fn read_text_file(path: &Path) -> anyhow::Result<String> {
    ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "the file is larger than 8 MB");
    Ok(std::fs::read_to_string(path)?)
}

/// At most `MAX_FILE_COUNT` files at or below `root`, sorted.
fn list_files(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending_paths = vec![root.to_owned()];
    while files.len() < MAX_FILE_COUNT
        && let Some(path) = pending_paths.pop()
    {
        if let Ok(entries) = std::fs::read_dir(&path) {
            pending_paths.extend(entries.flatten().filter(is_listed).map(|entry| entry.path()));
        } else if path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// False for hidden files, build output and symbolic links.
fn is_listed(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_hidden = name.as_encoded_bytes().starts_with(b".");
    let is_build_output = name == "target" || name == "node_modules";
    !is_hidden && !is_build_output && entry.file_type().is_ok_and(|file_type| !file_type.is_symlink())
}
