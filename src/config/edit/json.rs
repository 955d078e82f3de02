//! Edits JSON by splicing text at the spans of the syntax tree, which preserves comments and trailing commas.
//!
//! A "member" here is a key with its value in an object, or an item in an array.

use std::ops::Range;

use jsonc_parser::tokens::Token;
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::operation::{ConfigEdit, diff_list, nest_value, splice_text};
use crate::config::file_format::FileFormat;
use crate::config::tree::SyntaxNode;

/// `root` is the syntax tree of `source`.
pub(super) fn apply_json_edit(source: &str, root: &SyntaxNode, edit: &ConfigEdit) -> anyhow::Result<String> {
    if root.span.is_empty() {
        // The file is empty or has only comments.
        let document = nest_value(&edit.path, edit.value.as_ref().unwrap_or(&Value::Null));
        let separator = if source.is_empty() || source.ends_with('\n') { "" } else { "\n" };
        return Ok(format!("{source}{separator}{document:#}\n"));
    }
    let indent_unit = match root.get_entries().first() {
        Some(first_entry) => get_indent_before(source, first_entry.key_span.start),
        None => Some("  "),
    };
    let editor = JsonEditor { source, indent_unit };
    let parent = edit.find_parent_map(root);
    let index = parent.node.get_entries().iter().position(|entry| entry.key == parent.key);
    let (entry, value) = match (index, &edit.value) {
        (None, None) => return Ok(source.into()),
        (None, Some(value)) => {
            let value = nest_value(parent.missing_keys, value);
            return Ok(editor.append_member(parent.node, Some(parent.key), &value));
        }
        (Some(index), None) => return Ok(editor.remove_member(parent.node, index)),
        (Some(index), Some(value)) => (&parent.node.get_entries()[index], value),
    };
    let Some(diff) = diff_list(&entry.node, value).filter(|diff| diff.retains_any()) else {
        let rendered = editor.render_value(value, get_indent_before(source, entry.key_span.start));
        return Ok(splice_text(source, entry.node.span.clone(), &rendered));
    };
    // An array changes by one item in each recursive step, which preserves the other items' comments.
    let partly_edited = if let Some(index) = diff.is_retained.iter().position(|is_retained| !is_retained) {
        editor.remove_member(&entry.node, index)
    } else if let Some(item) = diff.appended_items.first() {
        editor.append_member(&entry.node, None, item)
    } else {
        return Ok(source.into());
    };
    apply_json_edit(&partly_edited, &FileFormat::Json.parse_source(&partly_edited)?, edit)
}

/// Each editing method returns the whole edited text.
struct JsonEditor<'a> {
    source: &'a str,
    /// One level of indentation; `None` if the document is on one line.
    indent_unit: Option<&'a str>,
}

