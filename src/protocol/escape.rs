//! Escapes in JSON strings. Every `escaped` parameter is the content of a validated string, without
//! its quotes.

use std::borrow::Cow;

use memchr::memchr;

/// The length of `\uXXXX`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Returns `None` unless the JSON `value` is a string.
pub(super) fn strip_quotes(value: &[u8]) -> Option<&[u8]> {
    value.strip_circumfix(b"\"", b"\"")
}

/// Decodes `escaped`. An unpaired surrogate, which JavaScript produces when it truncates a string,
/// becomes U+FFFD; serde_json would reject the whole string.
pub fn unescape_string(mut escaped: &[u8]) -> Cow<'_, str> {
    if memchr(b'\\', escaped).is_none() {
        return str::from_utf8(escaped).expect("scanned JSON is UTF-8").into();
    }
    let mut text = Vec::with_capacity(escaped.len());
    while let Some(offset) = memchr(b'\\', escaped) {
        let (character, escape_length) = decode_escape(&escaped[offset..]);
        text.extend_from_slice(&escaped[..offset]);
        text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        escaped = &escaped[offset + escape_length..];
    }
    text.extend_from_slice(escaped);
    String::from_utf8(text).expect("scanned JSON is UTF-8").into()
}

/// Encodes `text` as a JSON string, without the quotes.
pub fn escape_string(text: &str) -> Cow<'_, [u8]> {
    if text.bytes().all(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        return text.as_bytes().into();
    }
    let quoted = serde_json::Value::from(text).to_string();
    quoted.as_bytes()[1..quoted.len() - 1].to_vec().into()
}

/// The length in bytes of the decoded text.
pub fn get_unescaped_length(escaped: &[u8]) -> usize {
    split_escaped(escaped, usize::MAX).1
}

/// Returns the first offset in `escaped`, at or after `target_offset`, that splits neither a character
/// nor an escape, and the decoded length of the bytes before it.
pub fn split_escaped(escaped: &[u8], target_offset: usize) -> (usize, usize) {
    let is_continuation_byte = |byte: &u8| byte & 0xc0 == 0x80;
    let mut split_offset = target_offset.min(escaped.len());
    while escaped.get(split_offset).is_some_and(is_continuation_byte) {
        split_offset += 1;
    }
    let mut offset = 0;
    let mut overhead_bytes = 0;
    while let Some(distance) = memchr(b'\\', &escaped[offset..split_offset]) {
        let (character, escape_length) = decode_escape(&escaped[offset + distance..]);
        overhead_bytes += escape_length - character.len_utf8();
        offset += distance + escape_length;
        split_offset = split_offset.max(offset);
    }
    (split_offset, split_offset - overhead_bytes)
}

/// The number of bytes that serde_json writes for `character` in a string.
pub fn get_escaped_length(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        ..' ' => UNICODE_ESCAPE_BYTES,
        _ => character.len_utf8(),
    }
}

/// Decodes the escape at the start of `bytes`, and returns the character and the escape's length.
fn decode_escape(bytes: &[u8]) -> (char, usize) {
    let parse_code_unit = |offset: usize| {
        let digits = bytes.get(offset..offset + UNICODE_ESCAPE_BYTES)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match bytes[1] {
        b'n' => ('\n', 2),
        b'r' => ('\r', 2),
        b't' => ('\t', 2),
        b'b' => ('\u{8}', 2),
        b'f' => ('\u{c}', 2),
        b'u' => {
            // A surrogate pair is two consecutive escapes.
            let code_units = [0, UNICODE_ESCAPE_BYTES].into_iter().map_while(parse_code_unit);
            match char::decode_utf16(code_units).next() {
                Some(Ok(character)) => (character, UNICODE_ESCAPE_BYTES * character.len_utf16()),
                _ => (char::REPLACEMENT_CHARACTER, UNICODE_ESCAPE_BYTES),
            }
        }
        other => (char::from(other), 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_round_trips_with_the_predicted_lengths() {
        let text = "a\"\\\n\u{1}é🦀";
        let escaped = escape_string(text);
        assert_eq!(unescape_string(&escaped), text);
        assert_eq!(escaped.len(), text.chars().map(get_escaped_length).sum::<usize>());
        assert_eq!(get_unescaped_length(&escaped), text.len());
    }

    #[test]
    fn unpaired_surrogate_becomes_the_replacement_character() {
        assert_eq!(unescape_string(br"\ud83e\udd80 \ud83e\u0041 \udd80"), "🦀 \u{fffd}A \u{fffd}");
    }

    #[test]
    fn split_moves_to_the_end_of_a_character_or_escape() {
        let escaped = r"é\ud83e\udd80z".as_bytes();
        let splits = [0, 1, 3, 8, 99].map(|offset| split_escaped(escaped, offset));
        assert_eq!(splits, [(0, 0), (2, 2), (14, 6), (14, 6), (15, 7)]);
    }
}
