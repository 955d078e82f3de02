//! A JSON object with an index of its members. An edit copies every other member byte for byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;

use super::cursor::JsonCursor;
use super::escape::{escape_string, strip_quotes, unescape_string};
use super::json::Json;
use super::scan::{ScanResult, Scanner};

/// The number of members of one object that are indexed. An index entry is up to eight times the size
/// of its member, so any further members are located by scanning.
pub(super) const MAX_INDEXED_MEMBERS: usize = 1024;

#[derive(Clone)]
pub struct Object {
    json: Json,
    members: Vec<MemberRange>,
}

/// The position of one member within the bytes of its object.
#[derive(Clone)]
struct MemberRange {
    /// Includes the quotes.
    key: Range<usize>,
    value: Range<usize>,
    is_key_escaped: bool,
}

impl Json {
    /// Indexes the members, in time linear in the object's size. Returns `None` for any other type.
    pub fn as_object(&self) -> Option<Object> {
        let bytes = self.as_bytes();
        Object::scan_members(bytes, &mut Scanner::new(bytes), |scanner, _| scanner.scan_value()).ok()
    }
}

impl Object {
    pub fn from_members<const N: usize>(members: [(&str, &Json); N]) -> Self {
        Self::default().with_changes(&members.map(|(key, value)| (key, Some(value))))
    }

    /// Serializes a value that mcphub created. Panics unless it serializes to an object.
    pub fn from_value(value: &impl Serialize) -> Self {
        Json::from_value(value).as_object().expect("the value serializes to an object")
    }

    /// Indexes the object at the position of `scanner`, which reads `source`. `scan_value` is called
    /// with each quoted key, and must consume that member's value and return its range.
    pub(super) fn scan_members(
        source: &Bytes,
        scanner: &mut Scanner,
        mut scan_value: impl FnMut(&mut Scanner, &[u8]) -> ScanResult<Range<usize>>,
    ) -> ScanResult<Self> {
        let mut members = Vec::with_capacity(4);
        let object_range = scanner.scan_object(|scanner, key| {
            let is_key_escaped = scanner.had_escape();
            let value = scan_value(scanner, &source[key.clone()])?;
            if members.len() < MAX_INDEXED_MEMBERS {
                members.push(MemberRange { key, value, is_key_escaped });
            }
            Ok(())
        })?;
        // The scanner's ranges are relative to `source`; the index is relative to the object.
        for range in members.iter_mut().flat_map(|member| [&mut member.key, &mut member.value]) {
            *range = range.start - object_range.start..range.end - object_range.start;
        }
        Ok(Self { json: Json::from_validated(source.slice(object_range)), members })
    }

    pub fn as_json(&self) -> &Json {
        &self.json
    }

    pub fn into_json(self) -> Json {
        self.json
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.find_value_bytes(key).is_some()
    }

