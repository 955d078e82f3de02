//! The text form in which an operator reviews a tool or a prompt.

use serde_json::Value;

use crate::protocol::Object;

/// The members of `definition` that are named in `keys`, indented for a diff and with sorted keys.
/// Stored fingerprints are digests of this text, so its format must not change.
pub(super) fn format_reviewed_members(definition: &Object, keys: &[&str]) -> String {
    let decode_member = |key: &&str| {
        let json = definition.get_member(key)?;
        Some((key.to_string(), json.deserialize_as().unwrap_or_else(|_| Value::from(json.to_string()))))
    };
    let mut members: Value = keys.iter().filter_map(decode_member).collect();
    members.sort_all_objects();
    format!("{members:#}\n")
}
