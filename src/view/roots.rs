//! Which callers may supply roots to a server.
//!
//! File servers replace their configured directories with the client's roots, so a caller that supplies
//! roots to a local process can reach every file of the hub's user.

use crate::launch::LaunchConfig;
use crate::policy::Scope;
use crate::protocol::{Json, Object};

pub const CAPABILITY: &str = "roots";
pub const LIST_METHOD: &str = "roots/list";

/// A local process takes roots only from a stdio agent without a profile, which has the access of the
/// hub's user already. A remote server takes them from any caller.
pub fn can_supply_roots(launch: &LaunchConfig, scope: &Scope, is_http_caller: bool) -> bool {
    !launch.is_process() || !(is_http_caller || scope.has_profile())
}

/// The answer to `roots/list` on behalf of a caller that supplies no roots.
pub fn build_empty_result() -> Json {
    Object::from_members([("roots", &Json::from_item_refs([]))]).into_json()
}

/// Replaces each entry of `inputResponses` that a server could parse as a list of roots with an empty
/// list. The entries do not name their request, and a client can send them without having been asked.
pub fn remove_roots(input_responses: &Json) -> Json {
    let input_responses = input_responses.as_object().unwrap_or_default();
    let mut output = b"{".to_vec();
    for (index, (key, response)) in input_responses.iter_entries().enumerate() {
        let response = if may_contain_roots(&response) { build_empty_result() } else { response };
        if index > 0 {
            output.push(b',');
        }
        output.extend_from_slice(Json::from_value(&key).as_bytes());
        output.push(b':');
        output.extend_from_slice(response.as_bytes());
    }
    output.push(b'}');
    Json::parse_bytes(output).expect("the members are valid JSON, at their original depth")
}

/// Go's parser matches keys by Unicode case folding, and serde reads a struct from an array. A scalar cannot
/// contain roots, and is forwarded so that the server can reject it.
fn may_contain_roots(response: &Json) -> bool {
    response.is_array()
        || response
            .as_object()
            .is_some_and(|object| object.iter_keys().any(|key| key.to_uppercase() == "ROOTS"))
}
