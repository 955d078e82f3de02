//! Splits text into the terms that lexical search compares.

use rust_stemmers::{Algorithm, Stemmer};

/// English function words, in sorted order.
const STOP_WORDS: [&str; 34] = [
    "a", "an", "and", "are", "as", "at", "be", "by", "can", "do", "for", "from", "how", "i", "in", "into",
    "is", "it", "its", "me", "my", "of", "on", "or", "that", "the", "their", "this", "to", "what", "which",
    "with", "you", "your",
];

/// The words of `text`, without stop words.
pub fn extract_terms(text: &str) -> Vec<String> {
    let mut words = split_words(text);
    words.retain(|word| STOP_WORDS.binary_search(&word.as_str()).is_err());
    words
}

/// Splits at punctuation and at changes of case, and converts to lower case. Text in a script that is written
/// without spaces yields each character and each pair of adjacent characters.
pub fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut previous = ' ';
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let is_boundary = !character.is_alphanumeric()
            || is_unspaced_script(character)
            || starts_camel_case_word(previous, character, characters.as_str());
        if is_boundary && !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
        if is_unspaced_script(character) {
            words.push(character.into());
            if is_unspaced_script(previous) {
                words.push(String::from_iter([previous, character]));
            }
        } else if character.is_alphanumeric() {
            word.extend(character.to_lowercase());
        }
        previous = character;
    }
    if !word.is_empty() {
        words.push(word);
    }
    words
}

/// `following_text` is the text after `character`.
fn starts_camel_case_word(previous: char, character: char, following_text: &str) -> bool {
    if !character.is_uppercase() {
        return false;
    }
    // `HTTPServer` is two words, but the plural `URLs` is one.
    let after_plural_suffix = following_text.strip_prefix('s').unwrap_or(following_text);
    let ends_acronym = previous.is_uppercase() && after_plural_suffix.starts_with(char::is_lowercase);
    previous.is_lowercase() || previous.is_numeric() || ends_acronym
}

/// Thai, kana, Han and Hangul.
fn is_unspaced_script(character: char) -> bool {
    matches!(
        u32::from(character),
        0x0e00..=0x0e7f | 0x3040..=0x30ff | 0x3400..=0x9fff | 0xac00..=0xd7af | 0xf900..=0xfaff | 0x20000..=0x2ffff
    )
}

pub fn stem_word(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_at_punctuation_and_case_changes() {
        assert_eq!(split_words("get_issue-v2.List"), ["get", "issue", "v2", "list"]);
        assert_eq!(split_words("startHTTPServer"), ["start", "http", "server"]);
        assert_eq!(split_words("listURLs APIUsage"), ["list", "urls", "api", "usage"]);
    }

    #[test]
    fn unspaced_scripts_yield_unigrams_and_bigrams() {
        assert_eq!(split_words("get天气x"), ["get", "天", "气", "天气", "x"]);
    }

    #[test]
    fn stop_words_are_removed() {
        assert!(STOP_WORDS.is_sorted());
        assert_eq!(extract_terms("How do I read a file"), ["read", "file"]);
    }
}
