//! The search index of one scope. It combines exact name matches, BM25F scores and embedding similarity.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::bm25::Bm25Index;
use super::semantic::{Embedder, ToolVectors};
use crate::catalog::tool::Tool;
use crate::config::Config;

/// A longer query is truncated.
const MAX_QUERY_BYTES: usize = 1024;
/// With a model, the weight of the BM25F score. The cosine similarity has the remaining weight.
const LEXICAL_WEIGHT: f32 = 0.25;
/// A tool that shares no term with the query needs this cosine similarity to match.
const MIN_SIMILARITY: f32 = 0.2;
/// Added if the query is a tool's name. All other scores are at most 1.
const EXACT_NAME_BONUS: f32 = 2.0;
/// Below this, the best hit is not a match at all.
const MATCH_THRESHOLD: RelevanceThreshold = RelevanceThreshold { coverage: 0.17, similarity: 0.35 };
/// A confident match meets this threshold, and exceeds the second hit's score by `MIN_CONFIDENT_SCORE_RATIO`.
const CONFIDENT_THRESHOLD: RelevanceThreshold = RelevanceThreshold { coverage: 0.45, similarity: 0.5 };
const MIN_CONFIDENT_SCORE_RATIO: f32 = 1.12;
/// How many hits `resolve_query` returns.
const CANDIDATE_COUNT: usize = 4;

/// A hit meets the threshold if it reaches either value.
struct RelevanceThreshold {
    /// The fraction of the query's terms that the tool contains, weighted by inverse document frequency.
    coverage: f32,
    similarity: f32,
}

/// Indexes only the tools of one scope, so no other tool can match or affect the ranking.
pub struct SearchIndex {
    config: Arc<Config>,
    tools: Vec<Arc<Tool>>,
    bm25: Bm25Index,
    vectors: ToolVectors,
    /// Maps public and upstream names, in lower case, to indexes in `tools`.
    indexes_by_name: HashMap<String, Vec<usize>>,
}

pub struct Ranking {
    /// Best first.
    pub hits: Vec<SearchHit>,
    /// Whether the scores include embedding similarity.
    pub is_semantic: bool,
}

pub struct SearchHit {
    pub tool: Arc<Tool>,
    tool_index: usize,
    score: f32,
    /// Zero without a model.
    similarity: f32,
    /// Whether the query is this tool's name.
    is_exact: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Confident,
    Ambiguous,
    NoMatch,
}

impl SearchIndex {
    pub fn new(config: Arc<Config>, tools: Vec<Arc<Tool>>) -> Self {
        let mut indexes_by_name = HashMap::<String, Vec<usize>>::default();
        for (index, tool) in tools.iter().enumerate() {
            let qualified_name = format!("{}__{}", tool.server, tool.name);
            for name in [&*tool.public_name, &*tool.name, &*qualified_name] {
                indexes_by_name.entry(name.to_lowercase()).or_default().push(index);
            }
        }
        Self {
            bm25: Bm25Index::new(&config, &tools),
            vectors: ToolVectors::default(),
            config,
            tools,
            indexes_by_name,
        }
    }

    /// The best `limit` matches, optionally of one `server`. With an `embedder`, blocks on the model and the store.
    pub fn rank_tools(
        &self,
        query: &str,
        server: Option<&str>,
        limit: usize,
        embedder: Option<&Embedder>,
    ) -> Ranking {
        let query = truncate_query(query);
        let similarities = embedder.and_then(|embedder| {
            self.vectors.compute_similarities(embedder, &self.config, &self.tools, query)
        });
        let mut scores = combine_scores(self.bm25.score_query(query), similarities.as_deref());
        let exact_matches = self.indexes_by_name.get(&query.to_lowercase()).map_or(&[][..], Vec::as_slice);
        for &index in exact_matches {
            scores[index] += EXACT_NAME_BONUS;
        }

        let mut indexes: Vec<_> = (0..scores.len())
            .filter(|&index| scores[index] > 0.0)
            .filter(|&index| server.is_none_or(|server| *self.tools[index].server == *server))
            .collect();
        // By descending score, and then in catalog order.
        let compare_ranks =
            |left: &usize, right: &usize| scores[*right].total_cmp(&scores[*left]).then(left.cmp(right));
        if indexes.len() > limit {
            indexes.select_nth_unstable_by(limit, compare_ranks);
            indexes.truncate(limit);
        }
        indexes.sort_unstable_by(compare_ranks);
        let build_hit = |index: usize| SearchHit {
            tool: self.tools[index].clone(),
            tool_index: index,
            score: scores[index],
            similarity: similarities.as_ref().map_or(0.0, |similarities| similarities[index]),
            is_exact: exact_matches.contains(&index),
        };
        Ranking { hits: indexes.into_iter().map(build_hit).collect(), is_semantic: similarities.is_some() }
    }

    /// Decides whether `query` identifies a single tool, and returns the best candidates.
    pub fn resolve_query(&self, query: &str, embedder: Option<&Embedder>) -> (Resolution, Vec<SearchHit>) {
        let hits = self.rank_tools(query, None, CANDIDATE_COUNT, embedder).hits;
        (self.classify_hits(truncate_query(query), &hits), hits)
    }

