//! Edits TOML with `toml_edit`, and restores the comments that it drops or misplaces.

use anyhow::{Context, ensure};
use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, RawString, Table};

use super::operation::{ConfigEdit, ListDiff, diff_list, nest_value};
use crate::config::tree::SyntaxNode;

/// New maps down to this depth get a header, as in `[servers.git]`. Deeper ones are inline tables.
const HEADER_DEPTH: usize = 2;

/// `root` is the syntax tree of `source`.
pub(super) fn apply_toml_edit(source: &str, root: &SyntaxNode, edit: &ConfigEdit) -> anyhow::Result<String> {
    let mut document: DocumentMut = source.parse()?;
    ensure!(
        document.to_string().trim_end() == source.trim_end(),
        "save the file with one kind of line ending, and with each table's dotted keys together"
    );
    let parent = edit.find_parent_map(root);
    let current_entry = parent.node.get_entry(parent.key);
    let parent_path = &edit.path[..edit.path.len() - parent.missing_keys.len() - 1];
    let parent_item = parent_path.iter().fold(document.as_item_mut(), |item, key| &mut item[key]);
    let header_levels =
        if parent_item.is_table() { HEADER_DEPTH.saturating_sub(parent_path.len()) } else { 0 };
    let table = parent_item
        .as_table_like_mut()
        .with_context(|| format!("`{}` is not a table", parent_path.join(".")))?;
    match (table.get_mut(parent.key), &edit.value) {
        (_, None) => {
            table.remove(parent.key);
        }
        (Some(Item::Value(current)), Some(value)) => {
            replace_value(current, value, current_entry.and_then(|entry| diff_list(&entry.node, value)));
        }
        (_, Some(value)) => {
            table.insert(parent.key, build_item(&nest_value(parent.missing_keys, value), header_levels));
        }
    }
    // `toml_edit` would omit an empty table that has no header of its own.
    if let Some(table) = parent_item.as_table_mut()
        && table.is_empty()
    {
        table.set_implicit(false);
        table.set_dotted(false);
    }
    let mut edited = document.to_string();
    if let (Some(removed_entry), None) = (current_entry, &edit.value) {
        restore_comments(&mut edited, &source[..removed_entry.key_span.start]);
    }
    Ok(edited)
}

/// Reinserts the comment lines above a removed key, which `toml_edit` drops. `source_prefix` is the original
/// text up to that key.
fn restore_comments(edited: &mut String, source_prefix: &str) {
    let Some(line_break) = source_prefix.rfind('\n') else { return };
    let (preceding_lines, key_line_prefix) = source_prefix.split_at(line_break + 1);
    if key_line_prefix.contains('{') {
        // The key was in an inline table, so the comments belong to another key.
        return;
    }
    let is_blank_or_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let comment_bytes: usize =
        preceding_lines.split_inclusive('\n').rev().take_while(is_blank_or_comment).map(str::len).sum();
    let (retained_text, comments) = preceding_lines.split_at(preceding_lines.len() - comment_bytes);
    if comments.contains('#') {
        let offset = if edited.starts_with(retained_text) { retained_text.len() } else { edited.len() };
        edited.insert_str(offset, comments);
    }
}

fn replace_value(current: &mut toml_edit::Value, value: &Value, diff: Option<ListDiff>) {
    if let (Some(array), Some(diff)) = (current.as_array_mut(), diff) {
        return edit_array(array, &diff);
    }
    let decor = current.decor().clone();
    *current = build_inline_value(value);
    *current.decor_mut() = decor;
}

/// `toml_edit` stores the comment after an item in the next item's prefix, or in the array's trailing text.
fn edit_array(array: &mut Array, diff: &ListDiff) {
    let has_comment = |text: &RawString| text.as_str().is_some_and(|text| text.contains('#'));
    for index in (0..diff.is_retained.len()).rev().filter(|&index| !diff.is_retained[index]) {
        let prefix = array.remove(index).decor().prefix().cloned().unwrap_or_default();
        if let Some(next_item) = array.get_mut(index) {
            next_item.decor_mut().set_prefix(prefix);
        } else if has_comment(&prefix) || has_comment(array.trailing()) {
            array.set_trailing(prefix);
        }
    }
    for mut item in diff.appended_items.iter().map(build_inline_value) {
        if has_comment(array.trailing()) {
            item.decor_mut().set_prefix(format!("{}  ", array.trailing().as_str().unwrap_or_default()));
            array.set_trailing("\n");
        }
        array.push_formatted(item);
    }
}

/// The outermost `header_levels` levels of maps in `value` become tables with headers.
fn build_item(value: &Value, header_levels: usize) -> Item {
    match value {
        Value::Object(members) if header_levels > 0 => {
            let mut table: Table =
                members.iter().map(|(key, member)| (key, build_item(member, header_levels - 1))).collect();
            table.set_implicit(!members.is_empty());
            Item::Table(table)
        }
        _ => Item::Value(build_inline_value(value)),
    }
}

fn build_inline_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(boolean) => (*boolean).into(),
        Value::String(string) => string.into(),
        Value::Array(items) => items.iter().map(build_inline_value).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, build_inline_value(member))).collect()
        }
        // TOML has no null, and its integers have 64 bits. What it cannot represent becomes a string.
        Value::Number(_) | Value::Null => {
            let literal = value.to_string();
            literal.parse().unwrap_or_else(|_| literal.into())
        }
    }
}
