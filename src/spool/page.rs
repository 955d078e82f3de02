//! Where a page of text ends, and a buffer that holds one page of a longer text.

use std::fmt;
use std::ops::Range;

use crate::protocol::get_escaped_length;

/// The longest prefix of `text` that takes at most `max_bytes` inside a JSON string, but at least one character. It
/// ends at a line end if there is one in its last quarter.
pub fn truncate_page(text: &str, max_bytes: usize) -> &str {
    let mut escaped_bytes = 0;
    let exceeds_limit = |(offset, character): &(usize, char)| {
        escaped_bytes += get_escaped_length(*character);
        escaped_bytes > max_bytes && *offset > 0
    };
    let Some((end, _)) = text.char_indices().find(exceeds_limit) else { return text };
    match text[..end].rfind('\n') {
        Some(line_end) if line_end >= end - end / 4 => &text[..=line_end],
        _ => &text[..end],
    }
}

/// Receives a query's whole output, and retains only the part that one page needs.
pub struct PageBuffer {
    /// The byte range of the output to retain. It is widened to character boundaries.
    window: Range<usize>,
    text: String,
    /// The offset of `text` in the output.
    text_offset: usize,
    total_bytes: usize,
}

impl PageBuffer {
    /// Retains at least `page_bytes` bytes, from the character that contains byte `cursor`.
    pub fn new(cursor: usize, page_bytes: usize) -> Self {
        let window = cursor..cursor.saturating_add(page_bytes);
        Self { window, text: String::new(), text_offset: cursor, total_bytes: 0 }
    }

    pub fn push_text(&mut self, text: &str) {
        let offset = self.total_bytes;
        self.total_bytes += text.len();
        if self.total_bytes <= self.window.start || offset >= self.window.end {
            return;
        }
        let start = text.floor_char_boundary(self.window.start.saturating_sub(offset));
        let end = text.ceil_char_boundary(self.window.end - offset);
        self.text_offset = self.text_offset.min(offset + start);
        self.text.push_str(&text[start..end]);
    }

    pub fn get_total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// The retained text, after its offset in the output.
    pub fn get_retained_text(&self) -> (usize, &str) {
        (self.text_offset, &self.text)
    }
}

impl fmt::Write for PageBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_text(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_counts_escapes_and_prefers_a_late_line_end() {
        assert_eq!(truncate_page("a\"b\"c", 4), "a\"b");
        assert_eq!(truncate_page("abcdefgh\nijkl", 11), "abcdefgh\n");
        assert_eq!(truncate_page("a\nbcdefghijkl", 11), "a\nbcdefghi");
        assert_eq!(truncate_page("🦀🦀", 1), "🦀");
    }

    #[test]
    fn buffer_retains_whole_characters_of_its_window() {
        let mut buffer = PageBuffer::new(3, 3);
        for text in ["ab", "éc", "éd", "ef"] {
            buffer.push_text(text);
        }
        assert_eq!((buffer.get_retained_text(), buffer.get_total_bytes()), ((2, "écé"), 10));
    }
}
