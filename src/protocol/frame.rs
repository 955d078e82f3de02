//! The three kinds of JSON-RPC message, and their encoding. `parse.rs` decodes them.

use bytes::Bytes;

use super::error::RpcError;
use super::escape::escape_string;
use super::json::Json;
use super::object::Object;

/// One JSON-RPC message. After parsing, its `id` and payload are slices of the input buffer, so a
/// holder that outlives the request must copy them with `to_detached`.
#[derive(Debug, Clone)]
pub enum Frame {
    Request(Request),
    Notification(Notification),
    Response(Response),
}

#[derive(Debug, Clone)]
pub struct Request {
    pub id: Json,
    pub method: String,
    pub params: Object,
}

#[derive(Debug, Clone)]
pub struct Notification {
    pub method: String,
    pub params: Object,
}

#[derive(Debug, Clone)]
pub struct Response {
    pub id: Json,
    pub outcome: RpcResult,
}

/// The `result` or the `error` of a response.
pub type RpcResult = Result<Object, RpcError>;

impl Frame {
    pub fn as_request(&self) -> Option<&Request> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }

    /// The heap size of its parts, excluding any other bytes of the buffer that it was parsed from.
    pub fn get_memory_bytes(&self) -> usize {
        match self {
            Self::Request(Request { id, method, params }) => {
                id.get_size_bytes() + method.len() + params.get_memory_bytes()
            }
            Self::Notification(Notification { method, params }) => method.len() + params.get_memory_bytes(),
            Self::Response(response) => response.get_payload().get_size_bytes(),
        }
    }
}

impl Request {
    /// Encodes a request. `id` must be a JSON string, with its quotes, or a JSON number.
    pub fn encode_parts(id: &[u8], method: &str, params: &Object) -> Bytes {
        let method = escape_string(method);
        let [start, id, method_key, method, params_key] = Self::build_prefix(id, &method);
        [start, id, method_key, method, params_key, params.as_json().as_bytes(), b"}"].concat().into()
    }

    /// Encodes a request whose params are `params.with_changes(changes)`, and also returns those. It
    /// copies `params` once, where `with_changes` followed by `encode_parts` would copy them twice.
    pub fn encode_with_changes(
        id: &[u8],
        method: &str,
        params: &Object,
        changes: &[(&str, Option<&Json>)],
    ) -> (Bytes, Object) {
        params.splice_into_message(&Self::build_prefix(id, &escape_string(method)), changes)
    }

    /// The bytes that precede the params.
    fn build_prefix<'a>(id: &'a [u8], escaped_method: &'a [u8]) -> [&'a [u8]; 5] {
        [br#"{"jsonrpc":"2.0","id":"#, id, br#","method":""#, escaped_method, br#"","params":"#]
    }
}

impl Notification {
    pub fn new(method: &str, params: Object) -> Self {
        Self { method: method.into(), params }
    }

    pub fn to_bytes(&self) -> Bytes {
        let method = escape_string(&self.method);
        let params = self.params.as_json().as_bytes();
        [br#"{"jsonrpc":"2.0","method":""#, &method[..], br#"","params":"#, params, b"}"].concat().into()
    }
}

impl Response {
    /// The value of `result` or of `error`.
    pub fn get_payload(&self) -> &Json {
        match &self.outcome {
            Ok(result) => result.as_json(),
            Err(error) => error.as_json(),
        }
    }

    pub fn to_bytes(&self) -> Bytes {
        let [start, id, payload_key] = self.get_prefix();
        [start, id, payload_key, self.get_payload().as_bytes(), b"}"].concat().into()
    }

    /// The bytes of [`Self::to_bytes`] as prefix, payload and suffix. The payload is not copied.
    pub fn to_chunks(&self) -> [Bytes; 3] {
        [self.get_prefix().concat().into(), self.get_payload().as_bytes().clone(), Bytes::from_static(b"}")]
    }

    /// The bytes that precede the payload.
    fn get_prefix(&self) -> [&[u8]; 3] {
        let payload_key: &[u8] = if self.outcome.is_ok() { br#","result":"# } else { br#","error":"# };
        [br#"{"jsonrpc":"2.0","id":"#, self.id.as_bytes(), payload_key]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_the_method_name() {
        let request = Request::encode_parts(b"7", "a\"b", &Object::default());
        assert_eq!(request, r#"{"jsonrpc":"2.0","id":7,"method":"a\"b","params":{}}"#);
        let notification = Notification::new("a\nb", Object::default());
        assert_eq!(notification.to_bytes(), r#"{"jsonrpc":"2.0","method":"a\nb","params":{}}"#);
    }

    #[test]
    fn encoding_with_changes_equals_editing_and_then_encoding() {
        let params = Object::from_members([("a", &Json::NULL), ("b", &Json::NULL)]);
        let changes = [("a", None), ("c", Some(&Json::TRUE))];
        let (message, edited_params) = Request::encode_with_changes(b"7", "m", &params, &changes);
        assert_eq!(message, Request::encode_parts(b"7", "m", &params.with_changes(&changes)));
        assert_eq!(edited_params.get_bool("c"), Some(true));
    }

    #[test]
    fn response_chunks_concatenate_to_its_encoding() {
        for (outcome, expected) in [
            (Ok(Object::default()), r#"{"jsonrpc":"2.0","id":null,"result":{}}"#),
            (
                Err(RpcError::new_internal("failed")),
                r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"failed"}}"#,
            ),
        ] {
            let response = Response { id: Json::NULL, outcome };
            assert_eq!(response.to_bytes(), expected);
            assert_eq!(response.to_chunks().concat(), expected.as_bytes());
        }
    }
}
