//! Masks the secrets in a client's entry, so that `sync` can print it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::launch::SecretMask;

/// The members, in any client's format, all of whose values are masked.
const SECRET_KEYS: [&str; 6] = ["env", "environment", "headers", "http_headers", "oauth", "auth"];
const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];

/// `entry` may have any client's format. A value that is only a variable reference stays visible.
pub fn mask_entry(entry: &Value) -> Value {
    let mask = build_mask(entry);
    let mut masked_entry = entry.clone();
    for (key, member) in masked_entry.as_object_mut().into_iter().flatten() {
        let is_secret = SECRET_KEYS.contains(&key.as_str());
        let values: Vec<_> = match member {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(members) => members.values_mut().collect(),
            scalar => vec![scalar],
        };
        for value in values {
            match value.as_str() {
                Some(text) if is_variable_reference(text) => {}
                _ if is_secret => *value = "***".into(),
                Some(text) => *value = mask.mask_text(text).into(),
                None => {}
            }
        }
    }
    masked_entry
}

/// Collects the likely secrets in the arguments and the URL of `entry`.
fn build_mask(entry: &Value) -> SecretMask {
    let (program, command_arguments) = match entry["command"].as_array().map(Vec::as_slice) {
        Some([program, arguments @ ..]) => (program, arguments),
        _ => (&entry["command"], &[][..]),
    };
    let mut mask = SecretMask::default();
    // mcphub's own arguments are names and paths, which the user needs to see.
    if !Path::new(program.as_str().unwrap_or_default()).ends_with("mcphub") {
        let arguments: Vec<_> = command_arguments
            .iter()
            .chain(entry["args"].as_array().into_iter().flatten())
            .filter_map(Value::as_str)
            .filter(|argument| !is_variable_reference(argument))
            .map(String::from)
            .collect();
        mask.add_arguments(&arguments);
    }
    for url in URL_KEYS.iter().filter_map(|key| entry[key].as_str()) {
        mask.add_url(url);
    }
    mask
}

fn is_variable_reference(text: &str) -> bool {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(Bearer )?(\$\{|\$?\{env:)\w+\}$").expect("the pattern is valid"));
    REFERENCE.is_match(text)
}
