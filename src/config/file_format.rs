//! Parses each supported file format into the syntax tree.

use std::ops::Range;
use std::path::Path;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;

use super::error::OffsetError;
use super::tree::{MapEntry, NodeValue, SyntaxNode};
use super::yaml::{YamlError, parse_yaml};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum FileFormat {
    Yaml,
    Toml,
    Json,
}

impl FileFormat {
    /// Selects the format by the extension of `path`. The default is YAML.
    pub fn from_path(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("toml") => Self::Toml,
            Some("json" | "jsonc") => Self::Json,
            _ => Self::Yaml,
        }
    }

    pub fn get_extension(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Toml => "toml",
            Self::Json => "json",
        }
    }

    /// An empty or null document yields an empty map with an empty span.
    pub(super) fn parse_source(self, source: &str) -> Result<SyntaxNode, OffsetError> {
        let root = match self {
            Self::Yaml => parse_yaml(source).map_err(|error| match error {
                YamlError::Syntax(error) => self.add_syntax_hint(source, error),
                YamlError::Structure(error) => error,
            })?,
            Self::Toml => Some(parse_toml(source).map_err(|error| self.add_syntax_hint(source, error))?),
            Self::Json => parse_json(source).map_err(|error| self.add_syntax_hint(source, error))?,
        };
        let empty_map = SyntaxNode { span: 0..0, value: NodeValue::Map(Vec::new()) };
        let root = root.filter(|root| !root.is_null()).unwrap_or(empty_map);
        root.check_duplicate_keys()?;
        Ok(root)
    }

    /// Appends the likely cause to `error`, if `source` has a typical artifact of pasted text.
    fn add_syntax_hint(self, source: &str, mut error: OffsetError) -> OffsetError {
        let offset = source.floor_char_boundary(error.offset.unwrap_or(0));
        let line_start = source[..offset].rfind('\n').map_or(0, |line_break| line_break + 1);
        let line = source[line_start..].lines().next().unwrap_or_default();
        if self == Self::Yaml && line.contains('\t') {
            error.message += "; YAML is indented with spaces, not tabs";
        } else if line.starts_with("```") {
            error.message += "; remove the Markdown fence";
        } else if source.contains('\u{a0}') {
            error.message += "; the file contains no-break spaces (U+00A0), so replace them with spaces";
        }
        error
    }
}

/// Accepts comments and trailing commas.
fn parse_json(source: &str) -> Result<Option<SyntaxNode>, OffsetError> {
    let document = jsonc_parser::parse_to_ast(source, &Default::default(), &Default::default())
        .map_err(|error| OffsetError::new(error.range().start, error.kind()))?;
    Ok(document.value.as_ref().map(convert_json_value))
}

fn convert_json_value(json: &ast::Value) -> SyntaxNode {
    let convert_property = |property: &ast::ObjectProp| MapEntry {
        key: property.name.as_str().into(),
        key_span: get_json_span(&property.name),
        node: convert_json_value(&property.value),
    };
    let value = match json {
        ast::Value::NullKeyword(_) => NodeValue::Null,
        ast::Value::StringLit(string) => NodeValue::Scalar(string.value.to_string()),
        ast::Value::NumberLit(number) => NodeValue::Scalar(number.value.into()),
        ast::Value::BooleanLit(boolean) => NodeValue::Scalar(boolean.value.to_string()),
        ast::Value::Array(array) => NodeValue::List(array.elements.iter().map(convert_json_value).collect()),
        ast::Value::Object(object) => {
            NodeValue::Map(object.properties.iter().map(convert_property).collect())
        }
    };
    SyntaxNode { span: get_json_span(json), value }
}

fn get_json_span(json: &impl Ranged) -> Range<usize> {
    json.start()..json.end()
}

fn parse_toml(source: &str) -> Result<SyntaxNode, OffsetError> {
    let document = toml_edit::Document::parse(source)
        .map_err(|error| OffsetError::new(error.span().map_or(0, |span| span.start), error.message()))?;
    Ok(convert_toml_item(document.as_item(), 0))
}

/// An implicit table, such as `a` in `[a.b]`, has no span and gets an empty one at `default_offset`.
fn convert_toml_item(item: &toml_edit::Item, default_offset: usize) -> SyntaxNode {
    let span = item.span().unwrap_or(default_offset..default_offset);
    let value = if let Some(table) = item.as_table_like() {
        let convert_entry = |(key, child): (&str, _)| {
            let key_span = table.key(key).and_then(toml_edit::Key::span).unwrap_or(span.clone());
            MapEntry { key: key.into(), node: convert_toml_item(child, key_span.start), key_span }
        };
        NodeValue::Map(table.iter().map(convert_entry).collect())
    } else if item.is_array() || item.is_array_of_tables() {
        let children = (0..).map_while(|index| item.get(index));
        NodeValue::List(children.map(|child| convert_toml_item(child, span.start)).collect())
    } else {
        NodeValue::Scalar(format_toml_scalar(item))
    };
    SyntaxNode { span, value }
}

fn format_toml_scalar(item: &toml_edit::Item) -> String {
    match item.as_value() {
        Some(toml_edit::Value::String(string)) => string.value().clone(),
        Some(toml_edit::Value::Integer(integer)) => integer.value().to_string(),
        Some(toml_edit::Value::Boolean(boolean)) => boolean.value().to_string(),
        // `Debug` retains the fraction of `1.0`.
        Some(toml_edit::Value::Float(float)) => format!("{:?}", float.value()),
        _ => item.to_string().trim().into(),
    }
}
