//! Converts a syntax tree into a JSON value.

use std::path::Path;

use serde_json::Value;

use crate::config::error::ConfigError;
use crate::config::file_format::FileFormat;
use crate::config::tree::{NodeValue, SyntaxNode};
use crate::text;

/// Parses a file that has no schema, such as an MCP client's config. `path` is used in error messages.
pub fn parse_document(source: &str, path: &Path, format: FileFormat) -> Result<Value, ConfigError> {
    let source = text::strip_byte_order_mark(source);
    let root = format
        .parse_source(source)
        .map_err(|error| ConfigError::from_offset_errors(path, source, [error]))?;
    let infer_type = |node: &SyntaxNode, scalar: &str| {
        let is_unquoted = source.get(node.span.clone()) == Some(scalar);
        match serde_json::from_str(scalar) {
            Ok(value @ (Value::Bool(_) | Value::Number(_))) if is_unquoted => value,
            _ => scalar.into(),
        }
    };
    Ok(convert_node(&root, &infer_type))
}

/// The value of `node`, with every scalar as a string.
pub(super) fn to_untyped_value(node: &SyntaxNode) -> Value {
    convert_node(node, &|_, scalar| scalar.into())
}

fn convert_node(node: &SyntaxNode, convert_scalar: &impl Fn(&SyntaxNode, &str) -> Value) -> Value {
    match &node.value {
        NodeValue::Null => Value::Null,
        NodeValue::Scalar(scalar) => convert_scalar(node, scalar),
        NodeValue::List(items) => items.iter().map(|item| convert_node(item, convert_scalar)).collect(),
        NodeValue::Map(entries) => entries
            .iter()
            .map(|entry| (entry.key.clone(), convert_node(&entry.node, convert_scalar)))
            .collect(),
    }
}

/// `value` with every boolean and number as a string, for comparison with `to_untyped_value`.
pub(super) fn stringify_scalars(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(stringify_scalars).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), stringify_scalars(member))).collect()
        }
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::Null | Value::String(_) => value.clone(),
    }
}
