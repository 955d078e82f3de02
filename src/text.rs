//! Small helpers for text that people and models read.

use std::borrow::Cow;
use std::fmt::Display;

/// The lowest similarity, from 0 to about 1, at which a candidate is suggested.
const MIN_SIMILARITY: f64 = 0.75;
/// Bounds the cost of comparing an arbitrarily long input.
const MAX_COMPARED_BYTES: usize = 128;

/// The candidate of which `input` is most likely a misspelling, ignoring case.
pub fn find_closest_match<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = truncate_bytes(input, MAX_COMPARED_BYTES).to_lowercase();
    // Jaro-Winkler tolerates a wrong suffix, and Damerau-Levenshtein a typo in a short word.
    let compute_similarity = |candidate: &str| {
        let edit_similarity = strsim::normalized_damerau_levenshtein(&input, candidate) + 0.1;
        strsim::jaro_winkler(&input, candidate).max(edit_similarity)
    };
    candidates
        .into_iter()
        .map(|candidate| (compute_similarity(&candidate.to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map(|(_, candidate)| candidate)
}

/// The error message for a `name` that is not among `known_names`. `kind` is a noun, such as `server`.
pub fn format_unknown_name<'a>(
    kind: &str,
    name: &str,
    known_names: impl IntoIterator<Item = &'a str>,
) -> String {
    let known_names: Vec<_> = known_names.into_iter().collect();
    if known_names.is_empty() {
        return format!("unknown {kind} `{name}`; there are none yet");
    }
    let suggestion = match find_closest_match(name, known_names.iter().copied()) {
        Some(closest_name) => format!("; did you mean `{closest_name}`?"),
        None => String::new(),
    };
    format!("unknown {kind} `{name}`{suggestion} (known: {})", join_with_commas(known_names))
}

pub fn join_with_commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Removes the U+FEFF that some Windows editors write at the start of a UTF-8 file.
pub fn strip_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// `1 tool`, `2 tools`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Shortens `text` to `max_bytes`, including the `…` that marks the truncation.
pub fn truncate_bytes(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let end_index = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end_index]).into()
}

/// Escapes control characters and bidirectional overrides, which a terminal would interpret. Newlines and tabs are
/// kept, and CRLF becomes LF.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| match character {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    };
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default())
        } else {
            escaped.push(character)
        }
    }
    escaped.into()
}

/// Trims `text`, and replaces each run of whitespace with one space.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Quotes `argument` if a POSIX shell would otherwise split or expand it.
pub fn quote_shell_arg(argument: &str) -> Cow<'_, str> {
    let quote = |text| shlex::Quoter::new().allow_nul(true).quote(text).expect("only a NUL byte is an error");
    // shlex also quotes commas, which are special only inside braces. A plain list reads better without quotes.
    if argument.split(',').all(|item| quote(item) == item) {
        return argument.into();
    }
    quote(argument)
}

/// `950`, `12.3k`, `4.5M`.
pub fn format_compact_number(number: u64) -> String {
    for (divisor, suffix) in [(1e9, "G"), (1e6, "M"), (1e3, "k")] {
        // Each threshold is the lowest value that rounds up to 100 or to 1.
        match number as f64 / divisor {
            scaled @ 99.95.. => return format!("{scaled:.0}{suffix}"),
            scaled @ 0.9995.. => return format!("{}{suffix}", (scaled * 10.0).round() / 10.0),
            _ => {}
        }
    }
    number.to_string()
}

/// Escapes `text` and puts it on one line, for a table cell.
pub fn sanitize_cell(text: &str) -> String {
    collapse_whitespace(&escape_control_characters(text))
}

/// The number of terminal columns that `text` occupies.
pub fn get_display_width(text: &str) -> usize {
    textwrap::core::display_width(text)
}

/// Shortens `text` to `max_width` terminal columns, including the `…` that marks the truncation.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    if get_display_width(text) <= max_width {
        return text.into();
    }
    let prefix = textwrap::core::Word::from(text).break_apart(max_width.saturating_sub(1)).next();
    format!("{}…", prefix.map_or("", |prefix| prefix.word))
}

/// Breaks `text` into lines of at most `max_width` terminal columns, at spaces where possible.
pub fn wrap_lines(text: &str, max_width: usize) -> Vec<Cow<'_, str>> {
    let options =
        textwrap::Options::new(max_width.max(1)).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_similar_names() {
        assert_eq!(find_closest_match("GitHbu", ["files", "github"]), Some("github"));
        assert_eq!(find_closest_match("zzz", ["files", "github"]), None);
    }

    #[test]
    fn truncation_respects_character_boundaries_and_width() {
        assert_eq!(truncate_bytes("abcdef", 6), "abcdef");
        assert_eq!(truncate_bytes("ééééé", 6), "é…");
        assert_eq!(truncate_to_width("日本語です", 6), "日本…");
    }

    #[test]
    fn escapes_terminal_controls_but_not_newlines() {
        assert_eq!(escape_control_characters("a\x1b[2J\u{202e}\r\n\tb"), "a\\u{1b}[2J\\u{202e}\n\tb");
    }

    #[test]
    fn quoted_argument_reaches_shell_unchanged() {
        for argument in ["", "a b", "it's", "$HOME", "github:*", "{a,b}", "a,,b", "`echo x`", "~", "é\n\\\""]
        {
            let script = format!("printf '[%s]' {}", quote_shell_arg(argument));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{argument}]"));
        }
        assert_eq!(quote_shell_arg("files:read,github"), "files:read,github");
    }

    #[test]
    fn compact_number_rounds_into_next_unit() {
        let formatted =
            [999, 1000, 12_340, 99_960, 999_499, 999_600, 4_500_000_000].map(format_compact_number);
        assert_eq!(formatted, ["999", "1k", "12.3k", "100k", "999k", "1M", "4.5G"]);
    }
}
