//! Validates a tool's definition. Some clients drop all tools if one is invalid, so an invalid definition is
//! repaired where possible, and otherwise withheld from `tools/list`.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::protocol::{Json, Object};
use crate::text;

/// The members of a definition, and of its `inputSchema`, that may be omitted but not null.
const OPTIONAL_MEMBERS: [&str; 8] =
    ["title", "description", "inputSchema", "outputSchema", "annotations", "icons", "execution", "_meta"];
const OPTIONAL_SCHEMA_MEMBERS: [&str; 3] = ["type", "properties", "required"];

#[derive(Debug, Clone, PartialEq)]
pub enum DefinitionIssue {
    /// Holds a description of the repair.
    Repaired(&'static str),
    Withheld(SchemaError),
}

/// A defect of a tool's `inputSchema` that cannot be repaired.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SchemaError {
    #[error("its inputSchema is not an object")]
    NotAnObject,
    #[error("its inputSchema does not describe an object")]
    WrongType,
    #[error("its inputSchema refers to {}, which is not in it", text::truncate_bytes(.0, 80))]
    DanglingReference(String),
    /// Holds the message about an invalid `x-mcp-header`.
    #[error("{0}")]
    InvalidParamHeader(String),
}

impl fmt::Display for DefinitionIssue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Repaired(description) => write!(f, "repaired: {description}"),
            Self::Withheld(error) => write!(f, "withheld: {error}"),
        }
    }
}

struct RepairedSchema {
    schema: Object,
    description: &'static str,
}

/// Returns the definition, repaired if necessary, and its most severe issue.
pub(super) fn validate_definition(mut definition: Object) -> (Object, Option<DefinitionIssue>) {
    let mut issue = None;
    if let Some(repaired_definition) = remove_null_members(&definition, &OPTIONAL_MEMBERS) {
        definition = repaired_definition;
        issue = Some(DefinitionIssue::Repaired("members that were null are left out"));
    }
    match repair_schema(definition.get_member("inputSchema").unwrap_or(Json::EMPTY_OBJECT)) {
        Ok(None) => {}
        Ok(Some(RepairedSchema { schema, description })) => {
            definition = definition.with_member("inputSchema", schema.as_json());
            issue = Some(DefinitionIssue::Repaired(description));
        }
        Err(error) => issue = Some(DefinitionIssue::Withheld(error)),
    }
    (definition, issue)
}

/// Returns `None` if the input schema `json` is valid as it is.
fn repair_schema(json: Json) -> Result<Option<RepairedSchema>, SchemaError> {
    let original_schema = json.as_object().ok_or(SchemaError::NotAnObject)?;
    if let Some(reference) = find_dangling_reference(&json) {
        return Err(SchemaError::DanglingReference(reference));
    }
    let schema_without_nulls = remove_null_members(&original_schema, &OPTIONAL_SCHEMA_MEMBERS);
    let schema = schema_without_nulls.as_ref().unwrap_or(&original_schema);
    if !schema.contains_key("type") {
        let schema = schema.with_member("type", &Json::from_value("object"));
        return Ok(Some(RepairedSchema { schema, description: "its inputSchema had no type" }));
    }
    if !describes_object(schema) {
        return Err(SchemaError::WrongType);
    }
    let description = "members of its inputSchema that were null are left out";
    Ok(schema_without_nulls.map(|schema| RepairedSchema { schema, description }))
}

/// Removes those of `keys` whose value is null. Returns `None` if there are none.
fn remove_null_members(object: &Object, keys: &[&str]) -> Option<Object> {
    let null_keys = keys.iter().filter(|key| object.get_member(key).is_some_and(|value| value.is_null()));
    let removals = Vec::from_iter(null_keys.map(|key| (*key, None)));
    (!removals.is_empty()).then(|| object.with_changes(&removals))
}

pub(super) fn describes_object(schema: &Object) -> bool {
    schema.get_str("type").as_deref() == Some("object")
}

/// The first local `$ref` whose target does not exist in `schema`.
pub(super) fn find_dangling_reference(schema: &Json) -> Option<String> {
    // Most schemas have no references, and need not be parsed.
    memchr::memmem::find(schema.as_bytes(), b"$ref")?;
    let root = schema.deserialize_as().ok()?;
    find_dangling_reference_in(&root, &root)
}

fn find_dangling_reference_in(value: &Value, root: &Value) -> Option<String> {
    if let Some(reference) = value["$ref"].as_str()
        && reference.starts_with("#/")
        && root.pointer(&percent_decode_str(&reference[1..]).decode_utf8_lossy()).is_none()
    {
        return Some(reference.into());
    }
    match value {
        Value::Object(members) => {
            members.values().find_map(|member| find_dangling_reference_in(member, root))
        }
        Value::Array(items) => items.iter().find_map(|item| find_dangling_reference_in(item, root)),
        _ => None,
    }
}