impl JsonEditor<'_> {
    /// `key` is `None` if `container` is an array.
    fn append_member(&self, container: &SyntaxNode, key: Option<&str>, value: &Value) -> String {
        let Some(last_member) = list_member_spans(container).pop() else {
            return self.insert_first_member(container, key, value);
        };
        let indent = get_indent_before(self.source, last_member.start);
        let member = self.render_member(key, value, indent);
        let trailing_comma = self.find_comma_after(last_member.end);
        let last_member_end = trailing_comma.map_or(last_member.end, |comma| comma + 1);
        let (offset, inserted) = match indent {
            Some(indent) => (self.skip_trailing_comment(last_member_end), format!("\n{indent}{member}")),
            None => (last_member_end, format!(" {member}")),
        };
        if trailing_comma.is_some() {
            return splice_text(self.source, offset..offset, &format!("{inserted},"));
        }
        let comment = &self.source[last_member.end..offset];
        splice_text(self.source, last_member.end..offset, &format!(",{comment}{inserted}"))
    }

    fn insert_first_member(&self, container: &SyntaxNode, key: Option<&str>, value: &Value) -> String {
        let closing_bracket = container.span.end - 1;
        let whitespace = self.source[..closing_bracket].trim_end().len()..closing_bracket;
        let Some(indent_unit) = self.indent_unit else {
            return splice_text(self.source, whitespace, &self.render_member(key, value, None));
        };
        let outer_indent = self.get_line_indent(container.span.start);
        let inner_indent = format!("{outer_indent}{indent_unit}");
        let member = self.render_member(key, value, Some(&inner_indent));
        splice_text(self.source, whitespace, &format!("\n{inner_indent}{member}\n{outer_indent}"))
    }

    fn remove_member(&self, container: &SyntaxNode, index: usize) -> String {
        let members = list_member_spans(container);
        let member = &members[index];
        let comma = self.find_comma_after(member.end);
        let member_end = comma.map_or(member.end, |comma| comma + 1);
        let removed = match get_indent_before(self.source, member.start) {
            // The member starts a line, so the preceding line break and its own comment are removed too.
            Some(indent) => member.start - indent.len() - 1..self.skip_trailing_comment(member_end),
            None => self.source[..member.start].trim_end_matches(' ').len()..member_end,
        };
        let interior = container.span.start + 1..container.span.end - 1;
        let is_blank = |range: Range<usize>| self.source[range].trim().is_empty();
        if is_blank(interior.start..removed.start) && is_blank(removed.end..interior.end) {
            return splice_text(self.source, interior, "");
        }
        let mut edited = splice_text(self.source, removed, "");
        // The preceding member is now the last one, and must not gain a trailing comma.
        if comma.is_none()
            && let Some(preceding_member) = members[..index].last()
            && let Some(preceding_comma) = self.find_comma_after(preceding_member.end)
        {
            edited.remove(preceding_comma);
        }
        edited
    }

    fn render_member(&self, key: Option<&str>, value: &Value, indent: Option<&str>) -> String {
        let rendered = self.render_value(value, indent);
        match key {
            Some(key) => format!("{}: {rendered}", Value::from(key)),
            None => rendered,
        }
    }

    /// `indent` is that of the line on which the value starts. Without it, the value takes one line.
    fn render_value(&self, value: &Value, indent: Option<&str>) -> String {
        let (Some(indent), Some(indent_unit)) = (indent, self.indent_unit) else { return value.to_string() };
        let mut buffer = Vec::new();
        let formatter = PrettyFormatter::with_indent(indent_unit.as_bytes());
        value
            .serialize(&mut Serializer::with_formatter(&mut buffer, formatter))
            .expect("a JSON value serializes into memory");
        String::from_utf8_lossy(&buffer).replace('\n', &format!("\n{indent}"))
    }

    /// The offset of the first token from `offset` on, ignoring comments, if that token is a comma.
    fn find_comma_after(&self, offset: usize) -> Option<usize> {
        let mut scanner = jsonc_parser::Scanner::new(&self.source[offset..], &Default::default());
        loop {
            match scanner.scan().ok()?? {
                Token::Comma => return Some(offset + scanner.token_start()),
                Token::CommentLine(_) | Token::CommentBlock(_) => {}
                _ => return None,
            }
        }
    }

    /// The end of the line if only whitespace and a comment follow `offset` on it, and otherwise `offset`.
    fn skip_trailing_comment(&self, offset: usize) -> usize {
        let remainder = self.source[offset..].split(['\r', '\n']).next().unwrap_or_default();
        let content = remainder.trim();
        let is_comment = content.starts_with("//") || (content.starts_with("/*") && content.ends_with("*/"));
        if is_comment || content.is_empty() { offset + remainder.len() } else { offset }
    }

    /// The leading whitespace of the line that contains `offset`.
    fn get_line_indent(&self, offset: usize) -> &str {
        let line = self.source[..offset].rsplit('\n').next().unwrap_or_default();
        &line[..line.len() - line.trim_start().len()]
    }
}

fn list_member_spans(container: &SyntaxNode) -> Vec<Range<usize>> {
    let entry_spans = container.get_entries().iter().map(|entry| entry.key_span.start..entry.node.span.end);
    let item_spans = container.get_items().iter().map(|item| item.span.clone());
    entry_spans.chain(item_spans).collect()
}

/// The text between the preceding line break and `offset`, if it is all whitespace.
fn get_indent_before(source: &str, offset: usize) -> Option<&str> {
    let (_, line_prefix) = source[..offset].rsplit_once('\n')?;
    line_prefix.trim().is_empty().then_some(line_prefix)
}
