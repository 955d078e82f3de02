//! The members of a result that exist only in protocol version 2026-07-28.

use std::sync::LazyLock;

use super::json::Json;
use super::object::Object;
use super::version::ProtocolGeneration;

static COMPLETE: LazyLock<Json> = LazyLock::new(|| Json::from_value("complete"));
static ZERO: LazyLock<Json> = LazyLock::new(|| Json::from_value(&0));
static PRIVATE: LazyLock<Json> = LazyLock::new(|| Json::from_value("private"));

/// Whether the method's results carry `ttlMs` and `cacheScope`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cacheability {
    Cacheable,
    Uncacheable,
}

/// Adds the members that a client of `generation` requires to `result`, and removes those that it does not know.
pub fn apply_result_metadata(
    result: Object,
    generation: ProtocolGeneration,
    cacheability: Cacheability,
) -> Object {
    let is_cacheable = cacheability == Cacheability::Cacheable;
    let mut changes: Vec<(&str, Option<&Json>)> = Vec::new();
    match generation {
        ProtocolGeneration::Legacy => {
            let keys: &[&str] =
                if is_cacheable { &["resultType", "ttlMs", "cacheScope"] } else { &["resultType"] };
            changes.extend(keys.iter().filter(|key| result.contains_key(key)).map(|key| (*key, None)));
        }
        ProtocolGeneration::Modern => {
            let result_type = result.get_member("resultType");
            if result_type.is_none() {
                changes.push(("resultType", Some(&COMPLETE)));
            }
            if is_cacheable && result_type.is_none_or(|result_type| result_type == *COMPLETE) {
                if !result.contains_key("ttlMs") {
                    changes.push(("ttlMs", Some(&ZERO)));
                }
                // What a caller sees depends on its identity, whatever the upstream server declares.
                if result.get_member("cacheScope").as_ref() != Some(&PRIVATE) {
                    changes.push(("cacheScope", Some(&PRIVATE)));
                }
            }
        }
    }
    if changes.is_empty() { result } else { result.with_changes(&changes) }
}

/// Whether `result` is an interim one, which asks the client for input and a retry.
pub fn is_input_required(result: &Object) -> bool {
    result.get_str("resultType").as_deref() == Some("input_required")
}
