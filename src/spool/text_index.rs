//! Maps a result's text onto its stored JSON bytes. So the result is stored once, and the cost of a page depends
//! neither on its offset nor on the result's size.

use std::ops::Range;

use super::content::{ResultContent, decode_span};
use super::record::{CallId, ResultRecord};
use crate::protocol::split_escaped;
use crate::store::blobs::{self, BlobId, BlobStore, encode_blob_key};
use crate::store::{Result, Store, StoreError, Table, TableRange, WriteBatch, get_prefix_range, tables};

/// The number of JSON bytes that one segment covers.
const SEGMENT_BYTES: usize = 32 << 10;

#[derive(bincode::Encode, bincode::Decode)]
struct TextSegment {
    raw_range: Range<usize>,
    /// Whether the bytes are the inside of a JSON string.
    is_escaped: bool,
    /// Whether the text continues with a `\n` and the next block.
    ends_block: bool,
}

pub struct TextIndex {
    /// By call id and offset in the text.
    segments: Table<TextSegment>,
}

impl TextIndex {
    pub fn open_index(store: &Store) -> Self {
        Self { segments: store.open_table(tables::RESULT_SEGMENTS) }
    }

    /// Adds the segments of `content` to `batch`. `content` must have been parsed from `raw_result`.
    pub fn stage_segments(
        &self,
        batch: &mut WriteBatch,
        id: CallId,
        raw_result: &[u8],
        content: &ResultContent,
    ) {
        let mut text_offset = 0;
        for (span_index, span) in content.spans.iter().enumerate() {
            let mut remaining_bytes = &span.bytes[..];
            while !remaining_bytes.is_empty() {
                let (raw_length, unescaped_length) = split_escaped(remaining_bytes, SEGMENT_BYTES);
                let raw_start =
                    raw_result.subslice_range(remaining_bytes).expect("a span is part of the result").start;
                remaining_bytes = &remaining_bytes[raw_length..];
                let segment = TextSegment {
                    raw_range: raw_start..raw_start + raw_length,
                    is_escaped: span.is_escaped,
                    ends_block: remaining_bytes.is_empty() && span_index + 1 < content.spans.len(),
                };
                self.segments.stage_put(batch, encode_blob_key(id.0, text_offset), &segment);
                let text_length = if span.is_escaped { unescaped_length } else { raw_length };
                text_offset += text_length + usize::from(segment.ends_block);
            }
        }
    }

    /// Reads the text from the character that contains byte `offset`, to at least `length` bytes after `offset` or to
    /// its end. Returns the offset of that character, and the text.
    pub fn read_text(
        &self,
        blobs: &BlobStore,
        record: &ResultRecord,
        offset: usize,
        length: usize,
    ) -> Result<(usize, String)> {
        let encode_key = |text_offset| encode_blob_key(record.id.0, text_offset);
        let first_segment = self.segments.scan_reverse(encode_key(0)..encode_key(offset + 1)).next();
        let Some((first_key, _)) = first_segment.transpose()? else {
            return if record.text_bytes == 0 {
                Ok((offset, String::new()))
            } else {
                Err(StoreError::Removed)
            };
        };
        let text_start = first_key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes) as usize);
        let end_offset = offset.saturating_add(length);
        let mut text = String::new();
        for entry in self.segments.scan_range(first_key..encode_key(end_offset)) {
            let (_, segment) = entry?;
            text += &decode_span(&blobs.read_range(record.id.0, segment.raw_range)?, segment.is_escaped);
            if segment.ends_block {
                text.push('\n');
            }
        }
        if text_start + text.len() < record.text_bytes.min(end_offset) {
            return Err(StoreError::Removed);
        }
        let skipped_bytes = text.floor_char_boundary(offset - text_start);
        text.drain(..skipped_bytes);
        Ok((text_start + skipped_bytes, text))
    }

    pub fn has_segments(&self, id: CallId) -> Result<bool> {
        Ok(self.segments.get_record(encode_blob_key(id.0, 0))?.is_some())
    }

    /// The ids of the results that have a segment.
    pub fn list_ids(&self) -> Result<Vec<BlobId>> {
        blobs::list_blob_ids(&self.segments)
    }

    pub fn select_segments(&self, id: CallId) -> TableRange {
        self.segments.select_range(get_prefix_range(&id.0))
    }
}
