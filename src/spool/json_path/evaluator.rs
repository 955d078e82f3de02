//! Evaluates a parsed query depth-first, which yields nodes in the order of RFC 9535's node lists.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use regex_automata::util::syntax;

use super::ast::{Condition, FilterQuery, JsonPath, Operand, Segment, Selector, Slice};
use super::comparison::apply_operator;
use super::reader::{QueryResult, WORK_UNITS_PER_NODE, find_member, read_child, read_string, read_text};
use crate::protocol::{Json, JsonCursor, JsonType};
use crate::query_pool::{QueryBudget, QueryError};

use crate::spool::pattern::{MAX_PATTERN_BYTES, Pattern, PatternError};

/// A slice with a negative step buffers this many items at a time.
const REVERSE_CHUNK_ITEMS: usize = 1024;
/// Beyond this, the compiled patterns are discarded. It exceeds the size of the largest single pattern.
const MAX_PATTERN_CACHE_BYTES: usize = 28 << 20;
/// The memory and the compilation work of a pattern, apart from its automata.
const PATTERN_OVERHEAD_BYTES: usize = 4 << 10;

type Visitor<'v, 'a> = &'v mut dyn FnMut(JsonCursor<'a>) -> QueryResult;

/// Calls `visit` with the source text of each value that `path` selects in `document`.
pub fn visit_selected_nodes(
    path: &JsonPath,
    document: &Json,
    budget: &QueryBudget,
    mut visit: impl FnMut(&str) -> QueryResult,
) -> QueryResult {
    let evaluator = Evaluator {
        root: JsonCursor::new(document),
        budget,
        absolute_results: vec![Cell::new(None); path.absolute_query_count],
        pattern_cache: RefCell::default(),
    };
    evaluator.apply_segments(&path.segments, evaluator.root, &mut |node| visit(read_text(node, budget)?))
}

struct Evaluator<'a> {
    root: JsonCursor<'a>,
    budget: &'a QueryBudget,
    /// By `FilterQuery::absolute_index`. Such a query has the same result for every filtered node.
    absolute_results: Vec<Cell<Option<NodeSummary<'a>>>>,
    pattern_cache: RefCell<PatternCache>,
}

/// All that a filter can observe of a node list.
#[derive(Clone, Copy, Default)]
struct NodeSummary<'a> {
    node_count: usize,
    last_node: Option<JsonCursor<'a>>,
}

/// An operand's value.
enum Value<'a> {
    Node(JsonCursor<'a>),
    /// The result of `length()` or `count()`.
    Computed(Json),
}

impl Value<'_> {
    fn get_cursor(&self) -> JsonCursor<'_> {
        match self {
            Self::Node(node) => *node,
            Self::Computed(json) => JsonCursor::new(json),
        }
    }
}

/// Segments and selectors.
impl<'a> Evaluator<'a> {
    fn apply_segments(
        &self,
        segments: &'a [Segment],
        node: JsonCursor<'a>,
        visit: Visitor<'_, 'a>,
    ) -> QueryResult {
        let Some((segment, later_segments)) = segments.split_first() else { return visit(node) };
        let mut apply_selectors = |node| {
            for selector in &segment.selectors {
                self.budget.charge_work(WORK_UNITS_PER_NODE)?;
                self.apply_selector(selector, node, &mut |child| {
                    self.apply_segments(later_segments, child, visit)
                })?;
            }
            Ok(())
        };
        apply_selectors(node)?;
        if segment.is_descendant {
            let mut ancestors = vec![node.iter_children()];
            while let Some(children) = ancestors.last_mut() {
                if let Some(child) = read_child(children, self.budget)? {
                    apply_selectors(child.value)?;
                    ancestors.push(child.value.iter_children());
                } else {
                    ancestors.pop();
                }
            }
        }
        Ok(())
    }

    fn apply_selector(
        &self,
        selector: &'a Selector,
        node: JsonCursor<'a>,
        visit: Visitor<'_, 'a>,
    ) -> QueryResult {
        match selector {
            Selector::Name(name) => find_member(node, name, self.budget)?.map_or(Ok(()), visit),
            Selector::Index(_) | Selector::Slice(_) if node.get_type() != JsonType::Array => Ok(()),
            Selector::Index(index) => self.find_item(node, *index)?.map_or(Ok(()), visit),
            Selector::Slice(slice) => self.apply_slice(slice, node, visit),
            Selector::Wildcard => self.visit_children(node, visit),
            Selector::Filter(condition) => self.visit_children(node, &mut |child| {
                if self.test_condition(condition, child)? { visit(child) } else { Ok(()) }
            }),
        }
    }

