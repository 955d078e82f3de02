//! Summarizes a tool's input schema in one line, with enough detail to call the tool.

use serde_json::Value;

use crate::text;

/// From this depth on, a nested object is shown as `object`.
const MAX_DEPTH: usize = 3;
const MAX_ENUM_VALUES: usize = 12;
const MAX_UNION_VARIANTS: usize = 4;
const MAX_DEFAULT_BYTES: usize = 24;
const MAX_SIGNATURE_BYTES: usize = 700;

/// For example `(path: string, lines?: integer = 20, order?: "asc"|"desc")`.
pub(super) fn format_signature(schema: &Value) -> String {
    let format_from_depth = |depth| format!("({})", format_properties(schema, schema, depth));
    // Starting at a greater depth omits more levels of nesting.
    let fitting =
        (0..MAX_DEPTH).map(format_from_depth).find(|signature| signature.len() <= MAX_SIGNATURE_BYTES);
    fitting.unwrap_or_else(|| text::truncate_bytes(&format_from_depth(MAX_DEPTH), MAX_SIGNATURE_BYTES).into())
}

/// An object with a placeholder such as `"<string>"` for each required argument.
pub(super) fn build_argument_template(schema: &Value) -> Value {
    let format_placeholder =
        |name: &str| format!("<{}>", format_type(&schema["properties"][name], schema, 1));
    list_required_names(schema).map(|name| (name, format_placeholder(name))).collect()
}

fn list_required_names(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Required properties come first, so that truncation removes optional ones. `root` resolves each `$ref`.
fn format_properties(schema: &Value, root: &Value, depth: usize) -> String {
    let mut required_properties = Vec::new();
    let mut optional_properties = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let mut description = format_type(property, root, depth + 1);
        let default = property["default"].to_string();
        if default != "null" && default.len() <= MAX_DEFAULT_BYTES {
            description += &format!(" = {default}");
        }
        if list_required_names(schema).any(|required_name| required_name == name) {
            required_properties.push(format!("{name}: {description}"));
        } else {
            optional_properties.push(format!("{name}?: {description}"));
        }
    }
    text::join_with_commas(required_properties.iter().chain(&optional_properties))
}

/// Formats `schema` like a TypeScript type.
fn format_type(schema: &Value, root: &Value, depth: usize) -> String {
    let referenced_schema =
        schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let schema = referenced_schema.unwrap_or(schema);
    // A union or an array is not a level of nesting, but a reference is, so that recursive schemas terminate.
    let inner_depth = depth + usize::from(referenced_schema.is_some());
    if let Some(values) = schema["enum"].as_array() {
        let ellipsis = if values.len() > MAX_ENUM_VALUES { "|…" } else { "" };
        return format_union(values.iter().take(MAX_ENUM_VALUES).map(Value::to_string)) + ellipsis;
    }
    if let Some(value) = schema.get("const") {
        return value.to_string();
    }
    if schema["type"].is_null()
        && depth <= MAX_DEPTH + 1
        && let Some(variants) = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array())
    {
        let non_null_variants =
            variants.iter().filter(|variant| variant["type"] != "null").take(MAX_UNION_VARIANTS);
        return format_union(non_null_variants.map(|variant| format_type(variant, root, inner_depth)));
    }
    if depth < MAX_DEPTH && schema["properties"].as_object().is_some_and(|properties| !properties.is_empty())
    {
        return format!("{{{}}}", format_properties(schema, root, depth));
    }
    match &schema["type"] {
        Value::String(name) if name == "array" && depth <= MAX_DEPTH => {
            let item_type = format_type(&schema["items"], root, inner_depth);
            let is_union = item_type.contains('|') && !item_type.starts_with('{');
            if is_union { format!("({item_type})[]") } else { format!("{item_type}[]") }
        }
        Value::String(name) => name.clone(),
        Value::Array(names) => format_union(
            names.iter().filter_map(Value::as_str).filter(|name| *name != "null").map(String::from),
        ),
        _ => "any".into(),
    }
}

fn format_union(variants: impl Iterator<Item = String>) -> String {
    Vec::from_iter(variants).join("|")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn required_properties_come_first() {
        let schema = json!({"required": ["path"], "properties": {
            "order": {"type": "array", "items": {"enum": ["asc", "desc"]}},
            "lines": {"type": ["integer", "null"], "default": 20},
            "path": {"type": "string"},
        }});
        assert_eq!(
            format_signature(&schema),
            r#"(path: string, order?: ("asc"|"desc")[], lines?: integer = 20)"#
        );
        assert_eq!(build_argument_template(&schema), json!({"path": "<string>"}));
    }

    #[test]
    fn recursive_schema_terminates() {
        let schema = json!({"type": "object", "properties": {"next": {"$ref": "#"}}});
        assert_eq!(format_signature(&schema), "(next?: {next?: {next?: object}})");
    }

    #[test]
    fn long_signature_is_truncated_after_the_required_properties() {
        let properties =
            Value::from_iter((0..200).map(|index| (format!("p{index}"), json!({"type": "string"}))));
        let signature = format_signature(&json!({"properties": properties, "required": ["p199"]}));
        assert!(
            signature.starts_with("(p199: string, p0?: string") && signature.ends_with('…'),
            "{signature}"
        );
        assert!(signature.len() <= MAX_SIGNATURE_BYTES);
    }
}
