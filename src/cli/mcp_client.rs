//! The MCP client of `call`, `tools`, `search` and `demo`. It attaches to the hub exactly as an agent does.

use std::io::Write;
use std::os::unix::net::UnixStream;

use anyhow::{Context as _, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::admin::AttachRequest;
use crate::admin::control::client::attach_to_hub;
use crate::config::{Config, Paths};
use crate::protocol::{Frame, Json, Line, LineReader, McpVersion, Object, Request, replace_line_breaks};

/// Sends one request at a time, and blocks until its response arrives.
pub struct CliMcpClient {
    stream: UnixStream,
    response_lines: Box<dyn Iterator<Item = Line>>,
}

impl CliMcpClient {
    pub fn connect_to_hub(paths: &Paths, attach_request: AttachRequest) -> anyhow::Result<Self> {
        // An invalid config file is reported here, because a running hub would continue with its previous config.
        Config::load_file(&paths.config)?;
        let stream = attach_to_hub(paths, attach_request)?;
        let response_lines = Box::new(LineReader::iter_blocking(stream.try_clone()?, usize::MAX));
        let mut client = Self { stream, response_lines };
        let initialize_params = json!({
            "protocolVersion": McpVersion::LEGACY.as_str(),
            "capabilities": {},
            "clientInfo": {"name": "mcphub-cli", "version": crate::VERSION},
        });
        client.send_request("initialize", &Object::from_value(&initialize_params))?;
        Ok(client)
    }

    pub fn call_tool(&mut self, name: &str, arguments: &Json) -> anyhow::Result<Object> {
        let name = Json::from_value(name);
        self.send_request("tools/call", &Object::from_members([("name", &name), ("arguments", arguments)]))
    }

    /// Calls a meta-tool, and parses the JSON in the first block of its result.
    pub fn call_meta_tool<T: DeserializeOwned>(&mut self, name: &str, arguments: Value) -> anyhow::Result<T> {
        let result = self.call_tool(name, &Json::from_value(&arguments))?;
        match extract_text_blocks(&result).first() {
            Some(first_block) if !is_error_result(&result) => Ok(serde_json::from_str(first_block)?),
            _ => bail!(extract_error_message(&result)),
        }
    }

    pub fn list_tools(&mut self) -> anyhow::Result<Vec<Object>> {
        let result = self.send_request("tools/list", &Object::default())?;
        Ok(result.collect_items("tools").iter().filter_map(Json::as_object).collect())
    }

    fn send_request(&mut self, method: &str, params: &Object) -> anyhow::Result<Object> {
        let request = replace_line_breaks(Request::encode_parts(b"1", method, params));
        self.stream.write_all(&[&request[..], b"\n"].concat())?;
        let response =
            self.response_lines.find_map(|line| match Frame::parse_frame(line.as_bytes().clone()) {
                Ok(Frame::Response(response)) => Some(response),
                _ => None,
            });
        Ok(response.context("the hub stopped before it answered; see `mcphub logs`")?.outcome?)
    }
}

pub fn is_error_result(result: &Object) -> bool {
    result.get_bool("isError") == Some(true)
}

/// The text of each content block of a tool result. A binary block becomes a placeholder, and any other block JSON.
pub fn extract_text_blocks(result: &Object) -> Vec<String> {
    let format_block = |block: Object| match block.get_str("text") {
        Some(text) => text.into_owned(),
        None if block.contains_key("data") => {
            format!("[{}; --json shows it]", block.get_str("mimeType").unwrap_or_default())
        }
        None => block.as_json().to_string(),
    };
    result.collect_items("content").iter().filter_map(Json::as_object).map(format_block).collect()
}

/// The text of a failed call's result. A meta-tool wraps its message in JSON, which is removed.
pub fn extract_error_message(result: &Object) -> String {
    #[derive(Deserialize)]
    struct MetaToolError {
        /// Distinguishes a meta-tool's error from a server's JSON that happens to have an `error` member.
        #[serde(rename = "status")]
        _status: String,
        error: String,
    }
    let text = extract_text_blocks(result).join("\n");
    serde_json::from_str::<MetaToolError>(&text).map_or(text, |parsed| parsed.error)
}
