//! The request that the clients repeat, and the validation of each response.

use std::collections::HashSet;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::text::{self, format_excerpt};
use crate::upstream::format_tool_name;

pub const TOOL_NAME: &str = "logs__read";

const MODERN_META: &str = concat!(
    r#","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1"},"#,
    r#""io.modelcontextprotocol/clientCapabilities":{}}"#
);

#[derive(Clone, Copy, PartialEq)]
pub enum CallMode {
    /// Calls the tool by name in a 2025-11-25 session.
    Direct,
    /// Calls the tool by name with protocol version 2026-07-28, which has no session.
    Modern,
    /// Calls the tool through the `call_tool` meta-tool.
    CallTool,
}

pub enum Workload {
    Call {
        /// The serialized `params` before and after the arguments object.
        params: [String; 2],
        /// The serialized members of the arguments object that follow `marker`.
        arguments: String,
        /// The JSON-escaped text that must follow the marker in each result.
        expected_log: Vec<u8>,
    },
    List {
        tool_count: usize,
        /// The serialized `result` of the first response, after validation.
        verified_result: OnceLock<String>,
    },
}

#[derive(Deserialize)]
struct Response<T> {
    id: u64,
    result: T,
}

#[derive(Deserialize)]
struct CallResult<'a> {
    #[serde(borrow)]
    content: [TextBlock<'a>; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct TextBlock<'a> {
    text: &'a str,
}

impl Workload {
    pub fn new_call(call_mode: CallMode, result_bytes: usize) -> Self {
        let params_template = match call_mode {
            CallMode::Direct => format!(r#"{{"name":"{TOOL_NAME}","arguments":"ARGUMENTS"}}"#),
            CallMode::Modern => format!(r#"{{"name":"{TOOL_NAME}","arguments":"ARGUMENTS"{MODERN_META}}}"#),
            CallMode::CallTool => {
                format!(
                    r#"{{"name":"call_tool","arguments":{{"tool":"{TOOL_NAME}","arguments":"ARGUMENTS"}}}}"#
                )
            }
        };
        let arguments = format!(r#""bytes":{result_bytes}"#);
        let expected_log = text::escape_json(&text::generate_log(result_bytes));
        Self::Call { params: Default::default(), arguments, expected_log }
            .with_params_template(&params_template)
    }

    pub fn new_list(tool_count: usize) -> Self {
        Self::List { tool_count, verified_result: OnceLock::new() }
    }

    /// `template` is the serialized `params`, with the placeholder `"ARGUMENTS"` for the arguments object.
    pub fn with_params_template(mut self, template: &str) -> Self {
        if let Self::Call { params, .. } = &mut self
            && let Some((prefix, suffix)) = template.split_once("\"ARGUMENTS\"")
        {
            *params = [prefix.into(), suffix.into()];
        }
        self
    }

    /// Adds an argument of `padding_bytes` that the upstream ignores.
    pub fn with_argument_padding(mut self, padding_bytes: usize) -> Self {
        if let Self::Call { arguments, .. } = &mut self
            && padding_bytes > 0
        {
            *arguments += &format!(r#","padding":{}"#, Value::from(text::generate_log(padding_bytes)));
        }
        self
    }

    pub fn format_request(&self, id: u64) -> String {
        let Self::Call { params: [prefix, suffix], arguments, .. } = self else {
            return format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list"}}"#);
        };
        let marker = format_marker(id);
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{prefix}{{"marker":"{marker}",{arguments}}}{suffix}}}"#
        )
    }

    pub fn check_response(&self, id: u64, response: &[u8]) -> Result<()> {
        match self {
            Self::Call { expected_log, .. } => check_call_response(id, response, expected_log)
                .or_else(|_| check_reencoded_response(id, response, expected_log)),
            Self::List { tool_count, verified_result } => {
                check_list_response(id, response, *tool_count, verified_result)
            }
        }
        .with_context(|| format!("unexpected response to request {id}: {}", format_excerpt(response)))
    }
}

/// Returns the text that the upstream echoes at the start of the result of request `id`.
fn format_marker(id: u64) -> String {
    format!("call {id}: ")
}

/// Compares `expected_log` as bytes and parses only the remainder, so that the driver is not the bottleneck.
fn check_call_response(id: u64, response: &[u8], expected_log: &[u8]) -> Result<()> {
    let marker = format_marker(id);
    let marker_offset = memmem::find(response, marker.as_bytes()).context("the marker is missing")?;
    let (prefix, remainder) = response.split_at(marker_offset + marker.len());
    let suffix = remainder.strip_prefix(expected_log).context("the text differs from `expected_log`")?;
    let envelope = [prefix, suffix].concat();
    let Response { id: actual_id, result: CallResult { content: [block], is_error } } =
        serde_json::from_slice(&envelope)?;
    check_response_id(actual_id, id)?;
    ensure!(block.text == marker && !is_error, "the result has extra text, or `isError` is true");
    Ok(())
}

/// Compares the decoded text, for gateways that decode a result and encode it with different escapes.
fn check_reencoded_response(id: u64, response: &[u8], expected_log: &[u8]) -> Result<()> {
    let Response::<Value> { id: actual_id, result } = serde_json::from_slice(response)?;
    let decoded_log: String = serde_json::from_slice(&[b"\"", expected_log, b"\""].concat())?;
    check_response_id(actual_id, id)?;
    ensure!(result["isError"] != true, "`isError` is true");
    ensure!(
        result["content"][0]["text"] == format_marker(id) + &decoded_log,
        "the text differs from the marker and `expected_log`"
    );
    Ok(())
}

/// Parses the first response and saves its result in `verified_result`. Later results must equal it as bytes.
fn check_list_response(
    id: u64,
    response: &[u8],
    tool_count: usize,
    verified_result: &OnceLock<String>,
) -> Result<()> {
    const RESULT_KEY: &[u8] = br#""result":"#;

    if let Some(expected_result) = verified_result.get() {
        let key_offset = memmem::find(response, RESULT_KEY).context("`result` is missing")?;
        let (prefix, remainder) = response.split_at(key_offset + RESULT_KEY.len());
        let suffix = remainder
            .strip_prefix(expected_result.as_bytes())
            .context("`result` differs from that of the first response")?;
        let envelope: Response<()> = serde_json::from_slice(&[prefix, b"null", suffix].concat())?;
        return check_response_id(envelope.id, id);
    }
    let response: Response<&RawValue> = serde_json::from_slice(response)?;
    let result: Value = serde_json::from_str(response.result.get())?;
    let tools = result["tools"].as_array().context("`result.tools` is not an array")?;
    let tool_names: HashSet<_> = tools.iter().filter_map(|tool| tool["name"].as_str()).collect();
    for index in 0..tool_count {
        let expected_name = format!("logs__{}", format_tool_name(index));
        ensure!(tool_names.contains(&*expected_name), "`result.tools` does not contain {expected_name}");
    }
    check_response_id(response.id, id)?;
    verified_result.get_or_init(|| response.result.get().into());
    Ok(())
}

fn check_response_id(actual_id: u64, expected_id: u64) -> Result<()> {
    ensure!(actual_id == expected_id, "`id` is {actual_id}, expected {expected_id}");
    Ok(())
}
