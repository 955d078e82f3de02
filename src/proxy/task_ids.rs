//! The ids of the tasks extension. The id that a client holds is sealed: it names the server, and only its owner can
//! use it, while the tool that created the task is in scope.

use std::sync::Arc;

use super::request_context::RequestContext;
use crate::catalog::Tool;
use crate::protocol::{Json, Object};
use crate::view::View;

/// The server, the upstream's name of the tool, and the upstream's id of the task. Clients keep sealed ids across
/// upgrades, so this stays a tuple.
type SealedTask = (String, String, String);

/// Replaces the id in a `result` that creates a task with a sealed one.
pub(super) fn seal_task_id(request: &RequestContext, tool: &Tool, result: &Object) -> Object {
    let task: SealedTask =
        (tool.server.to_string(), tool.name.to_string(), result.get_str("taskId").unwrap_or_default().into());
    let sealed_id = request.get_proxy().seal.seal_value(&task, &build_binding(request), None);
    result.with_member("taskId", &Json::from_value(&sealed_id))
}

/// Returns the tool that created the task, and the upstream's own id of the task.
pub(super) fn open_task_id(
    request: &RequestContext,
    view: &View,
    sealed_id: &str,
) -> Option<(Arc<Tool>, String)> {
    let (server, tool_name, id): SealedTask =
        request.get_proxy().seal.open_value(sealed_id, &build_binding(request))?;
    let entry = view.find_by_upstream_name(&view.servers.get(server.as_str())?.name, &tool_name);
    entry.is_allowed.then_some((entry.tool, id))
}

fn build_binding(request: &RequestContext) -> [&str; 2] {
    ["task", &request.client.identity.key]
}
