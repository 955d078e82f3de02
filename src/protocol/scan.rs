//! A JSON scanner that validates its input and returns the byte range of each value. It decodes nothing.

use std::ops::Range;

use wide::u8x16;

use super::limits::MAX_DEPTH;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("invalid JSON at byte {0}")]
    Unexpected(usize),
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("JSON is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
}

pub(super) type ScanResult<T = ()> = Result<T, SyntaxError>;

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    offset: usize,
    depth: usize,
    had_escape: bool,
}

impl<'a> Scanner<'a> {
    /// The scanner does not validate UTF-8; call [`check_utf8`] for that.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, depth: 0, had_escape: false }
    }

    /// Skips white space, and returns the next byte without consuming it.
    pub fn peek_byte(&mut self) -> Option<u8> {
        while matches!(self.bytes.get(self.offset), Some(b' ' | b'\n' | b'\r' | b'\t')) {
            self.offset += 1;
        }
        self.bytes.get(self.offset).copied()
    }

    /// Whether the most recently scanned string contained an escape.
    pub fn had_escape(&self) -> bool {
        self.had_escape
    }

    /// Fails unless only white space remains.
    pub fn expect_end(&mut self) -> ScanResult {
        if self.peek_byte().is_none() { Ok(()) } else { self.report_unexpected_byte() }
    }

    pub fn scan_value(&mut self) -> ScanResult<Range<usize>> {
        let first_byte = self.peek_byte();
        let start = self.offset;
        match first_byte {
            Some(b'"') => self.scan_string()?,
            Some(b'{') => return self.scan_object(|scanner, _| scanner.scan_value().map(drop)),
            Some(b'[') => return self.scan_container(b'[', b']', |scanner| scanner.scan_value().map(drop)),
            Some(b't') => self.expect_literal(b"true")?,
            Some(b'f') => self.expect_literal(b"false")?,
            Some(b'n') => self.expect_literal(b"null")?,
            _ => self.scan_number()?,
        }
        Ok(start..self.offset)
    }

    /// Calls `scan_member_value` with the range of each quoted key. It must consume the member's value.
    pub fn scan_object(
        &mut self,
        mut scan_member_value: impl FnMut(&mut Self, Range<usize>) -> ScanResult,
    ) -> ScanResult<Range<usize>> {
        self.scan_container(b'{', b'}', |scanner| {
            if scanner.peek_byte() != Some(b'"') {
                return scanner.report_unexpected_byte();
            }
            let key_start = scanner.offset;
            scanner.scan_string()?;
            let key_range = key_start..scanner.offset;
            scanner.expect_byte(b':')?;
            scan_member_value(scanner, key_range)
        })
    }

    fn scan_container(
        &mut self,
        opening_bracket: u8,
        closing_bracket: u8,
        mut scan_element: impl FnMut(&mut Self) -> ScanResult,
    ) -> ScanResult<Range<usize>> {
        self.expect_byte(opening_bracket)?;
        let start = self.offset - 1;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        if self.peek_byte() != Some(closing_bracket) {
            scan_element(self)?;
            while self.peek_byte() == Some(b',') {
                self.offset += 1;
                scan_element(self)?;
            }
        }
        self.expect_byte(closing_bracket)?;
        self.depth -= 1;
        Ok(start..self.offset)
    }

    /// The current byte must be the opening quote.
    fn scan_string(&mut self) -> ScanResult {
        self.offset += 1;
        self.had_escape = false;
        loop {
            self.offset += count_plain_bytes(&self.bytes[self.offset..]);
            let escape_length = match &self.bytes[self.offset..] {
                [b'"', ..] => {
                    self.offset += 1;
                    return Ok(());
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', rest @ ..]
                    if rest.len() >= 4 && rest[..4].iter().all(u8::is_ascii_hexdigit) =>
                {
                    6
                }
                _ => return self.report_unexpected_byte(),
            };
            self.offset += escape_length;
            self.had_escape = true;
        }
    }

    fn scan_number(&mut self) -> ScanResult {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.scan_digits()?;
        }
        if self.skip_one_of(b".") {
            self.scan_digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.scan_digits()?;
        }
        Ok(())
    }

    fn scan_digits(&mut self) -> ScanResult {
        let digit_count = self.bytes[self.offset..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.offset += digit_count;
        if digit_count == 0 { self.report_unexpected_byte() } else { Ok(()) }
    }

    /// Consumes the next byte if it is in `candidates`, and returns whether it was.
    fn skip_one_of(&mut self, candidates: &[u8]) -> bool {
        let is_match = self.bytes.get(self.offset).is_some_and(|byte| candidates.contains(byte));
        self.offset += usize::from(is_match);
        is_match
    }

    fn expect_literal(&mut self, literal: &[u8]) -> ScanResult {
        if !self.bytes[self.offset..].starts_with(literal) {
            return self.report_unexpected_byte();
        }
        self.offset += literal.len();
        Ok(())
    }

    /// Skips white space first.
    fn expect_byte(&mut self, byte: u8) -> ScanResult {
        self.peek_byte();
        self.expect_literal(&[byte])
    }

    fn report_unexpected_byte<T>(&self) -> ScanResult<T> {
        Err(SyntaxError::Unexpected(self.offset))
    }
}

pub(super) fn check_utf8(bytes: &[u8]) -> ScanResult {
    simdutf8::basic::from_utf8(bytes).map(drop).map_err(|_| SyntaxError::NotUtf8)
}

/// The number of bytes before the first quote, backslash or control character.
///
/// Strings make up nearly all of a large result, so this loop dominates the cost of forwarding one.
#[inline]
fn count_plain_bytes(bytes: &[u8]) -> usize {
    let (blocks, remainder) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let is_control = block.min(u8x16::splat(0x1f)).simd_eq(block);
        let is_special = is_control | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'));
        let special_bits = is_special.to_bitmask();
        if special_bits != 0 {
            return index * 16 + special_bits.trailing_zeros() as usize;
        }
    }
    blocks.len() * 16 + remainder.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan_document(text: &str) -> ScanResult<Range<usize>> {
        let mut scanner = Scanner::new(text.as_bytes());
        let range = scanner.scan_value()?;
        scanner.expect_end().map(|()| range)
    }

    #[test]
    fn range_excludes_surrounding_white_space() {
        assert_eq!(scan_document("\n {\"a\": [-0.5e+3, null]}\t"), Ok(2..24));
    }

    #[test]
    fn reports_the_offset_of_the_first_invalid_byte() {
        for (text, offset) in [
            ("", 0),
            ("01", 1),
            ("1.", 2),
            ("[1,]", 3),
            ("{1:2}", 1),
            ("tru", 0),
            (r#""\u12g4""#, 1),
            ("\"a\n\"", 2),
        ] {
            assert_eq!(scan_document(text), Err(SyntaxError::Unexpected(offset)), "{text}");
        }
    }

    #[test]
    fn limits_the_nesting_depth() {
        let scan_nested_arrays = |depth| scan_document(&("[".repeat(depth) + &"]".repeat(depth)));
        assert_eq!(scan_nested_arrays(MAX_DEPTH), Ok(0..2 * MAX_DEPTH));
        assert_eq!(scan_nested_arrays(MAX_DEPTH + 1), Err(SyntaxError::TooDeep));
    }

    #[test]
    fn finds_a_special_byte_at_every_offset_of_a_block() {
        for special_byte in [b'"', b'\\', 0, 0x1f] {
            for offset in 0..40 {
                let mut bytes = [0xc3; 40];
                bytes[offset] = special_byte;
                assert_eq!(count_plain_bytes(&bytes), offset);
            }
        }
    }
}
