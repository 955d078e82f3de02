//! A BM25F index over each tool's name, description and parameters, and the config's description of it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::document::{FIELD_COUNT, NAME_FIELD_INDEX, SearchDocument};
use super::tokenizer::{extract_terms, stem_word};
use crate::catalog::tool::Tool;
use crate::config::Config;

/// Term frequency saturation.
const BM25_K1: f32 = 2.0;
/// Field length normalization.
const BM25_B: f32 = 0.5;
/// What a match of the unstemmed term adds to the match of its stem. It separates `get_issue` from `get_issues`.
const EXACT_FORM_WEIGHT: f32 = 0.5;
/// The weight of a term that matches only after spelling correction.
const TYPO_WEIGHT: f32 = 0.7;
/// The lengths of the terms whose spelling is corrected.
const CORRECTED_TERM_LENGTHS: RangeInclusive<usize> = 4..=24;
/// The relative gain of a tool whose whole name is in the query. It ranks a plain tool above its variants.
const WHOLE_NAME_BOOST: f32 = 0.4;
/// Queries start with the action and end with details, so each term weighs slightly less than the one before.
const POSITION_DECAY: f32 = 0.05;

/// Each document is a tool, identified by its index in the slice from which the index was built.
pub struct Bm25Index {
    document_count: usize,
    term_postings: HashMap<String, Postings>,
    stem_postings: HashMap<String, Postings>,
    /// By stem. Each weight is the fraction of the tool name's terms that have this stem.
    name_postings: HashMap<String, Postings>,
}

/// The documents that contain one term, sorted by index.
#[derive(Default)]
struct Postings(Vec<Posting>);

#[derive(Clone, Copy)]
struct Posting {
    document_index: u32,
    /// The term's weighted frequency, which `convert_to_scores` replaces with its BM25 score.
    weight: f32,
}

struct TokenizedField {
    terms: Vec<String>,
    weight: f32,
}

impl Bm25Index {
    pub fn new(config: &Config, tools: &[Arc<Tool>]) -> Self {
        let tokenize_tool = |tool: &Arc<Tool>| {
            let fields = SearchDocument::from_tool(config, tool).build_fields();
            fields.map(|field| TokenizedField { terms: extract_terms(&field.text), weight: field.weight })
        };
        let documents = Vec::from_iter(tools.iter().map(tokenize_tool));
        // Empty fields do not count toward the average.
        let average_lengths: [f32; FIELD_COUNT] = std::array::from_fn(|field_index| {
            let lengths =
                documents.iter().map(|fields| fields[field_index].terms.len()).filter(|length| *length > 0);
            lengths.clone().sum::<usize>() as f32 / lengths.count().max(1) as f32
        });

        let mut term_postings = HashMap::<String, Postings>::default();
        let mut name_postings = HashMap::<String, Postings>::default();
        for (fields, document_index) in documents.into_iter().zip(0..) {
            let name_terms = &fields[NAME_FIELD_INDEX].terms;
            for term in name_terms {
                let name_fraction = 1.0 / name_terms.len() as f32;
                name_postings
                    .entry(stem_word(term))
                    .or_default()
                    .add_frequency(document_index, name_fraction);
            }
            for (field, average_length) in fields.into_iter().zip(average_lengths) {
                let length_norm = 1.0 - BM25_B + BM25_B * field.terms.len() as f32 / average_length;
                let frequency = field.weight / length_norm;
                for term in field.terms {
                    term_postings.entry(term).or_default().add_frequency(document_index, frequency);
                }
            }
        }
        let mut stem_postings = HashMap::<String, Postings>::default();
        for (term, postings) in &term_postings {
            stem_postings.entry(stem_word(term)).or_default().0.extend(&postings.0);
        }
        for postings in term_postings.values_mut().chain(stem_postings.values_mut()) {
            postings.convert_to_scores(tools.len());
        }
        Self { document_count: tools.len(), term_postings, stem_postings, name_postings }
    }

    /// The score of each document, which is zero if it shares no term with `query`.
    pub fn score_query(&self, query: &str) -> Vec<f32> {
        let mut scores = vec![0.0; self.document_count];
        let mut name_fractions = vec![0.0; self.document_count];
        let mut seen_stems = Vec::new();
        for (position, term) in self.parse_query(query).iter().enumerate() {
            let position_weight = 1.0 / (1.0 + POSITION_DECAY * position as f32);
            if let Some(postings) = self.term_postings.get(term) {
                postings.accumulate_scores(EXACT_FORM_WEIGHT * position_weight, &mut scores);
            }
            if let Some((stem, match_weight)) = self.find_indexed_stem(term)
                && !seen_stems.contains(&stem)
            {
                self.stem_postings[&stem].accumulate_scores(match_weight * position_weight, &mut scores);
                if let Some(postings) = self.name_postings.get(&stem) {
                    postings.accumulate_scores(match_weight, &mut name_fractions);
                }
                seen_stems.push(stem);
            }
        }
        for (score, name_fraction) in scores.iter_mut().zip(name_fractions) {
            *score *= 1.0 + WHOLE_NAME_BOOST * name_fraction;
        }
        scores
    }

