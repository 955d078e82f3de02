//! The part of a tool's result that a model reads as text.

use std::borrow::Cow;

use bytes::Bytes;

use crate::protocol::{Json, Object, get_unescaped_length, unescape_string};

/// A slice of the result's JSON bytes.
pub(super) struct TextSpan {
    pub bytes: Bytes,
    /// Whether `bytes` is the inside of a JSON string. Otherwise it is JSON whose source is the text.
    pub is_escaped: bool,
}

pub struct ResultContent {
    /// The text is these spans, decoded and joined by `\n`.
    pub(super) spans: Vec<TextSpan>,
    pub structured: Option<Json>,
    /// The `content` array, if it has a block that is not text.
    mixed_blocks: Option<Json>,
    pub text_bytes: usize,
    /// Whether the text ends with the JSON of `structuredContent`.
    pub with_structured: bool,
}

impl ResultContent {
    /// Appends `structuredContent` to the text if there is no other text, or if only it exceeds `budget`. If both
    /// exceed it, the text is assumed to have the same information, as the specification recommends.
    pub fn from_result(result: &Object, budget: Option<usize>) -> Self {
        let content = Self::parse_result(result, false);
        let exceeds_budget = |byte_count| budget.is_some_and(|budget| byte_count > budget);
        let needs_structured = content.structured.as_ref().is_some_and(|json| {
            content.text_bytes == 0
                || (exceeds_budget(json.get_size_bytes()) && !exceeds_budget(content.text_bytes))
        });
        if needs_structured { Self::parse_result(result, true) } else { content }
    }

    pub fn parse_result(result: &Object, with_structured: bool) -> Self {
        let (mut spans, mut has_other_blocks) = (Vec::new(), false);
        for block in result.iter_items("content").filter_map(|block| block.as_object()) {
            match get_escaped_text(&block) {
                Some(bytes) if bytes.is_empty() => {}
                Some(bytes) => spans.push(TextSpan { bytes, is_escaped: true }),
                None => has_other_blocks = true,
            }
        }
        let structured = result.get_member("structuredContent").filter(|json| !json.is_null());
        if with_structured && let Some(json) = &structured {
            spans.push(TextSpan { bytes: json.as_bytes().clone(), is_escaped: false });
        }
        let get_text_length = |span: &TextSpan| {
            if span.is_escaped { get_unescaped_length(&span.bytes) } else { span.bytes.len() }
        };
        let text_bytes = spans.iter().map(get_text_length).sum::<usize>() + spans.len().saturating_sub(1);
        let mixed_blocks = result.get_member("content").filter(|_| has_other_blocks);
        Self { spans, structured, mixed_blocks, text_bytes, with_structured }
    }

    /// The blocks that are not text, in order.
    pub fn iter_other_blocks(&self) -> impl Iterator<Item = Object> {
        let blocks =
            self.mixed_blocks.iter().flat_map(Json::iter_items).filter_map(|block| block.as_object());
        blocks.filter(|block| get_escaped_text(block).is_none())
    }

    /// Each part of the text that is a JSON array or object. A part is decoded when it is reached.
    pub(super) fn iter_text_documents(&self) -> impl Iterator<Item = Json> {
        self.spans.iter().filter_map(|span| match decode_span(&span.bytes, span.is_escaped) {
            text if !text.trim_start().starts_with(['{', '[']) => None,
            Cow::Borrowed(_) => Json::parse_bytes(span.bytes.clone()).ok(),
            Cow::Owned(text) => Json::parse_bytes(text).ok(),
        })
    }

    /// `structuredContent`, unless it is part of the text.
    pub(super) fn get_separate_structured(&self) -> Option<Json> {
        self.structured.clone().filter(|_| !self.with_structured)
    }

    /// The text of each block.
    pub fn iter_text_parts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.spans.iter().map(|span| decode_span(&span.bytes, span.is_escaped))
    }

    pub fn join_text(&self) -> String {
        match &self.spans[..] {
            [span] => decode_span(&span.bytes, span.is_escaped).into_owned(),
            _ => self.iter_text_parts().collect::<Vec<_>>().join("\n"),
        }
    }
}

/// The inside of the JSON string that a text block or an embedded text resource holds.
fn get_escaped_text(block: &Object) -> Option<Bytes> {
    let text = match &*block.get_str("type")? {
        "text" => block.get_member("text")?,
        "resource" => block.get_object("resource")?.get_member("text")?,
        _ => return None,
    };
    Some(text.as_bytes().slice_ref(text.as_escaped_str()?))
}

pub(super) fn decode_span(bytes: &[u8], is_escaped: bool) -> Cow<'_, str> {
    if is_escaped { unescape_string(bytes) } else { String::from_utf8_lossy(bytes) }
}
