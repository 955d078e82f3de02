//! Navigation in validated JSON without an index or a tree, and so in constant memory.

use std::borrow::Cow;

use super::escape::unescape_string;
use super::json::Json;
use super::scan::Scanner;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JsonType {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// The position of a value: the document's bytes from the value's first byte onward. The value's end
/// is located only on demand, so descending into a large value does not scan it.
#[derive(Clone, Copy)]
pub struct JsonCursor<'a>(&'a [u8]);

/// An array item or an object member.
#[derive(Clone, Copy)]
pub struct JsonChild<'a> {
    /// The member's key, including its quotes. Empty for an array item.
    pub(super) quoted_key: &'a [u8],
    pub value: JsonCursor<'a>,
}

/// Iterates over the children of an array or object, in document order.
#[derive(Clone)]
pub struct JsonChildren<'a> {
    /// Starts at the previous child's value or, before the first child, at the opening bracket.
    remaining: &'a [u8],
    is_object: bool,
    has_started: bool,
    has_ended: bool,
}

impl<'a> JsonCursor<'a> {
    pub fn new(document: &'a Json) -> Self {
        Self(document.as_bytes())
    }

    pub fn get_type(self) -> JsonType {
        match self.0[0] {
            b'n' => JsonType::Null,
            b't' | b'f' => JsonType::Boolean,
            b'"' => JsonType::String,
            b'[' => JsonType::Array,
            b'{' => JsonType::Object,
            _ => JsonType::Number,
        }
    }

    /// The value's source bytes. Takes time linear in their length.
    pub fn scan_bytes(self) -> &'a [u8] {
        &self.0[Scanner::new(self.0).scan_value().expect("the document has been validated")]
    }

    /// The value's source text. Takes time linear in its length.
    pub fn scan_text(self) -> &'a str {
        simdutf8::basic::from_utf8(self.scan_bytes()).expect("the document has been validated")
    }

    /// The decoded text, if the value is a string.
    pub fn decode_string(self) -> Option<Cow<'a, str>> {
        (self.get_type() == JsonType::String).then(|| decode_quoted(self.scan_bytes()))
    }

    /// Yields nothing for a scalar.
    pub fn iter_children(self) -> JsonChildren<'a> {
        let is_object = self.get_type() == JsonType::Object;
        let is_scalar = !is_object && self.get_type() != JsonType::Array;
        JsonChildren { remaining: self.0, is_object, has_started: false, has_ended: is_scalar }
    }
}

impl<'a> JsonChild<'a> {
    /// The decoded key of an object member, or `None` for an array item.
    pub fn decode_key(self) -> Option<Cow<'a, str>> {
        (!self.quoted_key.is_empty()).then(|| decode_quoted(self.quoted_key))
    }
}

impl JsonChildren<'_> {
    /// The distance to the end of the document. It decreases by the bytes that `next` scans.
    pub fn get_remaining_bytes(&self) -> usize {
        self.remaining.len()
    }

    /// Advances past `byte_count` bytes and the white space after them.
    fn skip_token(&mut self, byte_count: usize) {
        self.remaining = self.remaining[byte_count..].trim_ascii_start();
    }
}

impl<'a> Iterator for JsonChildren<'a> {
    type Item = JsonChild<'a>;

    fn next(&mut self) -> Option<JsonChild<'a>> {
        if self.has_ended {
            return None;
        }
        if std::mem::replace(&mut self.has_started, true) {
            self.skip_token(JsonCursor(self.remaining).scan_bytes().len());
        }
        if matches!(self.remaining[0], b'[' | b'{' | b',') {
            self.skip_token(1);
        }
        self.has_ended = matches!(self.remaining[0], b']' | b'}');
        if self.has_ended {
            return None;
        }
        let mut quoted_key = &[][..];
        if self.is_object {
            quoted_key = JsonCursor(self.remaining).scan_bytes();
            self.skip_token(quoted_key.len());
            self.skip_token(":".len());
        }
        Some(JsonChild { quoted_key, value: JsonCursor(self.remaining) })
    }
}

fn decode_quoted(quoted: &[u8]) -> Cow<'_, str> {
    unescape_string(&quoted[1..quoted.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iterates_over_members_and_items_in_document_order() {
        let document = Json::parse_bytes(r#"{ "\u0061" : [ [] , "]" ] , "b" : {} }"#).unwrap();
        let members = Vec::from_iter(JsonCursor::new(&document).iter_children());
        assert_eq!(Vec::from_iter(members.iter().map(|member| member.decode_key().unwrap())), ["a", "b"]);
        let items = Vec::from_iter(members[0].value.iter_children().map(|item| item.value.scan_text()));
        assert_eq!(items, ["[]", r#""]""#]);
        assert_eq!(members[1].value.get_type(), JsonType::Object);
        assert_eq!(members[1].value.iter_children().count(), 0);
    }
}
