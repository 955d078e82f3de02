//! The syntax tree that YAML, TOML and JSON are parsed into. Each node records its byte range in the source.

use std::collections::HashSet;
use std::ops::Range;

use super::error::OffsetError;

#[derive(Debug, Clone)]
pub(super) struct SyntaxNode {
    pub span: Range<usize>,
    pub value: NodeValue,
}

#[derive(Debug, Clone)]
pub(super) enum NodeValue {
    Null,
    /// Any other scalar as text, so that an argument such as `1.10` or `0755` is not parsed as a number.
    Scalar(String),
    List(Vec<SyntaxNode>),
    Map(Vec<MapEntry>),
}

#[derive(Debug, Clone)]
pub(super) struct MapEntry {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: SyntaxNode,
}

impl SyntaxNode {
    pub fn get_entry(&self, key: &str) -> Option<&MapEntry> {
        self.get_entries().iter().find(|entry| entry.key == key)
    }

    /// Empty unless the node is a map.
    pub fn get_entries(&self) -> &[MapEntry] {
        if let NodeValue::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Empty unless the node is a list.
    pub fn get_items(&self) -> &[Self] {
        if let NodeValue::List(items) = &self.value { items } else { &[] }
    }

    pub fn as_scalar(&self) -> Option<&str> {
        if let NodeValue::Scalar(scalar) = &self.value { Some(scalar) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, NodeValue::Null)
    }

    /// Whether the node is null, an empty list or an empty map.
    pub fn is_empty(&self) -> bool {
        self.as_scalar().is_none() && self.list_children().next().is_none()
    }

    pub fn list_children(&self) -> impl Iterator<Item = &Self> {
        self.get_items().iter().chain(self.get_entries().iter().map(|entry| &entry.node))
    }

    /// The memory that a clone of this subtree occupies, including all text.
    pub fn get_memory_bytes(&self) -> usize {
        let key_overhead_bytes = size_of::<MapEntry>() - size_of::<Self>();
        let key_bytes: usize =
            self.get_entries().iter().map(|entry| key_overhead_bytes + entry.key.len()).sum();
        let child_bytes: usize = self.list_children().map(Self::get_memory_bytes).sum();
        size_of::<Self>() + self.as_scalar().map_or(0, str::len) + key_bytes + child_bytes
    }

    pub fn get_depth(&self) -> usize {
        1 + self.list_children().map(Self::get_depth).max().unwrap_or(0)
    }

    /// Fails if any map in this subtree has the same key twice.
    pub fn check_duplicate_keys(&self) -> Result<(), OffsetError> {
        let mut seen_keys = HashSet::new();
        for MapEntry { key, key_span, .. } in self.get_entries() {
            if !seen_keys.insert(key) {
                return Err(OffsetError::new(key_span.start, format!("duplicate key `{key}`; remove one")));
            }
        }
        self.list_children().try_for_each(Self::check_duplicate_keys)
    }
}