    /// The fraction of the query's terms that one document contains, weighted by inverse document frequency.
    pub fn compute_coverage(&self, query: &str, document_index: usize) -> f32 {
        let mut matched_weight = 0.0;
        let mut total_weight = f32::EPSILON;
        for term in self.parse_query(query) {
            let postings =
                self.find_indexed_stem(&term).map_or(&[][..], |(stem, _)| &self.stem_postings[&stem].0);
            let weight = compute_idf(postings.len().max(1), self.document_count);
            total_weight += weight;
            if postings
                .binary_search_by_key(&(document_index as u32), |posting| posting.document_index)
                .is_ok()
            {
                matched_weight += weight;
            }
        }
        matched_weight / total_weight
    }

    /// The distinct terms of `query`, followed by each concatenation of adjacent terms that is itself an indexed
    /// term, as `hackernews` is for `hacker news`.
    fn parse_query(&self, query: &str) -> Vec<String> {
        let terms = extract_terms(query);
        let compounds = terms
            .windows(2)
            .map(<[String]>::concat)
            .filter(|compound| compound.is_ascii() && self.term_postings.contains_key(compound));
        let mut distinct_terms = Vec::new();
        for term in terms.iter().cloned().chain(compounds) {
            if !distinct_terms.contains(&term) {
                distinct_terms.push(term);
            }
        }
        distinct_terms
    }

    /// The stem of `term` if it is indexed, or else that of the most frequent indexed term at edit distance 1.
    /// Also returns the weight of the match.
    fn find_indexed_stem(&self, term: &str) -> Option<(String, f32)> {
        let stem = stem_word(term);
        if self.stem_postings.contains_key(&stem) {
            return Some((stem, 1.0));
        }
        if !CORRECTED_TERM_LENGTHS.contains(&term.len()) || !term.is_ascii() {
            return None;
        }
        let mut best_correction = None;
        for_each_single_edit(term, |candidate| {
            if let Some((indexed_term, postings)) = self.term_postings.get_key_value(candidate) {
                best_correction = best_correction.max(Some((postings.0.len(), indexed_term)));
            }
        });
        best_correction.map(|(_, indexed_term)| (stem_word(indexed_term), TYPO_WEIGHT))
    }
}

impl Postings {
    /// Calls must be in ascending order of `document_index`.
    fn add_frequency(&mut self, document_index: u32, frequency: f32) {
        match self.0.last_mut() {
            Some(last) if last.document_index == document_index => last.weight += frequency,
            _ => self.0.push(Posting { document_index, weight: frequency }),
        }
    }

    /// Merges the postings of each document, and replaces its frequency with its BM25 score.
    fn convert_to_scores(&mut self, document_count: usize) {
        let mut unmerged = std::mem::take(&mut self.0);
        // Sorting by weight too makes the floating-point sums independent of hash map order.
        unmerged.sort_by(|left, right| {
            left.document_index.cmp(&right.document_index).then(left.weight.total_cmp(&right.weight))
        });
        for posting in unmerged {
            self.add_frequency(posting.document_index, posting.weight);
        }
        let idf = compute_idf(self.0.len(), document_count);
        for posting in &mut self.0 {
            let frequency = posting.weight;
            posting.weight = idf * frequency * (BM25_K1 + 1.0) / (frequency + BM25_K1);
        }
    }

    fn accumulate_scores(&self, multiplier: f32, scores: &mut [f32]) {
        for posting in &self.0 {
            scores[posting.document_index as usize] += multiplier * posting.weight;
        }
    }
}

/// The inverse document frequency of a term that occurs in `match_count` documents.
fn compute_idf(match_count: usize, document_count: usize) -> f32 {
    (1.0 + (document_count as f32 - match_count as f32 + 0.5) / (match_count as f32 + 0.5)).ln()
}

/// Visits each string that differs from the ASCII `term` by one deletion, transposition, insertion or substitution.
fn for_each_single_edit(term: &str, mut visit: impl FnMut(&str)) {
    const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";
    let mut buffer = String::new();
    let mut visit_parts = |parts: &[&str]| {
        buffer.clear();
        buffer.extend(parts.iter().copied());
        visit(&buffer);
    };
    for offset in 0..=term.len() {
        let (prefix, suffix) = term.split_at(offset);
        let (first, after_first) = suffix.split_at(suffix.len().min(1));
        let (second, after_second) = after_first.split_at(after_first.len().min(1));
        visit_parts(&[prefix, after_first]);
        visit_parts(&[prefix, second, first, after_second]);
        for letter in LETTERS.split_inclusive(|_| true) {
            visit_parts(&[prefix, letter, suffix]);
            visit_parts(&[prefix, letter, after_first]);
        }
    }
}
