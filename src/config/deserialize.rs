//! A serde deserializer for the config file's syntax tree, whose errors carry the byte offset of the invalid node.

use std::fmt::Display;

use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Visitor};

use super::error::OffsetError;
use super::tree::{MapEntry, NodeValue, SyntaxNode};
use crate::text;

type Result<T> = std::result::Result<T, OffsetError>;

pub(super) fn deserialize_node<T: de::DeserializeOwned>(node: &SyntaxNode) -> Result<T> {
    T::deserialize(NodeDeserializer(node)).map_err(|error| error.with_default_offset(node.span.start))
}

impl de::Error for OffsetError {
    fn custom<T: Display>(message: T) -> Self {
        Self { offset: None, message: message.to_string() }
    }

    fn unknown_field(key: &str, known_keys: &'static [&'static str]) -> Self {
        Self::custom(match text::find_closest_match(key, known_keys.iter().copied()) {
            Some(suggestion) => format!("unknown key `{key}`; did you mean `{suggestion}`?"),
            None => text::format_unknown_name("key", key, known_keys.iter().copied()),
        })
    }

    fn unknown_variant(value: &str, known_values: &'static [&'static str]) -> Self {
        Self::custom(text::format_unknown_name("value", value, known_values.iter().copied()))
    }
}

struct NodeDeserializer<'a>(&'a SyntaxNode);

impl NodeDeserializer<'_> {
    fn build_type_error(&self, expected: &str) -> OffsetError {
        let actual = match &self.0.value {
            NodeValue::Null => "nothing".into(),
            NodeValue::Scalar(scalar) => format!("`{}`", text::truncate_bytes(scalar, 40)),
            NodeValue::List(_) => "a list".into(),
            NodeValue::Map(_) => "a map; put text that contains `: ` in quotes".into(),
        };
        OffsetError::custom(format!("expected {expected}, found {actual}"))
    }

    fn read_scalar(&self, expected: &str) -> Result<&str> {
        self.0.as_scalar().ok_or_else(|| self.build_type_error(expected))
    }

    fn read_positive_integer(&self, maximum: u64) -> Result<u64> {
        match self.0.as_scalar().and_then(|scalar| scalar.replace('_', "").parse().ok()) {
            Some(number) if number > maximum => Err(self.build_type_error(&format!("at most {maximum}"))),
            Some(number @ 1..) => Ok(number),
            _ => Err(self.build_type_error("a positive integer")),
        }
    }
}

impl<'de> de::Deserializer<'de> for NodeDeserializer<'_> {
    type Error = OffsetError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.read_scalar("a single value")?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.read_scalar("true or false")?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.build_type_error("true or false")),
        }
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.read_positive_integer(u16::MAX.into())?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.read_positive_integer(u32::MAX.into())?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.read_positive_integer(u64::MAX)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.0.value {
            NodeValue::List(items) => visitor.visit_seq(SequenceAccess(items.iter())),
            _ => Err(self.build_type_error("a list such as [a, b]")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.0.value {
            NodeValue::Map(entries) => visitor.visit_map(MappingAccess(entries)),
            _ => Err(self.build_type_error("a map of keys and values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: &[&str], visitor: V) -> Result<V::Value> {
        let expected = format!("one of {}", text::join_with_commas(variants));
        visitor.visit_enum(self.read_scalar(&expected)?.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}

struct SequenceAccess<'a>(std::slice::Iter<'a, SyntaxNode>);

impl<'de> de::SeqAccess<'de> for SequenceAccess<'_> {
    type Error = OffsetError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(node) = self.0.next() else { return Ok(None) };
        let element = seed.deserialize(NodeDeserializer(node));
        element.map(Some).map_err(|error| error.with_default_offset(node.span.start))
    }
}

/// The entries whose values have not been read yet.
struct MappingAccess<'a>(&'a [MapEntry]);

impl<'de> de::MapAccess<'de> for MappingAccess<'_> {
    type Error = OffsetError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(entry) = self.0.first() else { return Ok(None) };
        let key: Result<_> = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some).map_err(|error| error.with_default_offset(entry.key_span.start))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let MapEntry { key, key_span, node } = self.0.split_off_first().expect("serde reads the key first");
        seed.deserialize(NodeDeserializer(node)).map_err(|error| {
            if error.offset.is_some() {
                return error;
            }
            let message = match node.value {
                // Treating a null `servers:` as omitted would allow every server.
                NodeValue::Null => {
                    format!(
                        "`{key}` is blank; give it a value ([], {{}} or \"\" for none), or remove the key"
                    )
                }
                _ => format!("{key}: {error}"),
            };
            OffsetError::new(key_span.start, message)
        })
    }
}
