//! The capabilities that a client declares.

use super::json::Json;
use super::meta::TASKS_EXTENSION;
use super::object::Object;

/// The largest declaration that is retained. Sessions and server instances keep one for their lifetime.
const MAX_DECLARATION_BYTES: usize = 8 << 10;

/// The capabilities that allow a server to send requests to the client, each with its flag.
const SERVER_REQUEST_CAPABILITIES: [(&str, u8); 3] =
    [("roots", Capabilities::ROOTS_FLAG), ("sampling", 1 << 1), ("elicitation", 1 << 2)];

/// A client's `capabilities` object, in a buffer of its own and of bounded size.
#[derive(Debug, Clone)]
pub struct Capabilities {
    declaration: Json,
    flags: u8,
}

impl Capabilities {
    pub const NONE: Self = Self { declaration: Json::EMPTY_OBJECT, flags: 0 };
    /// The bit of [`Self::get_flags`] for `roots`.
    pub const ROOTS_FLAG: u8 = 1;

    /// Copies `declaration`, which usually shares the buffer of a whole request. Above 8 KiB, only the
    /// members that fit are kept.
    pub fn new(declaration: &Object) -> Self {
        if declaration.is_empty() {
            return Self::NONE;
        }
        let mut flags = 0;
        for (name, flag) in SERVER_REQUEST_CAPABILITIES {
            if declaration.contains_key(name) {
                flags |= flag;
            }
        }
        let declaration = if declaration.as_json().get_size_bytes() <= MAX_DECLARATION_BYTES {
            declaration.as_json().to_detached()
        } else {
            truncate_declaration(declaration, flags).into_json()
        };
        Self { declaration, flags }
    }

    /// The smallest declaration for which [`Self::get_flags`] returns `flags`.
    pub fn from_flags(flags: u8) -> Self {
        Self::new(&build_minimal_declaration(flags))
    }

    /// For the `capabilities` of an `initialize` request. Removes task support: tasks in the legacy
    /// protocol are incompatible with those of 2026-07-28, and mcphub does not offer them to clients.
    pub fn from_handshake(declaration: &Object) -> Self {
        let extensions = declaration
            .get_object("extensions")
            .map(|extensions| extensions.with_changes(&[(TASKS_EXTENSION, None)]).into_json());
        Self::new(&declaration.with_changes(&[("tasks", None), ("extensions", extensions.as_ref())]))
    }

    pub fn as_json(&self) -> &Json {
        &self.declaration
    }

    /// A bit set of the kinds of server request (roots, sampling, elicitation) that the client handles.
    pub fn get_flags(&self) -> u8 {
        self.flags
    }

    /// Whether the client handles a server request with this `method`, such as `elicitation/create`.
    pub fn supports_method(&self, method: &str) -> bool {
        let capability = method.split_once('/').map_or(method, |(capability, _)| capability);
        SERVER_REQUEST_CAPABILITIES.iter().any(|(name, flag)| *name == capability && self.flags & flag != 0)
    }

    pub fn without_capability(&self, capability: &str) -> Self {
        Self::new(&self.declaration.as_object().unwrap_or_default().with_changes(&[(capability, None)]))
    }
}

fn build_minimal_declaration(flags: u8) -> Object {
    let mut declaration = Object::default();
    for (name, flag) in SERVER_REQUEST_CAPABILITIES {
        if flags & flag != 0 {
            declaration = declaration.with_member(name, &Json::EMPTY_OBJECT);
        }
    }
    declaration
}

/// Keeps those of the first members of `declaration` that fit in [`MAX_DECLARATION_BYTES`]. A capability
/// in `flags` that does not fit becomes `{}`, so that the client still receives those requests.
fn truncate_declaration(declaration: &Object, flags: u8) -> Object {
    // Each member costs a copy of the result so far.
    const MAX_EXAMINED_MEMBERS: usize = 64;
    let mut truncated = build_minimal_declaration(flags);
    for (name, value) in declaration.iter_entries().take(MAX_EXAMINED_MEMBERS) {
        if name.len() + value.get_size_bytes() > MAX_DECLARATION_BYTES {
            continue;
        }
        let extended = truncated.with_member(&name, &value);
        if extended.as_json().get_size_bytes() <= MAX_DECLARATION_BYTES {
            truncated = extended;
        }
    }
    truncated
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn to_value(capabilities: &Capabilities) -> Value {
        capabilities.as_json().deserialize_as().unwrap()
    }

    #[test]
    fn flags_round_trip() {
        for flags in 0..8 {
            assert_eq!(Capabilities::from_flags(flags).get_flags(), flags);
        }
        let capabilities = Capabilities::from_flags(Capabilities::ROOTS_FLAG);
        assert!(capabilities.supports_method("roots/list"));
        assert!(!capabilities.supports_method("sampling/createMessage"));
        assert!(!capabilities.without_capability("roots").supports_method("roots/list"));
    }

    #[test]
    fn declaration_does_not_share_the_request_buffer() {
        let params = Object::from_value(&json!({"capabilities": {"roots": {}}, "padding": "x"}));
        let capabilities = Capabilities::new(&params.get_object("capabilities").unwrap());
        assert_eq!(params.as_json().as_bytes().subslice_range(capabilities.as_json().as_bytes()), None);
    }

    #[test]
    fn oversized_declaration_keeps_the_members_that_fit() {
        let large = json!({"padding": "x".repeat(MAX_DECLARATION_BYTES)});
        let half = "x".repeat(MAX_DECLARATION_BYTES / 2);
        let capabilities = Capabilities::new(&Object::from_value(&json!({
            "experimental": large, "sampling": large, "first": half, "second": half, "elicitation": {"url": {}},
        })));
        assert_eq!(
            to_value(&capabilities),
            json!({"sampling": {}, "first": half, "elicitation": {"url": {}}})
        );
        assert!(capabilities.supports_method("sampling/createMessage"));
    }

    #[test]
    fn handshake_omits_task_support() {
        let declaration = json!({"tasks": {}, "extensions": {TASKS_EXTENSION: {}, "other": {}}});
        let capabilities = Capabilities::from_handshake(&Object::from_value(&declaration));
        assert_eq!(to_value(&capabilities), json!({"extensions": {"other": {}}}));
    }
}