    /// The value shares this object's buffer.
    pub fn get_member(&self, key: &str) -> Option<Json> {
        self.find_value_bytes(key).map(|value| Json::from_validated(self.json.as_bytes().slice_ref(value)))
    }

    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        strip_quotes(self.find_value_bytes(key)?).map(unescape_string)
    }

    pub fn get_bool(&self, key: &str) -> Option<bool> {
        str::from_utf8(self.find_value_bytes(key)?).ok()?.parse().ok()
    }

    pub fn get_object(&self, key: &str) -> Option<Object> {
        self.get_member(key)?.as_object()
    }

    /// Collects [`Self::iter_items`]. The vector can be 16 times the size of the array, so this is only
    /// for arrays of bounded length.
    pub fn collect_items(&self, key: &str) -> Vec<Json> {
        self.iter_items(key).collect()
    }

    /// The items of the array member `key`; none if it is missing or not an array.
    pub fn iter_items(&self, key: &str) -> impl Iterator<Item = Json> + use<> {
        self.get_member(key).unwrap_or(Json::NULL).iter_items()
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.iter_member_ranges().map(|member| self.decode_key(&member))
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = (Cow<'_, str>, Json)> {
        self.iter_member_ranges().map(|member| {
            (self.decode_key(&member), Json::from_validated(self.json.as_bytes().slice(member.value)))
        })
    }

    /// A copy that does not keep the buffer of a larger message alive.
    pub fn to_detached(&self) -> Self {
        Self { json: self.json.to_detached(), members: self.members.clone() }
    }

    /// The heap size of the JSON and its index.
    pub fn get_memory_bytes(&self) -> usize {
        self.json.get_size_bytes() + size_of_val(&self.members[..])
    }

    /// A copy with `changes` applied. `Some` replaces the key's value in position, or appends the
    /// member if the key is absent; `None` removes the member.
    pub fn with_changes(&self, changes: &[(&str, Option<&Json>)]) -> Self {
        let mut output = Vec::with_capacity(self.estimate_edited_bytes(changes));
        let members = self.write_edited(changes, &mut output);
        Self { json: Json::from_validated(output.into()), members }
    }

    /// Like [`Self::with_changes`], with the copy written as the last member of a message that starts
    /// with the concatenation of `prefix`. Returns the message and the copy, which share one buffer.
    pub(super) fn splice_into_message(
        &self,
        prefix: &[&[u8]],
        changes: &[(&str, Option<&Json>)],
    ) -> (Bytes, Self) {
        let prefix_bytes: usize = prefix.iter().map(|part| part.len()).sum();
        let mut output = Vec::with_capacity(prefix_bytes + self.estimate_edited_bytes(changes) + "}".len());
        for part in prefix {
            output.extend_from_slice(part);
        }
        let members = self.write_edited(changes, &mut output);
        let object_range = prefix_bytes..output.len();
        output.push(b'}');
        let message = Bytes::from(output);
        let json = Json::from_validated(message.slice(object_range));
        (message, Self { json, members })
    }

    fn estimate_edited_bytes(&self, changes: &[(&str, Option<&Json>)]) -> usize {
        let mut size_bytes = self.json.get_size_bytes();
        for (key, value) in changes {
            size_bytes += key.len() + r#","":"#.len() + value.map_or(0, Json::get_size_bytes);
            size_bytes = size_bytes.saturating_sub(self.find_value_bytes(key).map_or(0, <[u8]>::len));
        }
        size_bytes
    }

    /// Appends the edited object to `output`, and returns its index.
    fn write_edited(&self, changes: &[(&str, Option<&Json>)], output: &mut Vec<u8>) -> Vec<MemberRange> {
        let source = self.json.as_bytes();
        let members = Vec::with_capacity(self.members.len() + changes.len());
        let mut writer = ObjectWriter { object_offset: output.len(), output, members };
        for member in self.iter_member_ranges() {
            let escaped_key = self.get_escaped_key(&member);
            match changes.iter().find(|(key, _)| self.has_key(&member, key)) {
                None => writer.append_member(escaped_key, &source[member.value]),
                Some((_, Some(value))) => writer.append_member(escaped_key, value.as_bytes()),
                Some((_, None)) => {}
            }
        }
        for (key, value) in changes {
            if let Some(value) = value
                && !self.contains_key(key)
            {
                writer.append_member(&escape_string(key), value.as_bytes());
            }
        }
        writer.close_object()
    }

    /// A copy in which `key` has `value`.
    pub fn with_member(&self, key: &str, value: &Json) -> Self {
        self.with_changes(&[(key, Some(value))])
    }

    /// If `key` is repeated, returns its last value, as every mainstream parser does.
    fn find_value_bytes(&self, key: &str) -> Option<&[u8]> {
        let member = if self.members.len() < MAX_INDEXED_MEMBERS {
            self.members.iter().rfind(|member| self.has_key(member, key))?.clone()
        } else {
            self.iter_member_ranges().filter(|member| self.has_key(member, key)).last()?
        };
        Some(&self.json.as_bytes()[member.value])
    }

    fn iter_member_ranges(&self) -> impl Iterator<Item = MemberRange> {
        let unindexed = (self.members.len() == MAX_INDEXED_MEMBERS).then(|| self.scan_unindexed_members());
        self.members.iter().cloned().chain(unindexed.into_iter().flatten())
    }

    /// Whether it has more than [`MAX_INDEXED_MEMBERS`] members.
    pub(super) fn has_unindexed_members(&self) -> bool {
        self.members.len() == MAX_INDEXED_MEMBERS && self.scan_unindexed_members().next().is_some()
    }

    #[cold]
    fn scan_unindexed_members(&self) -> impl Iterator<Item = MemberRange> {
        let get_range = |slice: &[u8]| -> Range<usize> {
            self.json.as_bytes().subslice_range(slice).expect("a cursor yields slices of its document").into()
        };
        JsonCursor::new(&self.json).iter_children().skip(MAX_INDEXED_MEMBERS).map(move |child| MemberRange {
            key: get_range(child.quoted_key),
            value: get_range(child.value.scan_bytes()),
            is_key_escaped: child.quoted_key.contains(&b'\\'),
        })
    }

    #[inline]
    fn has_key(&self, member: &MemberRange, key: &str) -> bool {
        if member.is_key_escaped {
            self.decode_key(member) == key
        } else {
            member.key.len() == key.len() + 2 && self.get_escaped_key(member) == key.as_bytes()
        }
    }

    fn decode_key(&self, member: &MemberRange) -> Cow<'_, str> {
        let escaped_key = self.get_escaped_key(member);
        if member.is_key_escaped {
            unescape_string(escaped_key)
        } else {
            str::from_utf8(escaped_key).expect("scanned JSON is UTF-8").into()
        }
    }

    fn get_escaped_key(&self, member: &MemberRange) -> &[u8] {
        &self.json.as_bytes()[member.key.start + 1..member.key.end - 1]
    }
}

