//! Regular expressions whose searches are cancellable, and linear in the text even for all matches.
//!
//! The regex crate offers neither: one search cannot be interrupted, and `find_iter` is quadratic for
//! a pattern such as `.*[^A-Z]|[A-Z]`, which reads to the end of the text for every match. So this
//! uses that crate's lazy DFA while it is efficient, and continues with [`NfaSearch`] otherwise.

mod nfa;

use std::ops::Range;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::hybrid::regex::{Cache, Regex};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};

use crate::query_pool::{QueryBudget, QueryError};
use nfa::NfaSearch;

/// The longest source of a regular expression or a JSONPath.
pub const MAX_PATTERN_BYTES: usize = 1024;
const MAX_NFA_BYTES: usize = 10 << 20;
/// The DFA fails when its cache is full, which bounds the duration of one uninterruptible search.
const DFA_CACHE_BYTES: usize = 4 << 20;
/// How many times the DFA may read a text before the NFA takes over.
const MAX_DFA_PASSES: usize = 4;

pub enum PatternError {
    /// Holds the parser's one-line reason.
    Syntax(String),
    TooLarge,
}

pub struct Pattern {
    /// `None` if the pattern is too large for [`DFA_CACHE_BYTES`].
    dfa: Option<(Regex, Cache)>,
    nfa_search: NfaSearch,
    compiled_bytes: usize,
}

impl Pattern {
    pub fn compile_source(source: &str, config: syntax::Config) -> Result<Self, PatternError> {
        let hir = syntax::parse_with(source, &config).map_err(|error| {
            PatternError::Syntax(error.to_string().lines().last().unwrap_or_default().into())
        })?;
        let compile_nfa = |is_reverse| {
            let config = thompson::Config::new()
                .nfa_size_limit(Some(MAX_NFA_BYTES))
                .which_captures(WhichCaptures::None)
                .reverse(is_reverse);
            NFA::compiler().configure(config).build_from_hir(&hir).map_err(|_| PatternError::TooLarge)
        };
        let (forward_nfa, reverse_nfa) = (compile_nfa(false)?, compile_nfa(true)?);
        let prefilter = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir);
        Ok(Self {
            compiled_bytes: forward_nfa.memory_usage() + reverse_nfa.memory_usage(),
            dfa: build_dfa(forward_nfa.clone(), reverse_nfa, prefilter.clone()),
            nfa_search: NfaSearch::new(forward_nfa, prefilter),
        })
    }

    /// The heap size, which grows as searches fill the DFA's cache.
    pub fn get_memory_bytes(&self) -> usize {
        self.compiled_bytes + self.dfa.as_ref().map_or(0, |(_, cache)| cache.memory_usage())
    }

    pub fn is_match(&mut self, text: &str, budget: &QueryBudget) -> Result<bool, QueryError> {
        budget.charge_work(text.len())?;
        if let Some((dfa, cache)) = &mut self.dfa {
            match dfa.forward().try_search_fwd(cache.forward_mut(), &Input::new(text).earliest(true)) {
                Ok(match_end) => return Ok(match_end.is_some()),
                Err(error) => recover_dfa(dfa, cache, &error, budget)?,
            }
        }
        self.nfa_search.reset_state();
        Ok(self.nfa_search.find_next(text, 0, budget)?.is_some())
    }

    /// Calls `visit` with the ranges that the regex crate's `find_iter` yields.
    pub fn visit_matches(
        &mut self,
        text: &str,
        budget: &QueryBudget,
        mut visit: impl FnMut(Range<usize>),
    ) -> Result<(), QueryError> {
        self.nfa_search.reset_state();
        let mut dfa_allowance_bytes = MAX_DFA_PASSES * text.len();
        let (mut start, mut previous_end) = (0, None);
        while start <= text.len() {
            let Some(range) = self.find_next(text, start, &mut dfa_allowance_bytes, budget)? else { break };
            // An empty match may not adjoin the previous match.
            if range.is_empty() && previous_end == Some(range.end) {
                start = range.end + text[range.end..].chars().next().map_or(1, char::len_utf8);
            } else {
                (start, previous_end) = (range.end, Some(range.end));
                visit(range);
            }
        }
        Ok(())
    }

    /// The first match at or after `start`. Deducts the bytes that the DFA reads from
    /// `dfa_allowance_bytes`, and uses the NFA once that is 0.
    fn find_next(
        &mut self,
        text: &str,
        start: usize,
        dfa_allowance_bytes: &mut usize,
        budget: &QueryBudget,
    ) -> Result<Option<Range<usize>>, QueryError> {
        if *dfa_allowance_bytes > 0
            && let Some((dfa, cache)) = &mut self.dfa
        {
            let previous_total = cache.forward().search_total_len();
            match dfa.try_search(cache, &Input::new(text).range(start..)) {
                Ok(found) => {
                    let read_bytes = cache.forward().search_total_len().saturating_sub(previous_total);
                    *dfa_allowance_bytes = dfa_allowance_bytes.saturating_sub(read_bytes);
                    budget.charge_work(read_bytes)?;
                    return Ok(found.map(|found| found.range()));
                }
                Err(error) => {
                    *dfa_allowance_bytes = 0;
                    recover_dfa(dfa, cache, &error, budget)?;
                }
            }
        }
        self.nfa_search.find_next(text, start, budget)
    }
}

