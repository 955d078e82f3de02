//! The description of a call that enters the pipeline, and of what it resolves to.

use std::sync::Arc;
use std::time::Duration;

use crate::catalog::Tool;
use crate::config::ServerName;
use crate::protocol::{Json, Object};
use crate::view::ToolEntry;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The MCP method that is sent to the server.
    pub method: &'a str,
    pub params: &'a Object,
    pub target: CallTarget<'a>,
    pub mode: InvocationMode,
    /// It has an effect only if it is shorter than the server's `call_timeout`.
    pub timeout: Option<Duration>,
}

/// What a call is about, as the client names it.
#[derive(Clone, Copy)]
pub enum CallTarget<'a> {
    /// The `name` of a `tools/call` request.
    Tool(&'a str),
    /// The arguments `tool` and `server` of a meta-tool, which accept any of a tool's names.
    ToolArgument {
        name: &'a str,
        server: Option<&'a str>,
    },
    Prompt(&'a str),
    Resource(&'a str),
    /// A sealed task id.
    Task(&'a str),
    /// A list that is merged from all servers. Such a call is admitted, but never resolved.
    AllServers,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InvocationMode {
    Direct,
    /// Through the meta-tool `call_tool`.
    CallTool,
    /// Through `call_tool` with `detach`. Its result is stored whole, whatever its size.
    Detached,
    /// A meta-tool that mcphub answers itself.
    MetaTool,
    /// It counts toward the limit on subscriptions instead of that on calls.
    Subscription,
    /// Clients list on their own initiative, so `rate_limit` and `max_concurrent` do not apply.
    Listing,
}

pub struct ResolvedTarget {
    pub server: ServerName,
    pub kind: TargetKind,
}

/// Names, URIs and ids are the upstream's own.
pub enum TargetKind {
    Tool(ToolEntry),
    Prompt {
        name: String,
    },
    Resource {
        uri: String,
    },
    /// `tool` created the task.
    Task {
        id: String,
        tool: Arc<Tool>,
    },
}

impl<'a> Call<'a> {
    pub fn new(method: &'a str, params: &'a Object, target: CallTarget<'a>) -> Self {
        Self { method, params, target, mode: InvocationMode::Direct, timeout: None }
    }

    pub fn with_mode(self, mode: InvocationMode) -> Self {
        Self { mode, ..self }
    }

    /// The `arguments` of a tool call, or an empty object.
    pub(super) fn get_arguments(&self) -> Json {
        self.params.get_member("arguments").filter(Json::is_object).unwrap_or(Json::EMPTY_OBJECT)
    }
}

impl ResolvedTarget {
    /// The tool of a tool call.
    pub fn get_tool(&self) -> Option<&Arc<Tool>> {
        if let TargetKind::Tool(entry) = &self.kind { Some(&entry.tool) } else { None }
    }

    /// The upstream's own name of the tool or prompt, URI of the resource, or id of the task.
    pub(super) fn get_upstream_name(&self) -> &str {
        match &self.kind {
            TargetKind::Tool(entry) => &entry.tool.name,
            TargetKind::Prompt { name } => name,
            TargetKind::Resource { uri } => uri,
            TargetKind::Task { id, .. } => id,
        }
    }

    /// The member of `call.params` that names the target, with the value that the server expects.
    pub(super) fn build_name_override(&self, call: &Call) -> (&'static str, Json) {
        let (key, value) = match &self.kind {
            TargetKind::Tool(entry) => return ("name", entry.tool.quoted_name.clone()),
            TargetKind::Prompt { name } => ("name", Json::from_value(name)),
            TargetKind::Resource { uri } => ("uri", Json::from_value(uri)),
            TargetKind::Task { id, .. } => ("taskId", Json::from_value(id)),
        };
        if call.method == "completion/complete" {
            let reference = call.params.get_object("ref").unwrap_or_default();
            return ("ref", reference.with_member(key, &value).into_json());
        }
        (key, value)
    }
}
