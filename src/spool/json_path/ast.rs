//! The syntax tree of a JSONPath query.

use crate::protocol::Json;

/// A parsed query.
pub struct JsonPath {
    pub segments: Vec<Segment>,
    /// The number of queries inside filters that start at `$`.
    pub absolute_query_count: usize,
}

pub struct Segment {
    /// Whether it starts with `..`, and so applies to a node and to all of its descendants.
    pub is_descendant: bool,
    pub selectors: Vec<Selector>,
}

pub enum Selector {
    Name(String),
    Wildcard,
    /// A negative index counts from the end.
    Index(i64),
    Slice(Slice),
    Filter(Condition),
}

pub struct Slice {
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub step: i64,
}

/// A filter's logical expression.
pub enum Condition {
    Or(Vec<Condition>),
    And(Vec<Condition>),
    Not(Box<Condition>),
    Exists(FilterQuery),
    Comparison(Operand, Operator, Operand),
    /// `match()` if `is_anchored`, and otherwise `search()`.
    Regex {
        text: Operand,
        pattern: Operand,
        is_anchored: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// An expression that yields one value, or none.
pub enum Operand {
    Literal(Json),
    /// A singular query or `value()`: the query's node, if it has exactly one.
    Value(FilterQuery),
    Length(Box<Operand>),
    Count(FilterQuery),
}

/// A query inside a filter.
pub struct FilterQuery {
    /// For a query that starts at `$`, its index among such queries. `None` if it starts at `@`.
    pub absolute_index: Option<usize>,
    pub segments: Vec<Segment>,
}