    fn classify_hits(&self, query: &str, hits: &[SearchHit]) -> Resolution {
        let Some(best) = hits.first() else { return Resolution::NoMatch };
        let second = hits.get(1);
        if second.is_some_and(|second| second.is_exact) {
            return Resolution::Ambiguous;
        }
        if best.is_exact {
            return Resolution::Confident;
        }
        let coverage = self.bm25.compute_coverage(query, best.tool_index);
        let meets_threshold = |threshold: RelevanceThreshold| {
            coverage >= threshold.coverage || best.similarity >= threshold.similarity
        };
        let has_clear_margin =
            second.is_none_or(|second| best.score >= MIN_CONFIDENT_SCORE_RATIO * second.score);
        if !meets_threshold(MATCH_THRESHOLD) {
            Resolution::NoMatch
        } else if meets_threshold(CONFIDENT_THRESHOLD) && has_clear_margin {
            Resolution::Confident
        } else {
            Resolution::Ambiguous
        }
    }
}

/// Normalizes the BM25F `scores` to a maximum of 1, and blends in the `similarities` if there are any.
fn combine_scores(mut scores: Vec<f32>, similarities: Option<&[f32]>) -> Vec<f32> {
    let max_score = scores.iter().copied().fold(f32::EPSILON, f32::max);
    for score in &mut scores {
        *score /= max_score;
    }
    for (score, &similarity) in scores.iter_mut().zip(similarities.unwrap_or_default()) {
        if *score > 0.0 || similarity >= MIN_SIMILARITY {
            *score = LEXICAL_WEIGHT * *score + (1.0 - LEXICAL_WEIGHT) * similarity.max(0.0);
        }
    }
    scores
}

fn truncate_query(query: &str) -> &str {
    query[..query.floor_char_boundary(MAX_QUERY_BYTES)].trim()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::names::assign_public_names;
    use crate::protocol::Object;

    fn build_index() -> SearchIndex {
        let mut tools = Vec::new();
        for (server, name, description) in [
            ("tracker", "export_report", "Export a report, with a comment on each row"),
            ("tracker", "add_comment", "Reply to a ticket"),
            ("tracker", "get_issues", "Show tickets"),
            ("tracker", "get_issue", "Show a ticket"),
            ("tracker", "status", "Show the status"),
            ("news", "hackernews", "Top stories"),
            ("news", "status", "Show the status"),
        ] {
            let server = server.parse().unwrap();
            let definition = Object::from_value(&json!({"name": name, "description": description}));
            let named = assign_public_names(&server, vec![definition]).remove(0);
            tools.push(Arc::new(Tool::new(&server, named)));
        }
        SearchIndex::new(Arc::default(), tools)
    }

    fn rank_names(query: &str, server: Option<&str>, limit: usize) -> Vec<String> {
        let hits = build_index().rank_tools(query, server, limit, None).hits;
        hits.iter().map(|hit| hit.tool.public_name.to_string()).collect()
    }

    #[test]
    fn name_match_outranks_description_match() {
        assert_eq!(rank_names("comment", None, 10), ["tracker__add_comment", "tracker__export_report"]);
    }

    #[test]
    fn exact_form_outranks_shared_stem() {
        assert_eq!(rank_names("issue", None, 10), ["tracker__get_issue", "tracker__get_issues"]);
        assert_eq!(rank_names("issues", None, 10), ["tracker__get_issues", "tracker__get_issue"]);
    }

    #[test]
    fn typos_and_split_compounds_match() {
        for query in ["reprot", "repot", "repoort", "reporx"] {
            assert_eq!(rank_names(query, None, 10), ["tracker__export_report"], "{query}");
        }
        assert_eq!(rank_names("hacker news", None, 1), ["news__hackernews"]);
    }

    #[test]
    fn server_filter_applies_before_the_limit() {
        assert_eq!(rank_names("show status", None, 1), ["tracker__status"]);
        assert_eq!(rank_names("show status", Some("news"), 1), ["news__status"]);
    }

    #[test]
    fn query_without_indexed_terms_has_no_hits() {
        for query in ["", "the of", "zebra", &"é".repeat(MAX_QUERY_BYTES)] {
            assert!(rank_names(query, None, 10).is_empty(), "{query}");
        }
    }

    #[test]
    fn resolution_is_confident_only_for_a_single_clear_match() {
        let index = build_index();
        for (query, expected) in [
            ("GET_ISSUE", Resolution::Confident),
            ("news__status", Resolution::Confident),
            ("export a report", Resolution::Confident),
            ("status", Resolution::Ambiguous),
            ("show the status", Resolution::Ambiguous),
            ("show rocket telemetry dashboards", Resolution::NoMatch),
        ] {
            assert_eq!(index.resolve_query(query, None).0, expected, "{query}");
        }
    }

    #[test]
    fn low_similarity_without_a_shared_term_scores_zero() {
        let scores = combine_scores(vec![8.0, 0.0, 0.0], Some(&[-0.5, 0.5, 0.1]));
        assert_eq!(scores, [0.25, 0.375, 0.0]);
    }
}
