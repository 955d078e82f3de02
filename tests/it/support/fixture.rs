//! The path of the fixture server, and builders for parts of its spec.

use std::path::PathBuf;

use serde_json::{Value, json};

pub fn get_fixture_path() -> PathBuf {
    let path = PathBuf::from(env!("CARGO_BIN_EXE_mcphub")).with_file_name("examples").join("fixture");
    assert!(path.exists(), "the fixture is missing; plain `cargo test` builds it");
    path
}

/// The spec of a server at this loopback `port` and `path`.
pub fn build_remote_spec(port: u16, path: &str) -> Value {
    json!({"config": {"url": format!("http://127.0.0.1:{port}{path}")}})
}

/// A tool's definition, with `annotations` unless they are null.
pub fn build_tool_definition(name: &str, description: &str, annotations: Value) -> Value {
    let mut tool = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    if !annotations.is_null() {
        tool["annotations"] = annotations;
    }
    tool
}
