//! Stores a result that exceeds the response budget, and builds the receipt that the client gets in its place.

use serde_json::{Value, json};

use super::request_context::RequestContext;
use super::tool_result::{ENVELOPE_BYTES, build_text_result, is_error_result, mark_as_error};
use crate::catalog::Tool;
use crate::protocol::{Json, Object, run_blocking, run_blocking_if_large};
use crate::spool::{CallId, ResultContent, ResultOrigin, ResultRecord, ResultState, format_outline, page};
use crate::text::truncate_bytes;
use crate::view::View;

const MAX_PREVIEW_BYTES: usize = 800;
const MAX_OUTLINE_BYTES: usize = 400;
/// With less free space in the budget, the receipt has the short instructions, or no outline.
const MIN_BYTES_FOR_FULL_INSTRUCTIONS: usize = 600;
const MIN_BYTES_FOR_OUTLINE: usize = 120;
/// What a block or member costs beyond its own JSON.
const BLOCK_OVERHEAD_BYTES: usize = 24;
/// What `blocksOnlyInRaw` may add after the preview's space has been computed.
const HEADER_SLACK_BYTES: usize = 32;

pub fn build_origin(request: &RequestContext, tool: &Tool) -> ResultOrigin {
    ResultOrigin {
        owner: request.client.identity.key.clone(),
        agent: request.client.get_label(),
        server: tool.server.to_string(),
        tool: tool.name.clone(),
    }
}

/// The record of `result`, and its content as a caller with this response `budget` reads it.
pub async fn describe_result(
    id: CallId,
    origin: ResultOrigin,
    result: &Object,
    budget: Option<usize>,
) -> (ResultRecord, ResultContent) {
    let (raw_bytes, shared_result) = (result.as_json().get_size_bytes(), result.clone());
    let content =
        run_blocking_if_large(raw_bytes, move || ResultContent::from_result(&shared_result, budget)).await;
    let record = ResultRecord {
        raw_bytes,
        text_bytes: content.text_bytes,
        with_structured: content.with_structured,
        ..ResultRecord::new(id, origin, ResultState::Stored)
    };
    (record, content)
}

/// Returns a receipt if the text of `result` exceeds `budget`. A result that cannot be stored is returned whole.
pub(super) async fn spool_if_large(
    request: &RequestContext,
    view: &View,
    tool: &Tool,
    result: Object,
    budget: usize,
) -> Object {
    let id = CallId::generate_random();
    let (record, content) = describe_result(id, build_origin(request, tool), &result, Some(budget)).await;
    if content.text_bytes <= budget {
        return result;
    }
    let saving = request.get_proxy().spool.save_result(record, Some(result.clone()), view.get_config().spool);
    let shared_result = result.clone();
    match tokio::join!(saving, run_blocking(move || build_receipt(id, &shared_result, &content, budget))) {
        (Ok(()), receipt) => receipt,
        (Err(error), _) => {
            tracing::error!(
                "a result of {} went through whole, because it could not be stored: {error}",
                tool.public_name
            );
            result
        }
    }
}

/// Describes the stored `result` and how to read it, within `budget` bytes. Media blocks are included and not counted.
pub fn build_receipt(id: CallId, result: &Object, content: &ResultContent, budget: usize) -> Object {
    // First, so that only one decoded copy of the text exists at a time.
    let outline = format_outline(content);
    let text = content.join_text();
    let build_result = |header: &Value, preview: &str| {
        let receipt = build_text_result([header.to_string(), preview.into()]);
        if is_error_result(result) { mark_as_error(&receipt) } else { receipt }
    };
    let count_free_bytes = |header: &Value| {
        budget.saturating_sub(ENVELOPE_BYTES + build_result(header, "").as_json().get_size_bytes())
    };

    let mut header =
        json!({"status": "stored", "callId": id, "totalBytes": text.len(), "lines": text.lines().count()});
    header["next"] = format_instructions(count_free_bytes(&header), outline.is_some()).into();
    let free_bytes = count_free_bytes(&header);
    if let Some(outline) = outline.filter(|_| free_bytes > MIN_BYTES_FOR_OUTLINE) {
        header["outline"] = truncate_bytes(&outline, MAX_OUTLINE_BYTES.min(free_bytes / 4)).into();
    }

    // Other blocks and `_meta` may take half of the free space, and the preview gets the rest.
    let mut extras = ExtraSpace { remaining_bytes: count_free_bytes(&header) / 2 };
    let (mut kept_blocks, mut omitted_count) = (Vec::new(), 0usize);
    for block in content.iter_other_blocks().filter(|block| !is_media_block(block)) {
        if extras.try_reserve(block.as_json()) {
            kept_blocks.push(block.into_json());
        } else {
            omitted_count += 1;
        }
    }
    let meta = result.get_member("_meta").filter(|meta| extras.try_reserve(meta));
    if omitted_count > 0 {
        header["blocksOnlyInRaw"] = omitted_count.into();
    }

    let preview_bytes =
        (count_free_bytes(&header) / 2 + extras.remaining_bytes).saturating_sub(HEADER_SLACK_BYTES);
    let receipt = build_result(&header, page::truncate_page(&text, preview_bytes.min(MAX_PREVIEW_BYTES)));
    let media_blocks = content.iter_other_blocks().filter(is_media_block).map(Object::into_json);
    let blocks = Json::from_items(receipt.iter_items("content").chain(kept_blocks).chain(media_blocks));
    receipt.with_changes(&[("content", Some(&blocks)), ("_meta", meta.as_ref())])
}

fn format_instructions(free_bytes: usize, has_json: bool) -> String {
    if free_bytes < MIN_BYTES_FOR_FULL_INSTRUCTIONS {
        return "get_result: grep, path or cursor".into();
    }
    let path_hint = if has_json { ", path (JSONPath) picks values" } else { "" };
    format!(
        "This is a preview. Call get_result with this callId: grep (regex) finds lines{path_hint}, cursor pages through it all."
    )
}

fn is_media_block(block: &Object) -> bool {
    matches!(block.get_str("type").as_deref(), Some("image" | "audio" | "resource"))
}

/// The part of a receipt's budget for blocks that are neither text nor media.
struct ExtraSpace {
    remaining_bytes: usize,
}

impl ExtraSpace {
    /// Returns whether `json` fits.
    fn try_reserve(&mut self, json: &Json) -> bool {
        let remaining_bytes = self.remaining_bytes.checked_sub(json.get_size_bytes() + BLOCK_OVERHEAD_BYTES);
        self.remaining_bytes = remaining_bytes.unwrap_or(self.remaining_bytes);
        remaining_bytes.is_some()
    }
}
