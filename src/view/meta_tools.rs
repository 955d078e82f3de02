//! The definitions of the tools that mcphub itself offers. Their handlers are in `session/meta_tools/`.

use std::borrow::Cow;
use std::sync::LazyLock;

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::protocol::Object;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MetaTool {
    ListServers,
    SearchTools,
    DescribeTool,
    ResolveTool,
    CallTool,
    GetResult,
    PollResult,
    Stats,
}

impl MetaTool {
    const ALL: [Self; 8] = [
        Self::ListServers,
        Self::SearchTools,
        Self::DescribeTool,
        Self::ResolveTool,
        Self::CallTool,
        Self::GetResult,
        Self::PollResult,
        Self::Stats,
    ];

    /// Also accepts the prefix `mcphub_`, and `retrieve_tools` for `search_tools`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.strip_prefix("mcphub_").unwrap_or(name) {
            "retrieve_tools" => Some(Self::SearchTools),
            name => Self::ALL.into_iter().find(|tool| tool.get_name() == name),
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::ListServers => "list_servers",
            Self::SearchTools => "search_tools",
            Self::DescribeTool => "describe_tool",
            Self::ResolveTool => "resolve_tool",
            Self::CallTool => "call_tool",
            Self::GetResult => "get_result",
            Self::PollResult => "poll_result",
            Self::Stats => "stats",
        }
    }

    /// The tool that the `params` of a `tools/call` request are for, and its server if they name one. For
    /// `call_tool` that is the tool in its arguments.
    pub fn find_called_tool(params: &Object) -> Option<(String, Option<String>)> {
        let name = params.get_str("name")?;
        let arguments = match Self::from_name(&name) {
            Some(Self::CallTool) => params.get_object("arguments").unwrap_or_default(),
            _ => Object::default(),
        };
        Some((
            arguments.get_str("tool").unwrap_or(name).into(),
            arguments.get_str("server").map(Cow::into_owned),
        ))
    }

    pub(super) fn list_definitions() -> &'static [Object] {
        static DEFINITIONS: LazyLock<[Object; 8]> =
            LazyLock::new(|| MetaTool::ALL.map(MetaTool::build_definition));
        &*DEFINITIONS
    }

    fn build_definition(self) -> Object {
        let mut schema = json!({"type": "object", "properties": self.build_properties()});
        if let Some(name) = self.get_required_argument() {
            schema["required"] = json!([name]);
        }
        let schema = schema.as_object().cloned().unwrap_or_default();
        let annotations = ToolAnnotations::new().read_only(self != Self::CallTool);
        Object::from_value(
            &Tool::new(self.get_name(), self.get_description(), schema).with_annotations(annotations),
        )
    }

    /// Some clients hide `instructions`, so these descriptions say everything that a model must know.
    fn get_description(self) -> &'static str {
        match self {
            Self::ListServers => "List the servers you can use, with state and tool count.",
            Self::SearchTools => {
                "Find tools by what they do. More tools exist than are listed, so search before giving up. Run \
                 a match with call_tool."
            }
            Self::DescribeTool => "Get a tool's whole definition, when its signature is not enough.",
            Self::ResolveTool => {
                "Pick the one best tool for a task, with an argument template, or say that it is ambiguous or \
                 that none fits."
            }
            Self::CallTool => {
                "Run any tool, listed or not. A large result comes back as a receipt for get_result."
            }
            Self::GetResult => "Read a stored result. Prefer grep or path to paging through all of it.",
            Self::PollResult => "Get the outcome of a detached call.",
            Self::Stats => "Show your own usage: calls, errors, latency.",
        }
    }

    fn get_required_argument(self) -> Option<&'static str> {
        match self {
            Self::ListServers | Self::Stats => None,
            Self::SearchTools | Self::ResolveTool => Some("query"),
            Self::DescribeTool | Self::CallTool => Some("tool"),
            Self::GetResult | Self::PollResult => Some("callId"),
        }
    }

    fn build_properties(self) -> Value {
        match self {
            Self::ListServers | Self::Stats => json!({}),
            Self::SearchTools => json!({
                "query": {"type": "string", "description": "The task in a few words, or a tool name"},
                "max_hits": {"type": "integer", "description": "Default 5"},
                "server": {"type": "string"},
            }),
            Self::DescribeTool => json!({"tool": {"type": "string"}, "server": {"type": "string"}}),
            Self::ResolveTool => json!({"query": {"type": "string"}}),
            Self::CallTool => json!({
                "tool": {"type": "string", "description": "Name from search_tools"},
                "server": {"type": "string"},
                "arguments": {"type": "object", "additionalProperties": true},
                "detach": {"type": "boolean", "description": "For slow calls: return a callId now, for poll_result"},
                "timeout_ms": {"type": "integer"},
            }),
            Self::GetResult => json!({
                "callId": {"type": "string"},
                "grep": {"type": "string", "description": "Regex; gives numbered lines. (?i) ignores case"},
                "context": {"type": "integer", "description": "Lines around a match, default 2"},
                "path": {"type": "string", "description": "JSONPath, like $.items[0].name"},
                "cursor": {"type": "integer", "description": "nextCursor of the last page"},
                "format": {"type": "string", "description": "text (default), or raw: exact bytes as base64"},
            }),
            Self::PollResult => json!({"callId": {"type": "string"}}),
        }
    }
}
