//! Tool results that mcphub writes itself.

use rmcp::model::{CallToolResult, ContentBlock};

use crate::protocol::{Json, Object};
use crate::text::truncate_bytes;

/// Reserved in every response budget for the JSON-RPC envelope, a short id and `resultType`.
pub const ENVELOPE_BYTES: usize = 100;
/// The most that `append_reset_notice` adds.
pub(super) const RESET_NOTICE_BYTES: usize = 140;

/// A result of text blocks alone. Given `structuredContent` as well, clients disagree on which part the model sees.
pub fn build_text_result(blocks: impl IntoIterator<Item = impl Into<String>>) -> Object {
    let mut result = CallToolResult::success(blocks.into_iter().map(ContentBlock::text).collect());
    result.result_type = None;
    result.is_error = None;
    Object::from_value(&result)
}

pub fn build_error_result(message: &str) -> Object {
    mark_as_error(&build_text_result([message]))
}

pub(super) fn mark_as_error(result: &Object) -> Object {
    result.with_member("isError", &Json::TRUE)
}

pub(super) fn is_error_result(result: &Object) -> bool {
    result.get_bool("isError") == Some(true)
}

/// Tells the model that the instance of `server` which it used before has been replaced.
pub(super) fn append_reset_notice(result: &Object, server: &str) -> Object {
    let notice =
        format!("mcphub: server {} was restarted, so its state was reset.", truncate_bytes(server, 40));
    let blocks = result.iter_items("content").chain([Json::from_value(&ContentBlock::text(notice))]);
    result.with_member("content", &Json::from_items(blocks))
}
