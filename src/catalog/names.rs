//! Assigns public names: `server__tool`, restricted to the characters and the length that every client accepts.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::config::{ServerName, is_public_name_character};
use crate::digest::Digest;
use crate::protocol::Object;
use crate::text;

/// Clients add a prefix of their own, and truncate the result to 64 characters.
const MAX_PUBLIC_NAME_LENGTH: usize = 50;

/// The name under which callers see a tool or a prompt.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct PublicName(Arc<str>);

/// The definition of a tool or a prompt, with both of its names.
pub(super) struct NamedDefinition {
    pub upstream_name: String,
    pub public_name: PublicName,
    pub definition: Object,
}

/// Drops the definitions that have no name or repeat an earlier one. The public names are unique, and do not
/// depend on the order of `definitions`.
pub(super) fn assign_public_names(server: &ServerName, definitions: Vec<Object>) -> Vec<NamedDefinition> {
    // All upstream names, and later also the assigned suffixes.
    let mut reserved_names = HashSet::default();
    let definitions: Vec<_> = definitions
        .into_iter()
        .filter_map(|definition| Some((definition.get_str("name")?.into_owned(), definition)))
        .filter(|(name, _)| !name.is_empty() && reserved_names.insert(name.clone()))
        .collect();
    let normalized_names = Vec::from_iter(definitions.iter().map(|(name, _)| normalize_name(server, name)));
    let mut occurrence_counts = HashMap::<&str, usize>::default();
    for normalized_name in &normalized_names {
        *occurrence_counts.entry(normalized_name).or_default() += 1;
    }

    let prefix = format!("{}__", server.get_public_prefix());
    let max_length = MAX_PUBLIC_NAME_LENGTH - prefix.len();
    let mut named_definitions = Vec::with_capacity(definitions.len());
    for ((name, definition), normalized_name) in definitions.into_iter().zip(&normalized_names) {
        let is_unique = *normalized_name == name
            || (occurrence_counts[normalized_name.as_str()] == 1
                && !reserved_names.contains(normalized_name));
        let mut suffix = if name.is_ascii() && is_unique && normalized_name.len() <= max_length {
            normalized_name.clone()
        } else if name.len() <= max_length && name.chars().all(is_public_name_character) {
            name.clone()
        } else {
            build_hashed_name(normalized_name, &name, max_length)
        };
        // The loop body runs only if the server has a name that equals one of the hashed names.
        while suffix != name && !reserved_names.insert(suffix.clone()) {
            suffix = build_hashed_name("", &format!("{suffix}{name}"), max_length);
        }
        let public_name = PublicName(format!("{prefix}{suffix}").into());
        named_definitions.push(NamedDefinition { upstream_name: name, public_name, definition });
    }
    named_definitions
}

/// Removes a leading copy of the server's name, and replaces each unsupported character with `_`.
fn normalize_name(server: &str, name: &str) -> String {
    let unprefixed_name = name
        .strip_prefix(server)
        .and_then(|suffix| suffix.strip_prefix("__").or(suffix.strip_prefix(['_', '-'])))
        .filter(|suffix| !suffix.is_empty());
    unprefixed_name.unwrap_or(name).replace(|character| !is_public_name_character(character), "_")
}

/// As much of the ASCII text `stem` as fits in `max_length`, followed by a hash of `hash_input`.
fn build_hashed_name(stem: &str, hash_input: &str, max_length: usize) -> String {
    let hash = Digest::from_bytes(hash_input).to_short_hex(3);
    let stem = stem.trim_matches('_');
    let max_stem_length = max_length - hash.len() - 1;
    match stem[..stem.len().min(max_stem_length)].trim_end_matches('_') {
        "" => hash,
        truncated_stem => format!("{truncated_stem}_{hash}"),
    }
}

impl PublicName {
    /// The name that messages use for a tool which the catalog of `server` does not list.
    pub fn for_unlisted(server: &ServerName, name: &str) -> Self {
        Self(format!("{}__{}", server.get_public_prefix(), text::truncate_bytes(name, 128)).into())
    }
}

impl Deref for PublicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for PublicName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn assign_names(upstream_names: &[&str]) -> Vec<String> {
        let definitions =
            upstream_names.iter().map(|name| Object::from_value(&serde_json::json!({"name": name})));
        let named_definitions = assign_public_names(&"git".parse().unwrap(), definitions.collect());
        named_definitions.iter().map(|named| named.public_name.to_string()).collect()
    }

    #[test]
    fn repeated_server_name_and_unsupported_characters_are_normalized() {
        assert_eq!(
            assign_names(&["git_log", "repo.read", "github"]),
            ["git__log", "git__repo_read", "git__github"]
        );
    }

    #[test]
    fn empty_and_duplicate_names_are_dropped() {
        assert_eq!(assign_names(&["", "log", "log"]), ["git__log"]);
    }

    #[test]
    fn exact_upstream_name_has_precedence_over_a_normalized_name() {
        assert_eq!(assign_names(&["git_log", "log"]), ["git__git_log", "git__log"]);
    }

    #[test]
    fn public_names_are_valid_unique_and_independent_of_order() {
        let long_names = ["1", "2"].map(|suffix| "x".repeat(60) + suffix);
        let mut upstream_names = ["a.b", "a/b", "a_b", "天气", "时间", &long_names[0], &long_names[1]];
        let public_names = assign_names(&upstream_names);
        assert_eq!(BTreeSet::from_iter(&public_names).len(), upstream_names.len());
        for name in &public_names {
            assert!(
                name.len() <= MAX_PUBLIC_NAME_LENGTH && name.chars().all(is_public_name_character),
                "{name}"
            );
        }
        upstream_names.reverse();
        assert!(assign_names(&upstream_names).iter().rev().eq(&public_names));
    }

    #[test]
    fn upstream_name_that_equals_a_hashed_name_does_not_collide() {
        let hashed_name = assign_names(&["天气"]).remove(0);
        let public_names = assign_names(&["天气", hashed_name.strip_prefix("git__").unwrap()]);
        assert_eq!(public_names[1], hashed_name);
        assert_ne!(public_names[0], hashed_name);
    }
}
