//! The MCP operations that the stdio and HTTP test clients share.

use serde_json::{Value, json};

pub const META_TOOLS: [&str; 8] = [
    "list_servers",
    "search_tools",
    "describe_tool",
    "resolve_tool",
    "call_tool",
    "get_result",
    "poll_result",
    "stats",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProtocolGeneration {
    Legacy,
    Modern,
}

pub const PROTOCOL_GENERATIONS: [ProtocolGeneration; 2] =
    [ProtocolGeneration::Legacy, ProtocolGeneration::Modern];

impl ProtocolGeneration {
    /// The spec of a fixture that supports only this protocol generation.
    pub fn build_spec(self) -> Value {
        json!({"era": if self == Self::Modern { "modern" } else { "legacy" }})
    }

    pub(super) fn build_request(
        self,
        id: Value,
        method: &str,
        mut params: Value,
        capabilities: &Value,
    ) -> Value {
        if self == Self::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
            params["_meta"]["io.modelcontextprotocol/clientInfo"] = json!({"name": "tester", "version": "1"});
        }
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }
}

pub(super) fn build_initialize_params(capabilities: &Value) -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": {"name": "tester", "version": "1"}})
}

/// `json` is null if `raw` is not valid JSON.
#[derive(Debug, Clone)]
pub struct ReceivedMessage {
    pub raw: String,
    pub json: Value,
}

impl ReceivedMessage {
    pub fn parse_message(raw: String) -> Self {
        Self { json: serde_json::from_str(&raw).unwrap_or_default(), raw }
    }

    #[track_caller]
    pub fn expect_result(&self) -> &Value {
        self.json.get("result").unwrap_or_else(|| panic!("no result in {}", self.raw))
    }

    #[track_caller]
    pub fn expect_text_block(&self, index: usize) -> String {
        self.expect_result()["content"][index]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("no block {index} in {}", self.raw))
            .into()
    }

    pub fn is_tool_error(&self) -> bool {
        self.json["result"]["isError"] == true
    }

    /// Asserts that the call succeeded, and returns its first text block.
    #[track_caller]
    pub fn expect_text(&self) -> String {
        assert!(!self.is_tool_error(), "{}", self.raw);
        self.expect_text_block(0)
    }

    #[track_caller]
    pub fn expect_json(&self) -> Value {
        serde_json::from_str(&self.expect_text()).unwrap()
    }

    /// Asserts that the result has `isError`, and returns its first text block.
    #[track_caller]
    pub fn expect_error_text(&self) -> String {
        assert!(self.is_tool_error(), "{}", self.raw);
        self.expect_text_block(0)
    }

    pub fn get_error_code(&self) -> &Value {
        &self.json["error"]["code"]
    }
}

pub trait McpClient {
    fn send_request(&mut self, method: &str, params: Value) -> ReceivedMessage;

    fn call_tool(&mut self, tool: &str, arguments: Value) -> ReceivedMessage {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The value of `key` in each entry of the result member `list`.
    fn list_field_values(&mut self, method: &str, list: &str, key: &str) -> Vec<String> {
        let entries = self.send_request(method, json!({})).expect_result()[list].as_array().unwrap().clone();
        entries.iter().map(|entry| entry[key].as_str().unwrap().into()).collect()
    }

    /// Excludes the meta-tools.
    fn list_tool_names(&mut self) -> Vec<String> {
        self.list_field_values("tools/list", "tools", "name")
            .into_iter()
            .filter(|name| !META_TOOLS.contains(&name.as_str()))
            .collect()
    }

    fn search_tools(&mut self, query: &str) -> Vec<String> {
        let search_result =
            self.call_tool("search_tools", json!({"query": query, "max_hits": 50})).expect_json();
        search_result["matches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["name"].as_str().unwrap().into())
            .collect()
    }

    /// Every page of a stored result.
    fn read_result_pages(&mut self, mut arguments: Value) -> Vec<ReceivedMessage> {
        let mut pages = Vec::new();
        loop {
            let page = self.call_tool("get_result", arguments.clone());
            let metadata = page.expect_json();
            pages.push(page);
            if metadata["done"] == true {
                return pages;
            }
            arguments["cursor"] = metadata["nextCursor"].clone();
        }
    }

    fn read_result_text(&mut self, arguments: Value) -> String {
        self.read_result_pages(arguments).iter().map(|page| page.expect_text_block(1)).collect()
    }
}