    fn visit_children(&self, node: JsonCursor<'a>, visit: Visitor<'_, 'a>) -> QueryResult {
        let mut children = node.iter_children();
        while let Some(child) = read_child(&mut children, self.budget)? {
            visit(child.value)?;
        }
        Ok(())
    }

    fn count_children(&self, node: JsonCursor<'a>) -> QueryResult<i64> {
        let (mut children, mut child_count) = (node.iter_children(), 0);
        while read_child(&mut children, self.budget)?.is_some() {
            child_count += 1;
        }
        Ok(child_count)
    }

    fn find_item(&self, array: JsonCursor<'a>, index: i64) -> QueryResult<Option<JsonCursor<'a>>> {
        let index = if index < 0 { index + self.count_children(array)? } else { index };
        let (mut items, mut item) = (array.iter_children(), None);
        for _ in 0..=index {
            item = read_child(&mut items, self.budget)?;
            if item.is_none() {
                break;
            }
        }
        Ok(item.map(|child| child.value))
    }

    fn apply_slice(&self, slice: &Slice, array: JsonCursor<'a>, visit: Visitor<'_, 'a>) -> QueryResult {
        let length = self.count_children(array)?;
        let normalize_index = |index: i64| if index < 0 { index + length } else { index };
        let (start, end) = (slice.start.map(normalize_index), slice.end.map(normalize_index));
        let mut items = array.iter_children();
        if slice.step > 0 {
            let start = start.unwrap_or(0).max(0);
            for index in 0..end.unwrap_or(length).min(length) {
                let item = read_child(&mut items, self.budget)?.expect("`index` is below `length`");
                if index >= start && (index - start) % slice.step == 0 {
                    visit(item.value)?;
                }
            }
        } else if slice.step < 0 {
            let (start, end) = (start.unwrap_or(length).min(length - 1), end.unwrap_or(-1).max(-1));
            // JSON is read forward only, so record where each chunk starts and read the chunks in reverse.
            let mut chunk_starts = Vec::new();
            for index in 0..=start {
                if (index as usize).is_multiple_of(REVERSE_CHUNK_ITEMS) {
                    chunk_starts.push((index, items.clone()));
                }
                read_child(&mut items, self.budget)?;
            }
            for (first_index, items) in chunk_starts.into_iter().rev() {
                let chunk = Vec::from_iter((first_index..=start).take(REVERSE_CHUNK_ITEMS).zip(items));
                for (index, item) in chunk.into_iter().rev() {
                    if index <= end {
                        return Ok(());
                    }
                    if (start - index) % slice.step == 0 {
                        visit(item.value)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Filter expressions. `current` is the node that `@` refers to.
impl<'a> Evaluator<'a> {
    fn test_condition(&self, condition: &'a Condition, current: JsonCursor<'a>) -> QueryResult<bool> {
        match condition {
            Condition::Or(conditions) => self.has_outcome(conditions, true, current),
            Condition::And(conditions) => Ok(!self.has_outcome(conditions, false, current)?),
            Condition::Not(condition) => Ok(!self.test_condition(condition, current)?),
            Condition::Exists(query) => Ok(self.summarize_query(query, current)?.node_count > 0),
            Condition::Comparison(left, operator, right) => {
                let (left, right) =
                    (self.evaluate_operand(left, current)?, self.evaluate_operand(right, current)?);
                let (left, right) =
                    (left.as_ref().map(Value::get_cursor), right.as_ref().map(Value::get_cursor));
                apply_operator(left, *operator, right, self.budget)
            }
            Condition::Regex { text, pattern, is_anchored } => {
                let decode_operand = |operand| match self.evaluate_operand(operand, current)? {
                    Some(Value::Node(node)) => read_string(node, self.budget),
                    _ => Ok(None),
                };
                let Some((text, source)) = decode_operand(text)?.zip(decode_operand(pattern)?) else {
                    return Ok(false);
                };
                self.pattern_cache.borrow_mut().test_pattern(&source, *is_anchored, &text, self.budget)
            }
        }
    }

    /// Whether any of `conditions` evaluates to `outcome`. Stops at the first that does.
    fn has_outcome(
        &self,
        conditions: &'a [Condition],
        outcome: bool,
        current: JsonCursor<'a>,
    ) -> QueryResult<bool> {
        for condition in conditions {
            self.budget.charge_work(WORK_UNITS_PER_NODE)?;
            if self.test_condition(condition, current)? == outcome {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn evaluate_operand(
        &self,
        operand: &'a Operand,
        current: JsonCursor<'a>,
    ) -> QueryResult<Option<Value<'a>>> {
        Ok(match operand {
            Operand::Literal(json) => Some(Value::Node(JsonCursor::new(json))),
            Operand::Value(query) => {
                let summary = self.summarize_query(query, current)?;
                summary.last_node.filter(|_| summary.node_count == 1).map(Value::Node)
            }
            Operand::Count(query) => {
                Some(Value::Computed(Json::from_value(&self.summarize_query(query, current)?.node_count)))
            }
            Operand::Length(argument) => {
                let Some(Value::Node(node)) = self.evaluate_operand(argument, current)? else {
                    return Ok(None);
                };
                let length = match node.get_type() {
                    JsonType::Array | JsonType::Object => Some(self.count_children(node)?),
                    _ => read_string(node, self.budget)?.map(|text| text.chars().count() as i64),
                };
                length.map(|length| Value::Computed(Json::from_value(&length)))
            }
        })
    }

    fn summarize_query(
        &self,
        query: &'a FilterQuery,
        current: JsonCursor<'a>,
    ) -> QueryResult<NodeSummary<'a>> {
        let cache_entry = query.absolute_index.map(|index| &self.absolute_results[index]);
        if let Some(summary) = cache_entry.and_then(Cell::get) {
            return Ok(summary);
        }
        let mut summary = NodeSummary::default();
        let start = if cache_entry.is_some() { self.root } else { current };
        self.apply_segments(&query.segments, start, &mut |node| {
            summary = NodeSummary { node_count: summary.node_count + 1, last_node: Some(node) };
            Ok(())
        })?;
        if let Some(cache_entry) = cache_entry {
            cache_entry.set(Some(summary));
        }
        Ok(summary)
    }
}

/// The patterns of `match()` and `search()`, each compiled once.
#[derive(Default)]
struct PatternCache {
    /// By source and anchoring. `None` for an invalid pattern, which matches nothing in RFC 9535.
    patterns: HashMap<(String, bool), Option<Pattern>>,
    memory_bytes: usize,
}

impl PatternCache {
    fn test_pattern(
        &mut self,
        source: &str,
        is_anchored: bool,
        text: &str,
        budget: &QueryBudget,
    ) -> QueryResult<bool> {
        if self.memory_bytes > MAX_PATTERN_CACHE_BYTES {
            *self = Self::default();
        }
        let key = (source.to_owned(), is_anchored);
        if !self.patterns.contains_key(&key) {
            let pattern = compile_pattern(source, is_anchored)?;
            let pattern_bytes =
                PATTERN_OVERHEAD_BYTES + pattern.as_ref().map_or(0, Pattern::get_memory_bytes);
            budget.charge_work(4 * pattern_bytes)?;
            self.memory_bytes += pattern_bytes;
            self.patterns.insert(key.clone(), pattern);
        }
        let Some(Some(pattern)) = self.patterns.get_mut(&key) else { return Ok(false) };
        let previous_bytes = pattern.get_memory_bytes();
        let is_match = pattern.is_match(text, budget)?;
        self.memory_bytes = self.memory_bytes + pattern.get_memory_bytes() - previous_bytes;
        Ok(is_match)
    }
}

fn compile_pattern(source: &str, is_anchored: bool) -> QueryResult<Option<Pattern>> {
    if source.len() <= MAX_PATTERN_BYTES {
        let source = if is_anchored { format!("^(?:{source})$") } else { source.into() };
        match Pattern::compile_source(&source, syntax::Config::new().crlf(true)) {
            Ok(pattern) => return Ok(Some(pattern)),
            Err(PatternError::Syntax(_)) => return Ok(None),
            Err(PatternError::TooLarge) => {}
        }
    }
    Err(QueryError::Invalid(format!(
        "a pattern in `path` is over {MAX_PATTERN_BYTES} bytes or repeats too much to be compiled; use + for a large {{n}}"
    )))
}
