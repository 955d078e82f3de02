//! Helpers for the tests of the store.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::client::{McpClient, ProtocolGeneration};
use super::fixture::build_tool_definition;
use super::http::{HttpClient, HttpHub, send_get_request};

impl HttpHub {
    pub fn get_token_status(&self, token: &str) -> u16 {
        self.new_uninitialized_client("/mcp", token, ProtocolGeneration::Modern)
            .post_request("ping", json!({}))
            .status
    }

    pub fn accepts_token(&self, token: &str) -> bool {
        self.get_token_status(token) != 401
    }

    /// The status and the body of `/readyz`.
    pub fn get_readiness(&self) -> (u16, String) {
        let mut response = send_get_request(&format!("http://{}/readyz", self.address));
        (response.status, response.next().unwrap().raw)
    }

    pub fn get_process_id(&self) -> Value {
        self.process.0.id().into()
    }
}

impl HttpClient {
    /// Makes the server `s` return `text`. Returns the receipt's `callId`, or `None` if the hub could not store the
    /// result and returned it whole.
    pub fn store_result(&mut self, text: &str) -> Option<String> {
        let response = self.call_tool("s__wait", json!({"say": text})).expect_text();
        (response != text)
            .then(|| serde_json::from_str::<Value>(&response).unwrap()["callId"].as_str().unwrap().into())
    }

    /// Makes the server `s` announce that its tools have changed.
    pub fn announce_tool_change(&mut self) {
        self.call_tool("s__announce", json!({"method": "notifications/tools/list_changed"})).expect_text();
    }
}

/// The spec of a server with a catalog of about 200 KB, in which the last tool is named `version_{version}`.
pub fn build_large_catalog_spec(version: usize) -> Value {
    let description = format!("Version {version}. {}", "Filler text. ".repeat(45));
    let mut tools = vec![json!("announce"), json!("wait")];
    tools.extend(
        (0..300).map(|index| build_tool_definition(&format!("tool_{index}"), &description, Value::Null)),
    );
    tools.push(json!(format!("version_{version}")));
    json!({"era": "legacy", "tools": tools, "config": {"trust": "auto", "share": "all"}})
}

/// About `byte_count` bytes of lines that contain `marker`.
pub fn generate_text(marker: &str, byte_count: usize) -> String {
    (0..byte_count / 64).map(|index| format!("{marker:<52} {index:>10}\n")).collect()
}

/// The files below `directory`. One that is deleted meanwhile may be missing.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

pub fn get_directory_size(directory: &Path) -> u64 {
    list_files(directory).iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

pub fn contains_text(directory: &Path, text: &str) -> bool {
    let mut contents = list_files(directory).into_iter().filter_map(|path| std::fs::read(path).ok());
    contents.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}
