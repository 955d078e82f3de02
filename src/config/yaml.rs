//! Builds the syntax tree from YAML parser events, expanding aliases and `<<` merge keys.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle};

use super::error::OffsetError;
use super::tree::{MapEntry, NodeValue, SyntaxNode};

/// Bounds the memory of all copies that anchors and aliases cause.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Aliases can nest values deeper than the parser's own limit, and the tree is traversed recursively.
const MAX_EXPANDED_DEPTH: usize = 512;
/// The parser's anchor ID for a node without an anchor.
const NO_ANCHOR: usize = 0;

pub(super) enum YamlError {
    /// The text is not YAML.
    Syntax(OffsetError),
    /// The text is YAML that the tree cannot represent.
    Structure(OffsetError),
}

/// Returns `None` if `source` has no document other than null ones.
pub(super) fn parse_yaml(source: &str) -> Result<Option<SyntaxNode>, YamlError> {
    let mut builder = TreeBuilder { source, ..TreeBuilder::default() };
    for parsed in Parser::new_from_str(source) {
        let (event, span) = parsed.map_err(|error| {
            YamlError::Syntax(OffsetError::new(error.marker().byte_offset().unwrap_or(0), error.info()))
        })?;
        builder.handle_event(event, span.byte_range().unwrap_or_default()).map_err(YamlError::Structure)?;
    }
    Ok(builder.root)
}

#[derive(Default)]
struct TreeBuilder<'a> {
    source: &'a str,
    root: Option<SyntaxNode>,
    /// Outermost first.
    open_collections: Vec<OpenCollection>,
    anchored_nodes: HashMap<usize, SyntaxNode>,
    expanded_bytes: usize,
}

/// A sequence or mapping whose end event has not arrived yet.
#[derive(Default)]
struct OpenCollection {
    start_offset: usize,
    anchor_id: usize,
    /// In a mapping, keys and values alternate.
    children: Vec<SyntaxNode>,
}

impl TreeBuilder<'_> {
    fn handle_event(&mut self, event: Event, span: Range<usize>) -> Result<(), OffsetError> {
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null { NodeValue::Null } else { NodeValue::Scalar(value.into()) };
                self.add_node(SyntaxNode { span, value }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(target) = self.anchored_nodes.get(&anchor_id) else {
                    return Err(OffsetError::new(span.start, "this alias refers to itself"));
                };
                let parent_depth = self.open_collections.len();
                let value = copy_node(target, span.start, parent_depth, &mut self.expanded_bytes)?.value;
                self.add_node(SyntaxNode { span, value }, NO_ANCHOR)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let collection = OpenCollection { start_offset: span.start, anchor_id, children: Vec::new() };
                self.open_collections.push(collection);
                Ok(())
            }
            Event::SequenceEnd { .. } => {
                self.close_collection(span.start, |items| Ok(NodeValue::List(items)))
            }
            Event::MappingEnd { .. } => self.close_collection(span.start, build_map),
            _ => Ok(()),
        }
    }

    /// `end_offset` is where the collection's end event starts.
    fn close_collection(
        &mut self,
        end_offset: usize,
        build_value: fn(Vec<SyntaxNode>) -> Result<NodeValue, OffsetError>,
    ) -> Result<(), OffsetError> {
        let OpenCollection { start_offset, anchor_id, children } =
            self.open_collections.pop().unwrap_or_default();
        let is_flow_style = self.source[start_offset..].starts_with(['[', '{'])
            && self.source[end_offset..].starts_with([']', '}']);
        let span_end = match children.last() {
            // A block collection ends with its last value, and not with the comments after it.
            Some(last_child) if !is_flow_style => last_child.span.end,
            _ => end_offset + 1,
        };
        self.add_node(SyntaxNode { span: start_offset..span_end, value: build_value(children)? }, anchor_id)
    }

    fn add_node(&mut self, node: SyntaxNode, anchor_id: usize) -> Result<(), OffsetError> {
        if anchor_id != NO_ANCHOR {
            let copy = copy_node(&node, node.span.start, 0, &mut self.expanded_bytes)?;
            self.anchored_nodes.insert(anchor_id, copy);
        }
        match self.open_collections.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None if self.root.is_some() => {
                return Err(OffsetError::new(
                    node.span.start,
                    "a second document starts here; remove its `---`",
                ));
            }
            None => self.root = Some(node),
        }
        Ok(())
    }
}

/// Clones `node` and adds its size to `expanded_bytes`. Fails at `offset` if that exceeds a limit.
fn copy_node(
    node: &SyntaxNode,
    offset: usize,
    parent_depth: usize,
    expanded_bytes: &mut usize,
) -> Result<SyntaxNode, OffsetError> {
    *expanded_bytes += node.get_memory_bytes();
    if *expanded_bytes > MAX_EXPANDED_BYTES || parent_depth + node.get_depth() > MAX_EXPANDED_DEPTH {
        let message = format!(
            "the anchors and aliases expand to more than the limit of {} MiB or {MAX_EXPANDED_DEPTH} levels; \
             use fewer or smaller ones",
            MAX_EXPANDED_BYTES >> 20
        );
        return Err(OffsetError::new(offset, message));
    }
    Ok(node.clone())
}

/// Pairs alternating keys and values. An explicit key takes precedence over one merged with `<<`.
fn build_map(keys_and_values: Vec<SyntaxNode>) -> Result<NodeValue, OffsetError> {
    let mut entries = Vec::new();
    let mut merged_entries = Vec::new();
    let mut nodes = keys_and_values.into_iter();
    while let (Some(key_node), Some(node)) = (nodes.next(), nodes.next()) {
        match key_node.value {
            NodeValue::Scalar(key) if key == "<<" => {
                // The value is one map or a list of maps.
                let maps = std::iter::once(&node).chain(node.get_items());
                merged_entries.extend(maps.flat_map(SyntaxNode::get_entries).cloned());
            }
            NodeValue::Scalar(key) => entries.push(MapEntry { key, key_span: key_node.span, node }),
            _ => {
                return Err(OffsetError::new(
                    key_node.span.start,
                    "a key must be a string; put it in quotes",
                ));
            }
        }
    }
    if !merged_entries.is_empty() {
        let mut seen_keys: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        entries.extend(merged_entries.into_iter().filter(|entry| seen_keys.insert(entry.key.clone())));
    }
    Ok(NodeValue::Map(entries))
}