fn build_dfa(forward_nfa: NFA, reverse_nfa: NFA, prefilter: Option<Prefilter>) -> Option<(Regex, Cache)> {
    let config = DFA::config()
        .cache_capacity(DFA_CACHE_BYTES)
        .minimum_cache_clear_count(Some(0))
        .unicode_word_boundary(true);
    let forward = DFA::builder().configure(config.clone().prefilter(prefilter)).build_from_nfa(forward_nfa);
    let reverse = DFA::builder().configure(config.match_kind(MatchKind::All)).build_from_nfa(reverse_nfa);
    let dfa = Regex::builder().build_from_dfas(forward.ok()?, reverse.ok()?);
    let cache = dfa.create_cache();
    Some((dfa, cache))
}

/// The DFA fails on a full cache, which this empties, and on non-ASCII text if the pattern has `\b`.
fn recover_dfa(
    dfa: &Regex,
    cache: &mut Cache,
    error: &regex_automata::MatchError,
    budget: &QueryBudget,
) -> Result<(), QueryError> {
    if matches!(error.kind(), regex_automata::MatchErrorKind::GaveUp { .. }) {
        dfa.reset_cache(cache);
        budget.charge_work(DFA_CACHE_BYTES)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::TestRunner;

    use super::*;

    fn generate_source() -> impl Strategy<Value = String> {
        let atoms = &["a", "b", "ab", "é", ".", "[^a]", "", "^", "$", r"\b", r"\B", " ", "(?i:A)", ".*c"][..];
        select(atoms).prop_map(String::from).prop_recursive(4, 16, 3, |inner| {
            let repetition = select(&["*", "+", "?", "*?", "+?", "{2}"][..]);
            prop_oneof![
                vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
                vec(inner.clone(), 2..4).prop_map(|parts| format!("(?:{})", parts.join("|"))),
                (inner, repetition).prop_map(|(part, repetition)| format!("(?:{part}){repetition}")),
            ]
        })
    }

    #[test]
    fn matches_equal_those_of_the_regex_crate_with_and_without_the_dfa() {
        let texts = vec("[aaabbcé 🦀]{0,40}", 6);
        let result = TestRunner::deterministic().run(&(generate_source(), texts), |(source, texts)| {
            let (oracle, budget) = (regex::Regex::new(&source).unwrap(), QueryBudget::new(0));
            let mut pattern = Pattern::compile_source(&source, syntax::Config::new()).ok().unwrap();
            for _engine in ["DFA, then NFA", "NFA only"] {
                for text in &texts {
                    let expected = Vec::from_iter(oracle.find_iter(text).map(|found| found.range()));
                    let mut actual = Vec::new();
                    pattern.visit_matches(text, &budget, |range| actual.push(range)).unwrap();
                    prop_assert_eq!(pattern.is_match(text, &budget).unwrap(), !expected.is_empty());
                    prop_assert_eq!(actual, expected, "in {:?}", text);
                }
                pattern.dfa = None;
            }
            Ok(())
        });
        result.unwrap();
    }
}
