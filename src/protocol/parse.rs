//! Parses and validates a JSON-RPC message, in one pass and without copying its payload.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use rmcp::model::ErrorCode;

use super::error::RpcError;
use super::frame::{Frame, Notification, Request, Response};
use super::json::Json;
use super::limits::MAX_MESSAGE_BYTES;
use super::object::{MAX_INDEXED_MEMBERS, Object};
use super::scan::{ScanResult, Scanner, check_utf8};
use super::scheduling::run_blocking_if_large;

/// The keys of a message that must be unambiguous.
const ENVELOPE_KEYS: [&str; 4] = ["id", "method", "params", "result"];
/// The keys of `params` that routing and policy read. If one were ambiguous, policy could check one
/// value while the upstream server reads another.
const ROUTING_KEYS: [&str; 8] =
    ["name", "arguments", "uri", "taskId", "ref", "requestState", "inputResponses", "_meta"];
/// How far from the end of an unparsable message its `id` is searched for.
const TRAILING_ID_SEARCH_BYTES: usize = 256;

/// A message that cannot be processed. `id` is null if none could be read.
#[derive(Debug)]
pub struct MalformedMessage {
    pub id: Json,
    pub error: RpcError,
}

/// Why valid JSON is not an acceptable JSON-RPC message.
#[derive(Debug, thiserror::Error)]
enum EnvelopeError {
    #[error("a message must be a JSON object")]
    NotObject,
    #[error(
        "the message, its `params` or its `result` has more than the limit of {MAX_INDEXED_MEMBERS} members"
    )]
    TooManyMembers,
    #[error("the key `{0}` is repeated or in the wrong letter case")]
    AmbiguousKey(&'static str),
    #[error("the key `{0}` in `params` is repeated or in the wrong letter case")]
    AmbiguousParamsKey(&'static str),
    #[error("a message needs a `method`, or an object as `result` or `error`")]
    MissingPayload,
    #[error("`method` must be a string")]
    InvalidMethod,
    #[error("`jsonrpc` must be \"2.0\"")]
    InvalidVersion,
    #[error("`params` must be an object")]
    InvalidParams,
    #[error("`id` must be a string or a number")]
    InvalidId,
}

impl Frame {
    pub fn parse_frame(bytes: Bytes) -> Result<Self, MalformedMessage> {
        let mut envelope = match Envelope::scan_message(&bytes) {
            Ok(envelope) => envelope,
            Err(_) if Json::parse_bytes(bytes.clone()).is_ok() => {
                return Err(MalformedMessage::new(
                    None,
                    ErrorCode::INVALID_REQUEST,
                    EnvelopeError::NotObject,
                ));
            }
            Err(error) => {
                return Err(MalformedMessage::from_unparsable(&bytes, ErrorCode::PARSE_ERROR, error));
            }
        };
        envelope.take_frame().map_err(|error| {
            MalformedMessage::new(envelope.members.get_member("id"), ErrorCode::INVALID_REQUEST, error)
        })
    }

    /// Like [`Frame::parse_frame`], but a large message is parsed on the blocking thread pool.
    pub async fn parse_async(bytes: Bytes) -> Result<Self, MalformedMessage> {
        run_blocking_if_large(bytes.len(), || Self::parse_frame(bytes)).await
    }

    /// The messages of a batch, or `None` if `bytes` is not a valid JSON array.
    pub fn split_batch(bytes: &Bytes) -> Option<impl Iterator<Item = Json> + use<>> {
        if !bytes.trim_ascii_start().starts_with(b"[") {
            return None;
        }
        Some(Json::parse_bytes(bytes.clone()).ok()?.iter_items())
    }
}

/// A scanned message that has not been validated as JSON-RPC.
struct Envelope {
    members: Object,
    /// The `params` or `result` object with its key, indexed in the same pass as `members`.
    payload: Option<(&'static str, Object)>,
}

impl Envelope {
    fn scan_message(bytes: &Bytes) -> ScanResult<Self> {
        check_utf8(bytes)?;
        let mut scanner = Scanner::new(bytes);
        let mut payload = None;
        let members = Object::scan_members(bytes, &mut scanner, |scanner, quoted_key| {
            let key = match (quoted_key, scanner.peek_byte()) {
                (b"\"params\"", Some(b'{')) => "params",
                (b"\"result\"", Some(b'{')) => "result",
                _ => return scanner.scan_value(),
            };
            let object = Object::scan_members(bytes, scanner, |scanner, _| scanner.scan_value())?;
            let range = bytes.subslice_range(object.as_json().as_bytes()).expect("a slice of `bytes`");
            payload = Some((key, object));
            Ok(range.into())
        })?;
        scanner.expect_end()?;
        Ok(Self { members, payload })
    }

    fn take_frame(&mut self) -> Result<Frame, EnvelopeError> {
        let is_payload_too_large =
            self.payload.as_ref().is_some_and(|(_, object)| object.has_unindexed_members());
        if self.members.has_unindexed_members() || is_payload_too_large {
            return Err(EnvelopeError::TooManyMembers);
        }
        if let Some(key) = find_ambiguous_key(&self.members, &ENVELOPE_KEYS) {
            return Err(EnvelopeError::AmbiguousKey(key));
        }
        if !self.members.contains_key("method") {
            return self.take_response().map(Frame::Response);
        }
        let method = self.members.get_str("method").ok_or(EnvelopeError::InvalidMethod)?.into_owned();
        if self.members.get_str("jsonrpc").as_deref() != Some("2.0") {
            return Err(EnvelopeError::InvalidVersion);
        }
        let params = self.take_params()?;
        match self.members.get_member("id") {
            None => Ok(Frame::Notification(Notification { method, params })),
            Some(id) if is_valid_id(&id) => Ok(Frame::Request(Request { id, method, params })),
            Some(_) => Err(EnvelopeError::InvalidId),
        }
    }

    fn take_response(&mut self) -> Result<Response, EnvelopeError> {
        let outcome = match self.take_payload("result") {
            Some(result) => Ok(result),
            None => {
                let error = self.members.get_member("error").and_then(RpcError::from_json);
                Err(error.ok_or(EnvelopeError::MissingPayload)?)
            }
        };
        Ok(Response { id: self.members.get_member("id").unwrap_or(Json::NULL), outcome })
    }

    fn take_params(&mut self) -> Result<Object, EnvelopeError> {
        let params = match self.take_payload("params") {
            Some(params) => params,
            None if self.members.get_member("params").is_none_or(|params| params.is_null()) => {
                Object::default()
            }
            None => return Err(EnvelopeError::InvalidParams),
        };
        match find_ambiguous_key(&params, &ROUTING_KEYS) {
            Some(key) => Err(EnvelopeError::AmbiguousParamsKey(key)),
            None => Ok(params),
        }
    }

    /// The object under `key`. It is scanned again only if `scan_message` did not index it, as when
    /// the key is written with escapes.
    fn take_payload(&mut self, key: &str) -> Option<Object> {
        match self.payload.take() {
            Some((payload_key, object)) if payload_key == key => Some(object),
            _ => self.members.get_object(key),
        }
    }
}

/// Whether `id` is a string or a number.
fn is_valid_id(id: &Json) -> bool {
    matches!(id.as_bytes()[0], b'"' | b'-' | b'0'..=b'9')
}

/// The first of `reserved_keys` that `object` has twice, or in another letter case. Go's JSON decoder
/// matches keys with Unicode case folding.
fn find_ambiguous_key(object: &Object, reserved_keys: &[&'static str]) -> Option<&'static str> {
    let mut seen_bits = 0u32;
    for key in object.iter_keys() {
        let folded_key =
            if key.is_ascii() { Cow::from(&*key) } else { key.to_lowercase().to_uppercase().into() };
        let Some(index) = reserved_keys.iter().position(|reserved| folded_key.eq_ignore_ascii_case(reserved))
        else {
            continue;
        };
        let bit = 1 << index;
        if seen_bits & bit != 0 || key != reserved_keys[index] {
            return Some(reserved_keys[index]);
        }
        seen_bits |= bit;
    }
    None
}

impl MalformedMessage {
    fn new(id: Option<Json>, code: ErrorCode, reason: impl fmt::Display) -> Self {
        Self {
            id: id.filter(is_valid_id).unwrap_or(Json::NULL),
            error: RpcError::new(code, reason.to_string()),
        }
    }

    /// Recovers the `id` if possible, so that the error fails only that request.
    fn from_unparsable(bytes: &Bytes, code: ErrorCode, reason: impl fmt::Display) -> Self {
        Self::new(find_leading_id(bytes).or_else(|| find_trailing_id(bytes)), code, reason)
    }

    /// For a message over [`MAX_MESSAGE_BYTES`]. `excerpt` is its start followed by its end.
    pub fn from_oversized(excerpt: &Bytes) -> Self {
        let reason = format!("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        Self::from_unparsable(excerpt, ErrorCode::INVALID_REQUEST, reason)
    }

    pub fn into_response(self) -> Response {
        Response { id: self.id, outcome: Err(self.error) }
    }
}

/// The `id` among the members that precede the first syntax error.
fn find_leading_id(bytes: &Bytes) -> Option<Json> {
    let mut id = None;
    let _ = Scanner::new(bytes).scan_object(|scanner, key_range| {
        let value_range = scanner.scan_value()?;
        if &bytes[key_range] == b"\"id\"" {
            id = Json::parse_bytes(bytes.slice(value_range)).ok();
        }
        Ok(())
    });
    id
}

/// The `id` if it is the last member, which is where the TypeScript SDK writes it.
fn find_trailing_id(bytes: &Bytes) -> Option<Json> {
    const ID_KEY: &[u8] = b"\"id\":";
    let members = bytes.trim_ascii_end().strip_suffix(b"}")?;
    let tail = &members[members.len().saturating_sub(TRAILING_ID_SEARCH_BYTES)..];
    let value_offset = memchr::memmem::rfind(tail, ID_KEY)? + ID_KEY.len();
    Json::parse_bytes(bytes.slice_ref(&tail[value_offset..])).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Result<Frame, MalformedMessage> {
        Frame::parse_frame(text.to_owned().into())
    }

    #[test]
    fn request_keeps_the_original_bytes_of_its_id_and_params() {
        let frame = parse_text(r#"{"params":{"n": 1e400},"id":1.0,"method":"m","jsonrpc":"2.0"}"#).unwrap();
        let request = frame.as_request().unwrap();
        assert_eq!(request.id.as_bytes(), "1.0");
        assert_eq!(request.params.as_json().as_bytes(), r#"{"n": 1e400}"#);
    }

    #[test]
    fn distinguishes_notifications_results_and_errors() {
        let frame = parse_text(r#"{"jsonrpc":"2.0","method":"m","params":null}"#);
        assert!(matches!(frame, Ok(Frame::Notification(notification)) if notification.params.is_empty()));
        let frame = parse_text(r#"{"id":1,"\u0072esult":{"a":1}}"#);
        assert!(
            matches!(frame, Ok(Frame::Response(Response { outcome: Ok(result), .. })) if result.contains_key("a"))
        );
        let Ok(Frame::Response(response)) = parse_text(r#"{"error":{"code":-1,"message":"m"}}"#) else {
            panic!("expected a response");
        };
        assert!(response.id.is_null());
        assert_eq!(response.outcome.unwrap_err().get_code(), ErrorCode(-1));
    }

    #[test]
    fn rejects_invalid_envelopes_with_their_id() {
        for (members, expected_reason) in [
            (r#""method":"a","method":"b""#, "`method` is repeated"),
            (r#""Method":"a""#, "`method` is repeated or in the wrong letter case"),
            (r#""method":"a","params":{"name":"x","n\u0061me":"y"}"#, "`name` in `params`"),
            // U+212A, the Kelvin sign, folds to `k`.
            (r#""method":"a","params":{"tas\u212aId":"x"}"#, "`taskId` in `params`"),
            (r#""method":"a","params":[]"#, "`params` must be an object"),
            (r#""method":1"#, "`method` must be a string"),
            (r#""result":1"#, "needs a `method`"),
        ] {
            let malformed = parse_text(&format!(r#"{{"jsonrpc":"2.0","id":5,{members}}}"#)).unwrap_err();
            assert_eq!(malformed.id.as_bytes(), "5");
            assert_eq!(malformed.error.get_code(), ErrorCode::INVALID_REQUEST);
            assert!(malformed.error.to_string().contains(expected_reason), "{members}: {}", malformed.error);
        }
    }

    #[test]
    fn recovers_the_id_from_either_end_of_a_malformed_message() {
        for (text, expected_id, expected_code) in [
            (r#"{"id":"a","params":{oops}}"#, r#""a""#, ErrorCode::PARSE_ERROR),
            (r#"{"params":{oops},"id":9}"#, "9", ErrorCode::PARSE_ERROR),
            (r#"{"params":{oops"#, "null", ErrorCode::PARSE_ERROR),
            (r#"{"jsonrpc":"2.0","id":{},"method":"m"}"#, "null", ErrorCode::INVALID_REQUEST),
            ("7", "null", ErrorCode::INVALID_REQUEST),
        ] {
            let malformed = parse_text(text).unwrap_err();
            assert_eq!(malformed.id.as_bytes(), expected_id, "{text}");
            assert_eq!(malformed.error.get_code(), expected_code, "{text}");
        }
    }

    #[test]
    fn splits_only_valid_arrays() {
        let count_messages = |text: &'static str| Frame::split_batch(&text.into()).map(Iterator::count);
        assert_eq!([" [{}, 1]", "[]", "[{}", "{}"].map(count_messages), [Some(2), Some(0), None, None]);
    }
}