impl Default for Object {
    fn default() -> Self {
        Self { json: Json::EMPTY_OBJECT, members: Vec::new() }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.json.fmt(formatter)
    }
}

/// Writes an object's bytes and its index together.
struct ObjectWriter<'a> {
    output: &'a mut Vec<u8>,
    /// Where the object starts in `output`.
    object_offset: usize,
    members: Vec<MemberRange>,
}

impl ObjectWriter<'_> {
    fn append_member(&mut self, escaped_key: &[u8], value: &[u8]) {
        self.output.push(if self.members.is_empty() { b'{' } else { b',' });
        let key_offset = self.output.len() - self.object_offset;
        let colon_offset = key_offset + escaped_key.len() + 2;
        for part in [b"\"", escaped_key, b"\":", value] {
            self.output.extend_from_slice(part);
        }
        if self.members.len() < MAX_INDEXED_MEMBERS {
            self.members.push(MemberRange {
                key: key_offset..colon_offset,
                value: colon_offset + 1..self.output.len() - self.object_offset,
                is_key_escaped: escaped_key.contains(&b'\\'),
            });
        }
    }

    fn close_object(self) -> Vec<MemberRange> {
        self.output.extend_from_slice(if self.members.is_empty() { b"{}" } else { b"}" });
        self.members
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_object(text: &str) -> Object {
        Json::parse_bytes(text.to_owned()).unwrap().as_object().unwrap()
    }

    #[test]
    fn lookup_decodes_keys_and_returns_the_last_duplicate() {
        let object = parse_object(r#"{"a":"first", "\u0061":"second", "b":true}"#);
        assert_eq!(object.get_str("a").as_deref(), Some("second"));
        assert_eq!((object.get_bool("b"), object.get_bool("a")), (Some(true), None));
    }

    #[test]
    fn changes_preserve_the_order_and_bytes_of_other_members() {
        let object = parse_object(r#"{"a":1,"b":[ 1e400 ],"c":2,"c":3}"#);
        let edited =
            object.with_changes(&[("d\"", Some(&Json::NULL)), ("c", None), ("a", Some(&Json::TRUE))]);
        assert_eq!(edited.as_json().as_bytes(), r#"{"a":true,"b":[ 1e400 ],"d\"":null}"#);
        assert_eq!(edited.get_member("d\""), Some(Json::NULL));
        assert_eq!(parse_object(r#"{"a":1}"#).with_changes(&[("a", None)]).into_json(), Json::EMPTY_OBJECT);
    }

    #[test]
    fn members_beyond_the_index_are_read_and_edited() {
        for member_count in [1023, 1024, 1025, 3000] {
            let mut expected =
                Value::from_iter((0..member_count).map(|index| (format!("k\"{index}"), json!([index]))));
            let object = parse_object(&format!("{expected:#}"));
            let last_key = format!("k\"{}", member_count - 1);
            assert_eq!(
                object.get_member(&last_key).unwrap().deserialize_as::<Value>().unwrap(),
                expected[&last_key]
            );
            assert!(object.iter_keys().eq(expected.as_object().unwrap().keys().map(String::as_str)));

            let edited = object.with_changes(&[(&last_key, Some(&Json::TRUE)), ("added", Some(&Json::NULL))]);
            expected[&last_key] = json!(true);
            expected["added"] = json!(null);
            assert_eq!(edited.as_json().deserialize_as::<Value>().unwrap(), expected);
            assert!(edited.contains_key("added"));
            assert_eq!(edited.get_bool(&last_key), Some(true));
        }
    }
}
