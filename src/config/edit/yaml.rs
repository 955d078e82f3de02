//! Edits YAML by splicing text at the spans of the syntax tree, which preserves comments and indentation.
//!
//! The yamlpatch crate cannot replace this: it rejects additions to flow sequences and multi-line flow maps.

use std::ops::Range;

use serde_json::Value;

use super::operation::{ConfigEdit, ListDiff, ParentMap, diff_list, nest_value, splice_text};
use crate::config::tree::{MapEntry, SyntaxNode};
use crate::text;

/// Plain scalars that some YAML version reads as null or as a boolean.
const KEYWORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];

/// `root` is the syntax tree of `source`.
pub(super) fn apply_yaml_edit(source: &str, root: &SyntaxNode, edit: &ConfigEdit) -> String {
    let editor = YamlEditor { source, indent_width: detect_indent_width(source, root) };
    let parent = edit.find_parent_map(root);
    match (parent.node.get_entry(parent.key), &edit.value) {
        (None, None) => source.into(),
        (None, Some(value)) => editor.insert_entry(&parent, &nest_value(parent.missing_keys, value)),
        (Some(entry), Some(value)) => editor.replace_value(entry, value),
        (Some(entry), None) => editor.remove_entry(&parent, entry),
    }
}

/// Each editing method returns the whole edited text.
struct YamlEditor<'a> {
    source: &'a str,
    /// The number of spaces in one level of indentation.
    indent_width: usize,
}

impl YamlEditor<'_> {
    fn insert_entry(&self, parent: &ParentMap, value: &Value) -> String {
        let ParentMap { node: map, key, .. } = *parent;
        let last_value_end = map.get_entries().iter().map(|entry| entry.node.span.end).max();
        match last_value_end {
            None => self.insert_first_entry(parent, value),
            Some(offset) if self.is_flow_map(map) => {
                splice_text(self.source, offset..offset, &format!(", {}", render_flow_entry(key, value)))
            }
            Some(_) => {
                let block = self.render_block(key, value, get_column(self.source, map.span.start));
                self.insert_lines(self.get_line_range(&map.span).end, &block)
            }
        }
    }

    fn insert_first_entry(&self, parent: &ParentMap, value: &Value) -> String {
        let ParentMap { node: map, key, .. } = *parent;
        let line_remainder = self.get_line_remainder(map.span.end);
        let is_inside_flow_map = line_remainder.trim_start().starts_with([',', '}']);
        match parent.entry {
            // `key: {}` at the end of a line becomes a block map. A comment stays on the key's line.
            Some(parent_entry) if !is_inside_flow_map => {
                let indent = get_column(self.source, parent_entry.key_span.start) + self.indent_width;
                let block = self.render_block(key, value, indent);
                let replaced = self.get_offset_after_colon(parent_entry)..map.span.end + line_remainder.len();
                splice_text(self.source, replaced, &format!("{line_remainder}\n{}", block.trim_end()))
            }
            _ if self.is_flow_map(map) => {
                splice_text(self.source, map.span.clone(), &format!("{{{}}}", render_flow_entry(key, value)))
            }
            // The document is empty.
            _ => self.insert_lines(self.source.len(), &self.render_block(key, value, 0)),
        }
    }

    fn replace_value(&self, entry: &MapEntry, value: &Value) -> String {
        if let Some(diff) = diff_list(&entry.node, value)
            && (diff.retains_any() || !diff.appended_items.is_empty())
            && let Some(item_prefix) = self.get_block_item_prefix(&entry.node)
        {
            return self.edit_block_sequence(&entry.node, item_prefix, &diff);
        }
        let value_start = self.get_offset_after_colon(entry);
        let replaced = value_start..self.get_trimmed_end(&entry.node.span).max(value_start);
        let mut edited = splice_text(self.source, replaced.clone(), &format!(" {}", render_flow(value)));
        // The new value takes one line, so the comments inside the old value move above the key.
        let indent = get_column(self.source, entry.key_span.start);
        edited
            .insert_str(entry.key_span.start - indent, &self.collect_comments(replaced, &entry.node, indent));
        edited
    }

    /// The indentation and dash before the first item, if `node` is a block sequence.
    fn get_block_item_prefix(&self, node: &SyntaxNode) -> Option<&str> {
        let item_span = &node.get_items().first()?.span;
        let lines = self.get_line_range(item_span);
        let is_block = self.source[lines.clone()].trim_start().starts_with('-');
        is_block.then(|| &self.source[lines.start..item_span.start])
    }

    fn edit_block_sequence(&self, sequence: &SyntaxNode, item_prefix: &str, diff: &ListDiff) -> String {
        let render_item = |item| format!("{item_prefix}{}\n", render_flow(item));
        let appended_lines: String = diff.appended_items.iter().map(render_item).collect();
        let mut edited = self.insert_lines(self.get_line_range(&sequence.span).end, &appended_lines);
        let indent = item_prefix.len() - item_prefix.trim_start().len();
        // In reverse, so that the spans of earlier items stay valid.
        for (item, is_retained) in sequence.get_items().iter().zip(&diff.is_retained).rev() {
            if *is_retained {
                continue;
            }
            let lines = self.get_line_range(&item.span);
            // If items are appended, one may be this item's new version, so its comments are preserved.
            let comments = if appended_lines.is_empty() {
                String::new()
            } else {
                self.collect_comments(lines.clone(), item, indent)
            };
            edited.replace_range(lines, &comments);
        }
        edited
    }

    /// The comments in `range` that lie between the keys and scalars of `node`, each on a line of its own.
    fn collect_comments(&self, range: Range<usize>, node: &SyntaxNode, indent: usize) -> String {
        let mut token_spans = Vec::new();
        let mut unvisited_nodes = vec![node];
        while let Some(node) = unvisited_nodes.pop() {
            if node.as_scalar().is_some() {
                token_spans.push(&node.span);
            }
            token_spans.extend(node.get_entries().iter().map(|entry| &entry.key_span));
            unvisited_nodes.extend(node.list_children());
        }
        token_spans.sort_by_key(|span| span.start);
        let gap_starts = std::iter::once(range.start).chain(token_spans.iter().map(|span| span.end));
        let gap_ends = token_spans.iter().map(|span| span.start).chain([range.end]);
        let gaps = gap_starts.zip(gap_ends).filter_map(|(start, end)| self.source.get(start..end));
        let comments = gaps.flat_map(str::lines).filter_map(|line| Some(&line[line.find('#')?..]));
        comments.map(|comment| format!("{:indent$}{comment}\n", "")).collect()
    }

    fn remove_entry(&self, parent: &ParentMap, entry: &MapEntry) -> String {
        let span = entry.key_span.start..entry.node.span.end;
        if self.is_flow_map(parent.node) {
            let (text_before, text_after) = (&self.source[..span.start], &self.source[span.end..]);
            return match text_after.trim_start().strip_prefix(',') {
                Some(next_entries) => format!("{text_before}{}", next_entries.trim_start()),
                None => format!("{}{text_after}", text_before.trim_end().trim_end_matches(',')),
            };
        }
        let mut edited = splice_text(self.source, self.get_line_range(&span), "");
        // A block map without entries would be null.
        if let Some(parent_entry) = parent.entry
            && parent.node.get_entries().len() == 1
        {
            edited.insert_str(self.get_offset_after_colon(parent_entry), " {}");
        }
        edited
    }

    /// Renders maps in block style, and every other value in flow style.
    fn render_block(&self, key: &str, value: &Value, indent: usize) -> String {
        let key_text = format!("{:indent$}{}:", "", render_scalar(key));
        match value {
            Value::Object(members) if !members.is_empty() => {
                let render_member =
                    |(key, member): (&String, _)| self.render_block(key, member, indent + self.indent_width);
                format!("{key_text}\n{}", String::from_iter(members.iter().map(render_member)))
            }
            _ => format!("{key_text} {}\n", render_flow(value)),
        }
    }

    fn is_flow_map(&self, node: &SyntaxNode) -> bool {
        self.source[node.span.clone()].starts_with('{')
    }

    fn get_offset_after_colon(&self, entry: &MapEntry) -> usize {
        entry.key_span.end + self.source[entry.key_span.end..].find(':').map_or(0, |colon| colon + 1)
    }

    /// The end of `span` without trailing whitespace. A block scalar's span includes the blank lines after it.
    fn get_trimmed_end(&self, span: &Range<usize>) -> usize {
        self.source[..span.end].trim_end().len()
    }

    /// The text from `offset` to the end of its line.
    fn get_line_remainder(&self, offset: usize) -> &str {
        self.source[offset..].split('\n').next().unwrap_or_default()
    }

    /// The complete lines that `span` overlaps, including the final line break.
    fn get_line_range(&self, span: &Range<usize>) -> Range<usize> {
        let start = span.start - get_column(self.source, span.start);
        let content_end = self.get_trimmed_end(span);
        let end = content_end + self.get_line_remainder(content_end).len() + 1;
        start..end.min(self.source.len())
    }

    fn insert_lines(&self, offset: usize, lines: &str) -> String {
        let is_line_start = offset == 0 || self.source[..offset].ends_with('\n');
        let separator = if is_line_start { "" } else { "\n" };
        splice_text(self.source, offset..offset, &format!("{separator}{lines}"))
    }
}

