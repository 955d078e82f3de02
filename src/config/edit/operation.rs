//! One edit of a document, and the helpers that the editors of all formats share.

use std::ops::Range;

use serde_json::Value;

use super::document::{stringify_scalars, to_untyped_value};
use crate::config::tree::{MapEntry, SyntaxNode};

/// Sets or removes the value at a path of keys.
#[derive(Debug, Clone)]
pub struct ConfigEdit {
    /// Never empty.
    pub(super) path: Vec<String>,
    /// `None` removes the key.
    pub(super) value: Option<Value>,
    /// Whether `value` is a list of items to add to the existing list.
    is_append: bool,
}

/// The deepest map on an edit's path that exists in the document.
pub(super) struct ParentMap<'a> {
    pub node: &'a SyntaxNode,
    /// The entry whose value is `node`; `None` if `node` is the root.
    pub entry: Option<&'a MapEntry>,
    /// The key of `node` that the edit adds, replaces or removes.
    pub key: &'a str,
    /// The keys below `key`, which the edit has to create.
    pub missing_keys: &'a [String],
}

impl ConfigEdit {
    /// Creates missing parent maps. If the value is a list, the retained items keep their comments.
    pub fn set_value(path: &[&str], value: impl serde::Serialize) -> Self {
        let value = serde_json::to_value(value).expect("config values serialize to JSON");
        Self { value: Some(value), ..Self::remove_key(path) }
    }

    /// Adds those `items` that the list at `path` does not contain yet.
    pub fn append_items(path: &[&str], items: impl serde::Serialize) -> Self {
        Self { is_append: true, ..Self::set_value(path, items) }
    }

    pub fn remove_key(path: &[&str]) -> Self {
        Self { path: path.iter().map(|key| (*key).into()).collect(), value: None, is_append: false }
    }

    pub(super) fn find_parent_map<'a>(&'a self, root: &'a SyntaxNode) -> ParentMap<'a> {
        let mut parent =
            ParentMap { node: root, entry: None, key: &self.path[0], missing_keys: &self.path[1..] };
        while let [key, missing_keys @ ..] = parent.missing_keys
            && let Some(entry) = parent.node.get_entry(parent.key)
        {
            parent = ParentMap { node: &entry.node, entry: Some(entry), key, missing_keys };
        }
        parent
    }

    /// Converts an `append_items` edit into the `set_value` edit that has the same effect on `document`.
    pub(super) fn resolve_append(&self, document: &Value) -> Self {
        let mut resolved = self.clone();
        if self.is_append
            && let Value::Array(current_items) = self.path.iter().fold(document, |value, key| &value[key])
            && let Some(Value::Array(items)) = &self.value
        {
            let new_items = items.iter().filter(|item| !current_items.contains(item));
            resolved.value = Some(current_items.iter().chain(new_items).cloned().collect());
        }
        resolved
    }
}

/// Wraps `value` in one map for each of `keys`, outermost first.
pub(super) fn nest_value(keys: &[String], value: &Value) -> Value {
    keys.iter().rfold(value.clone(), |inner, key| Value::from_iter([(key.clone(), inner)]))
}

/// Turns one list into another by removing items and then appending items.
pub(super) struct ListDiff<'a> {
    /// One flag for each current item.
    pub is_retained: Vec<bool>,
    pub appended_items: &'a [Value],
}

impl ListDiff<'_> {
    pub fn retains_any(&self) -> bool {
        self.is_retained.contains(&true)
    }
}

/// Returns `None` if `desired` is not a list.
pub(super) fn diff_list<'a>(current: &SyntaxNode, desired: &'a Value) -> Option<ListDiff<'a>> {
    let mut unmatched_items = desired.as_array()?.as_slice();
    let mut is_retained = Vec::new();
    for item in current.get_items() {
        let is_match = unmatched_items.first().map(stringify_scalars) == Some(to_untyped_value(item));
        if is_match {
            unmatched_items = &unmatched_items[1..];
        }
        is_retained.push(is_match);
    }
    Some(ListDiff { is_retained, appended_items: unmatched_items })
}

/// A copy of `source` with `replacement` in place of the bytes in `range`.
pub(super) fn splice_text(source: &str, range: Range<usize>, replacement: &str) -> String {
    [&source[..range.start], replacement, &source[range.end..]].concat()
}
