//! Describes the shape of the JSON in a stored result.

use super::content::ResultContent;
use crate::protocol::{Json, JsonChild, JsonCursor, JsonType};
use crate::text;

/// A longer outline describes fewer levels.
const MAX_OUTLINE_BYTES: usize = 400;
/// The members of one object that an outline names.
const MAX_OUTLINE_MEMBERS: usize = 16;

/// The shape of a result's JSON, such as `{total, items: [500 × {id, name}]}`.
pub fn format_outline(content: &ResultContent) -> Option<String> {
    let document: Json =
        content.iter_text_documents().next().or_else(|| content.get_separate_structured())?;
    let root = JsonCursor::new(&document);
    [2, 1]
        .into_iter()
        .filter_map(|depth| format_shape(root, depth))
        .find(|outline| outline.len() <= MAX_OUTLINE_BYTES)
        .or_else(|| format_shape(root, 0))
}

/// Describes `node` and `depth` levels of its descendants. `None` for a scalar.
fn format_shape(node: JsonCursor, depth: usize) -> Option<String> {
    let format_child = |child: JsonChild| format_shape(child.value, depth.checked_sub(1)?);
    let mut children = node.iter_children();
    match node.get_type() {
        JsonType::Array => Some(match children.clone().next().and_then(format_child) {
            Some(item_shape) => format!("[{} × {item_shape}]", children.count()),
            None => format!("[{} items]", children.count()),
        }),
        JsonType::Object => {
            let format_member = |member: JsonChild| {
                let value_shape = format_child(member).map(|shape| format!(": {shape}")).unwrap_or_default();
                format!("{}{value_shape}", text::truncate_bytes(&member.decode_key().unwrap_or_default(), 40))
            };
            let mut members = Vec::from_iter(children.by_ref().take(MAX_OUTLINE_MEMBERS).map(format_member));
            if let omitted_count @ 1.. = children.count() {
                members.push(format!("… {omitted_count} more"));
            }
            Some(format!("{{{}}}", text::join_with_commas(members)))
        }
        _ => None,
    }
}