/// The number of bytes between the start of the line and `offset`.
fn get_column(source: &str, offset: usize) -> usize {
    offset - source[..offset].rfind('\n').map_or(0, |line_break| line_break + 1)
}

/// The indentation of the first second-level key that starts a line. The default is 2.
fn detect_indent_width(source: &str, root: &SyntaxNode) -> usize {
    let nested_entries = root.get_entries().iter().filter_map(|entry| entry.node.get_entries().first());
    let mut line_prefixes = nested_entries
        .map(|entry| entry.key_span.start)
        .map(|offset| &source[offset - get_column(source, offset)..offset]);
    line_prefixes.find(|prefix| prefix.trim().is_empty()).map_or(2, str::len).max(1)
}

fn render_flow(value: &Value) -> String {
    match value {
        Value::String(string) => render_scalar(string),
        Value::Array(items) => format!("[{}]", text::join_with_commas(items.iter().map(render_flow))),
        Value::Object(members) => {
            let entries = members.iter().map(|(key, member)| render_flow_entry(key, member));
            format!("{{{}}}", text::join_with_commas(entries))
        }
        _ => value.to_string(),
    }
}

fn render_flow_entry(key: &str, value: &Value) -> String {
    format!("{}: {}", render_scalar(key), render_flow(value))
}

/// Omits quotes only if every YAML parser reads `string` as that string. JSON's quoting is valid YAML.
fn render_scalar(string: &str) -> String {
    let is_plain = string.starts_with(|character: char| character.is_alphabetic() || character == '/')
        && string.chars().all(|character| character.is_alphanumeric() || "_-./".contains(character))
        && !KEYWORDS.contains(&string.to_lowercase().as_str());
    if is_plain { string.into() } else { Value::from(string).to_string() }
}
