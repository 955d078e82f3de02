//! A JSON value held as the bytes that it arrived in, so that forwarding never changes its encoding.

use std::borrow::Cow;
use std::fmt;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::escape::{strip_quotes, unescape_string};
use super::scan::{Scanner, SyntaxError, check_utf8};

/// One valid JSON value, with no white space around it. Clones and nested values share its buffer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Json(Bytes);

impl Json {
    pub const NULL: Self = Self(Bytes::from_static(b"null"));
    pub const TRUE: Self = Self(Bytes::from_static(b"true"));
    pub const EMPTY_OBJECT: Self = Self(Bytes::from_static(b"{}"));

    pub fn parse_bytes(bytes: impl Into<Bytes>) -> Result<Self, SyntaxError> {
        let bytes = bytes.into();
        check_utf8(&bytes)?;
        let mut scanner = Scanner::new(&bytes);
        let range = scanner.scan_value()?;
        scanner.expect_end()?;
        Ok(Self(bytes.slice(range)))
    }

    /// `bytes` must be one valid JSON value with no white space around it.
    pub(super) fn from_validated(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// Serializes a value that mcphub created. Panics if its `Serialize` implementation fails.
    pub fn from_value(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_vec(value).expect("the value serializes to JSON").into())
    }

    /// An array of `items`.
    pub fn from_item_refs<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        Self::from_items(items.into_iter().cloned())
    }

    /// An array of `items`, each of which is dropped once it is copied.
    pub fn from_items(items: impl IntoIterator<Item = Json>) -> Self {
        let mut output = vec![b'['];
        for item in items {
            if output.len() > 1 {
                output.push(b',');
            }
            output.extend_from_slice(&item.0);
        }
        output.push(b']');
        Self(output.into())
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn get_size_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn is_null(&self) -> bool {
        self.0[0] == b'n'
    }

    pub fn is_object(&self) -> bool {
        self.0[0] == b'{'
    }

    pub fn is_array(&self) -> bool {
        self.0[0] == b'['
    }

    /// The bytes between the quotes of a string, with escapes not decoded.
    pub fn as_escaped_str(&self) -> Option<&[u8]> {
        strip_quotes(&self.0)
    }

    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        self.as_escaped_str().map(unescape_string)
    }

    pub fn as_array(&self) -> Option<Vec<Json>> {
        self.is_array().then(|| self.iter_items().collect())
    }

    /// The items of an array, located one at a time; none for any other value.
    pub fn iter_items(&self) -> impl Iterator<Item = Json> + use<> {
        let mut remaining = if self.is_array() { self.0.slice(1..) } else { Bytes::new() };
        std::iter::from_fn(move || {
            let range = Scanner::new(&remaining).scan_value().ok()?;
            let separator_index = remaining.len() - remaining[range.end..].trim_ascii_start().len();
            let item = Self(remaining.slice(range));
            remaining.advance(separator_index + 1);
            Some(item)
        })
    }

    /// Deserializing drops unknown members and rounds large numbers, so never serialize the result
    /// again in order to forward it.
    pub fn deserialize_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.0)
    }

    /// A copy that does not keep the buffer of a larger message alive.
    pub fn to_detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// A key that is equal for two request ids of the same value, however a string was escaped.
    pub fn to_canonical_id(&self) -> Self {
        match self.as_escaped_str() {
            Some(escaped) if escaped.contains(&b'\\') => Self::from_value(&unescape_string(escaped)),
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn array_items_keep_their_original_bytes() {
        let array = Json::parse_bytes(r#" [ 1.50 , "a,]" ,[ 2 ] ] "#).unwrap();
        assert_eq!(Json::from_items(array.iter_items()).as_bytes(), r#"[1.50,"a,]",[ 2 ]]"#);
        assert_eq!(Json::parse_bytes("[ ]").unwrap().as_array(), Some(Vec::new()));
        assert_eq!(Json::EMPTY_OBJECT.as_array(), None);
    }

    #[test]
    fn canonical_id_ignores_escapes_but_not_the_type() {
        let get_id = |text: &'static str| Json::parse_bytes(text).unwrap().to_canonical_id();
        assert_eq!(get_id(r#""\u0031""#), get_id(r#""1""#));
        assert_ne!(get_id("1"), get_id(r#""1""#));
    }
}
