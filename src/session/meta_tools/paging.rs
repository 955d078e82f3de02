//! Builds one page of a stored result: a JSON header block, and a block with the page's text.

use base64::Engine;
use serde_json::{Value, json};

use super::error::{MetaToolError, MetaToolResult};
use crate::protocol::Object;
use crate::proxy::tool_result::{ENVELOPE_BYTES, build_text_result};
use crate::query_pool::QueryBudget;
use crate::spool::page::{PageBuffer, truncate_page};
use crate::spool::{ResultContent, ResultRecord, ResultStore, Selection};

/// The longest UTF-8 character. A read starts at the character that contains the cursor.
const MAX_CHARACTER_BYTES: usize = 4;

pub struct PageRequest {
    /// The byte offset at which the page starts.
    pub cursor: usize,
    /// The limit for the whole response.
    pub max_bytes: usize,
}

struct PageHeader {
    /// The length of everything that is being paged.
    total_bytes: usize,
    match_count: Option<usize>,
}

impl PageRequest {
    pub fn read_text_page(&self, results: &ResultStore, record: &ResultRecord) -> MetaToolResult {
        let header = PageHeader { total_bytes: record.text_bytes, match_count: None };
        let page_bytes = self.compute_page_bytes(&header)?;
        let (start, text) = results.read_text_range(record, self.cursor, page_bytes + MAX_CHARACTER_BYTES)?;
        let page = truncate_page(&text, page_bytes);
        Ok(header.build_page(start + page.len(), page))
    }

    /// The upstream's exact bytes, in base64.
    pub fn read_raw_page(&self, results: &ResultStore, record: &ResultRecord) -> MetaToolResult {
        let header = PageHeader { total_bytes: record.raw_bytes, match_count: None };
        let decoded_bytes = self.compute_page_bytes(&header)? / 4 * 3;
        let end = record.raw_bytes.min(self.cursor + decoded_bytes);
        let bytes = results.read_raw_range(record.id, self.cursor..end)?;
        Ok(header.build_page(end, &base64::engine::general_purpose::STANDARD.encode(bytes)))
    }

    pub fn build_selection_page(
        &self,
        selection: &Selection,
        content: &ResultContent,
        budget: &QueryBudget,
    ) -> MetaToolResult {
        let mut output = PageBuffer::new(self.cursor, self.max_bytes);
        let match_count = selection.write_matches(content, budget, &mut output)?;
        let header = PageHeader { total_bytes: output.get_total_bytes(), match_count: Some(match_count) };
        let (start, text) = output.get_retained_text();
        let page = truncate_page(text, self.compute_page_bytes(&header)?);
        Ok(header.build_page(start + page.len(), page))
    }

    /// The space for the page's text beside the longest form of `header`.
    fn compute_page_bytes(&self, header: &PageHeader) -> Result<usize, MetaToolError> {
        let total_bytes = header.total_bytes;
        if self.cursor > total_bytes {
            return Err(MetaToolError::Usage(format!(
                "`cursor` is past the end, which is at {total_bytes}; use 0 or a nextCursor"
            )));
        }
        // Four digits are as long as `null`.
        let longest_header = header.to_json(Some(total_bytes.max(1000)));
        let empty_page = build_text_result([longest_header.to_string(), String::new()]);
        Ok(self.max_bytes - ENVELOPE_BYTES - empty_page.as_json().get_size_bytes())
    }
}

impl PageHeader {
    /// `end` is the offset after `text`.
    fn build_page(&self, end: usize, text: &str) -> Object {
        let next_cursor = Some(end).filter(|end| *end != self.total_bytes);
        build_text_result([self.to_json(next_cursor).to_string(), text.into()])
    }

    fn to_json(&self, next_cursor: Option<usize>) -> Value {
        let mut header = json!({"status": "ok", "nextCursor": next_cursor, "done": next_cursor.is_none(), "totalBytes": self.total_bytes});
        if let Some(match_count) = self.match_count {
            header["matches"] = match_count.into();
        }
        header
    }
}
