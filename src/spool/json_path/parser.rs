//! A recursive-descent parser for the grammar and the function typing rules of RFC 9535.

use super::ast::{Condition, FilterQuery, JsonPath, Operand, Operator, Segment, Selector, Slice};
use crate::protocol::Json;
use crate::spool::pattern::MAX_PATTERN_BYTES;

/// Bounds the recursion of the parser and the evaluator.
const MAX_NESTING_DEPTH: usize = 16;
/// Each `..` multiplies the work by the document's depth.
const MAX_DESCENDANT_SEGMENTS: usize = 2;
/// The largest index that I-JSON represents exactly.
const MAX_INDEX: u64 = (1 << 53) - 1;

/// Each operator precedes those that are its prefix.
const OPERATORS: [(&str, Operator); 6] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    (">=", Operator::GreaterOrEqual),
    ("<", Operator::Less),
    (">", Operator::Greater),
];

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("`path` is not JSONPath (expected {expected} at byte {offset}); write one like $.items[0].name")]
    Syntax { expected: &'static str, offset: usize },
    #[error(
        "`path` is over a limit: {MAX_PATTERN_BYTES} bytes, {MAX_NESTING_DEPTH} nested brackets, and \
         {MAX_DESCENDANT_SEGMENTS} uses of `..`"
    )]
    Limit,
}

type ParseResult<T> = Result<T, PathError>;

pub fn parse_path(source: &str) -> ParseResult<JsonPath> {
    if source.len() > MAX_PATTERN_BYTES {
        return Err(PathError::Limit);
    }
    let mut parser = Parser { source, ..Parser::default() };
    if !parser.consume_token("$") {
        return parser.report_expected("`$`");
    }
    let segments = parser.parse_segments()?;
    if parser.offset < source.len() {
        return parser.report_expected("`.`, `..` or `[`");
    }
    Ok(JsonPath { segments, absolute_query_count: parser.absolute_query_count })
}

#[derive(Default)]
struct Parser<'a> {
    source: &'a str,
    offset: usize,
    nesting_depth: usize,
    descendant_segment_count: usize,
    absolute_query_count: usize,
}

/// Segments and selectors.
impl Parser<'_> {
    fn parse_segments(&mut self) -> ParseResult<Vec<Segment>> {
        let mut segments = Vec::new();
        loop {
            let previous_end = self.offset;
            self.skip_whitespace();
            let is_descendant = self.consume_token("..");
            self.descendant_segment_count += usize::from(is_descendant);
            if self.descendant_segment_count > MAX_DESCENDANT_SEGMENTS {
                return Err(PathError::Limit);
            }
            let selectors = if self.consume_token("[") {
                self.parse_enclosed("]", |parser| parser.parse_separated(",", Self::parse_selector))?
            } else if is_descendant || self.consume_token(".") {
                vec![self.parse_shorthand_selector()?]
            } else {
                self.offset = previous_end;
                return Ok(segments);
            };
            segments.push(Segment { is_descendant, selectors });
        }
    }

    fn parse_shorthand_selector(&mut self) -> ParseResult<Selector> {
        if self.consume_token("*") {
            return Ok(Selector::Wildcard);
        }
        let is_name_start = |character: char| matches!(character, 'a'..='z' | 'A'..='Z' | '_' | '\u{80}'..);
        if !self.get_remaining().starts_with(is_name_start) {
            return self.report_expected("a member name or `*`");
        }
        let name = self.consume_while(|character| is_name_start(character) || character.is_ascii_digit());
        Ok(Selector::Name(name.into()))
    }

    fn parse_selector(&mut self) -> ParseResult<Selector> {
        if self.consume_token("*") {
            return Ok(Selector::Wildcard);
        }
        if self.consume_token("?") {
            return self.parse_disjunction().map(Selector::Filter);
        }
        if let Some(name) = self.parse_string()? {
            return Ok(Selector::Name(name));
        }
        let start = self.parse_index()?;
        if self.consume_separator(":") {
            let end = self.parse_index()?;
            let step = if self.consume_separator(":") { self.parse_index()? } else { None };
            return Ok(Selector::Slice(Slice { start, end, step: step.unwrap_or(1) }));
        }
        match start {
            Some(index) => Ok(Selector::Index(index)),
            None => self.report_expected("a quoted name, an index, a slice, `*` or `?`"),
        }
    }
}

/// Filter expressions.
impl Parser<'_> {
    fn parse_disjunction(&mut self) -> ParseResult<Condition> {
        let parse_conjunction =
            |parser: &mut Self| parser.parse_separated("&&", Self::parse_condition).map(Condition::And);
        self.parse_separated("||", parse_conjunction).map(Condition::Or)
    }

    fn parse_condition(&mut self) -> ParseResult<Condition> {
        let is_negated = self.consume_separator("!");
        let start = self.offset;
        let condition = if self.consume_token("(") {
            self.parse_enclosed(")", Self::parse_disjunction)?
        } else if self.consume_token("match(") {
            self.parse_regex_arguments(true)?
        } else if self.consume_token("search(") {
            self.parse_regex_arguments(false)?
        } else if let Some(query) = self.parse_filter_query()? {
            self.skip_whitespace();
            if !is_negated && self.get_remaining().starts_with(['=', '!', '<', '>']) {
                let left = build_singular_operand(query, start)?;
                return self.parse_comparison(left);
            }
            Condition::Exists(query)
        } else if is_negated {
            return self.report_expected("`(`, a query, `match(` or `search(`");
        } else {
            let left = self.parse_operand()?;
            return self.parse_comparison(left);
        };
        Ok(if is_negated { Condition::Not(condition.into()) } else { condition })
    }

    fn parse_comparison(&mut self, left: Operand) -> ParseResult<Condition> {
        match OPERATORS.into_iter().find(|(token, _)| self.consume_separator(token)) {
            Some((_, operator)) => Ok(Condition::Comparison(left, operator, self.parse_operand()?)),
            None => self.report_expected("`==`, `!=`, `<`, `<=`, `>` or `>=`"),
        }
    }

    fn parse_regex_arguments(&mut self, is_anchored: bool) -> ParseResult<Condition> {
        self.parse_enclosed(")", |parser| {
            let text = parser.parse_operand()?;
            if !parser.consume_separator(",") {
                return parser.report_expected("`,` and a pattern");
            }
            Ok(Condition::Regex { text, pattern: parser.parse_operand()?, is_anchored })
        })
    }

    fn parse_operand(&mut self) -> ParseResult<Operand> {
        let start = self.offset;
        let parse_query_argument = |parser: &mut Self| match parser.parse_filter_query()? {
            Some(query) => Ok(query),
            None => parser.report_expected("a query that starts with `@` or `$`"),
        };
        if self.consume_token("length(") {
            Ok(Operand::Length(self.parse_enclosed(")", Self::parse_operand)?.into()))
        } else if self.consume_token("count(") {
            self.parse_enclosed(")", parse_query_argument).map(Operand::Count)
        } else if self.consume_token("value(") {
            self.parse_enclosed(")", parse_query_argument).map(Operand::Value)
        } else if let Some(query) = self.parse_filter_query()? {
            build_singular_operand(query, start)
        } else if let Some(text) = self.parse_string()? {
            Ok(Operand::Literal(Json::from_value(&text)))
        } else {
            // Numbers, `true`, `false` and `null` have JSON's syntax.
            let token = self.consume_while(|character| {
                character.is_ascii_alphanumeric() || matches!(character, '-' | '+' | '.')
            });
            let expected = "a query, a quoted string, a number, `true`, `false`, `null` or a function";
            Json::parse_bytes(token.to_owned())
                .map(Operand::Literal)
                .map_err(|_| PathError::Syntax { expected, offset: start })
        }
    }

    fn parse_filter_query(&mut self) -> ParseResult<Option<FilterQuery>> {
        let absolute_index = self.consume_token("$").then_some(self.absolute_query_count);
        if absolute_index.is_some() {
            self.absolute_query_count += 1;
        } else if !self.consume_token("@") {
            return Ok(None);
        }
        Ok(Some(FilterQuery { absolute_index, segments: self.parse_segments()? }))
    }
}

/// Literals. Each function that returns an `Option` consumes nothing if its literal does not start here.
impl Parser<'_> {
    fn parse_index(&mut self) -> ParseResult<Option<i64>> {
        let offset = self.offset;
        let token = self.consume_while(|character| character == '-' || character.is_ascii_digit());
        match token.parse::<i64>() {
            _ if token.is_empty() => Ok(None),
            Ok(index) if index.unsigned_abs() <= MAX_INDEX && index.to_string() == token => Ok(Some(index)),
            _ => Err(PathError::Syntax { expected: "an integer below 2^53 with no leading zero", offset }),
        }
    }

    fn parse_string(&mut self) -> ParseResult<Option<String>> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.consume_token(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            text += self
                .consume_while(|character| !matches!(character, ..' ' | '\\') && !quote.contains(character));
            if self.consume_token(quote) {
                return Ok(Some(text));
            }
            if !self.consume_token("\\") {
                return self.report_expected("a closing quote");
            }
            if self.consume_token(quote) {
                text += quote;
            } else {
                text.push(self.parse_escape()?);
            }
        }
    }

    /// Parses what follows a backslash, other than the string's own quote.
    fn parse_escape(&mut self) -> ParseResult<char> {
        let escapes =
            [("b", '\u{8}'), ("f", '\u{c}'), ("n", '\n'), ("r", '\r'), ("t", '\t'), ("/", '/'), ("\\", '\\')];
        if let Some((_, character)) = escapes.into_iter().find(|(token, _)| self.consume_token(token)) {
            return Ok(character);
        }
        // The decoder reads a second code unit only after a high surrogate.
        let code_units = ["u", "\\u"].into_iter().map_while(|prefix| self.parse_code_unit(prefix));
        match char::decode_utf16(code_units).next() {
            Some(Ok(character)) => Ok(character),
            _ => self.report_expected("a JSON escape, such as `\\\\` for a regex's backslash"),
        }
    }

    fn parse_code_unit(&mut self, prefix: &str) -> Option<u16> {
        let digits = self.get_remaining().strip_prefix(prefix)?.get(..4)?;
        let code_unit = u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
        self.offset += prefix.len() + digits.len();
        Some(code_unit)
    }
}

/// Tokens and combinators.
impl<'a> Parser<'a> {
    /// Parses the content of a bracket that has been opened, and then `closing_bracket`.
    fn parse_enclosed<T>(
        &mut self,
        closing_bracket: &str,
        parse_content: impl FnOnce(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<T> {
        self.nesting_depth += 1;
        if self.nesting_depth > MAX_NESTING_DEPTH {
            return Err(PathError::Limit);
        }
        self.skip_whitespace();
        let content = parse_content(self)?;
        self.skip_whitespace();
        if !self.consume_token(closing_bracket) {
            return self.report_expected(if closing_bracket == "]" { "`]`" } else { "`)`" });
        }
        self.nesting_depth -= 1;
        Ok(content)
    }

    fn parse_separated<T>(
        &mut self,
        separator: &str,
        parse_item: impl Fn(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = vec![parse_item(self)?];
        while self.consume_separator(separator) {
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    /// Like [`Self::consume_token`], and skips white space on both sides even if `token` is absent.
    fn consume_separator(&mut self, token: &str) -> bool {
        self.skip_whitespace();
        let is_present = self.consume_token(token);
        self.skip_whitespace();
        is_present
    }

    fn consume_token(&mut self, token: &str) -> bool {
        let is_present = self.get_remaining().starts_with(token);
        if is_present {
            self.offset += token.len();
        }
        is_present
    }

    fn consume_while(&mut self, predicate: impl Fn(char) -> bool) -> &'a str {
        let remaining = self.get_remaining();
        let length = remaining.find(|character| !predicate(character)).unwrap_or(remaining.len());
        self.offset += length;
        &remaining[..length]
    }

    fn skip_whitespace(&mut self) {
        self.consume_while(|character| matches!(character, ' ' | '\t' | '\n' | '\r'));
    }

    fn get_remaining(&self) -> &'a str {
        &self.source[self.offset..]
    }

    fn report_expected<T>(&self, expected: &'static str) -> ParseResult<T> {
        Err(PathError::Syntax { expected, offset: self.offset })
    }
}

/// Only a query that can select at most one node is an operand. `offset` is where `query` starts.
fn build_singular_operand(query: FilterQuery, offset: usize) -> ParseResult<Operand> {
    let is_singular = |segment: &Segment| {
        !segment.is_descendant && matches!(segment.selectors[..], [Selector::Name(_) | Selector::Index(_)])
    };
    if query.segments.iter().all(is_singular) {
        Ok(Operand::Value(query))
    } else {
        Err(PathError::Syntax { expected: "a query of single names and indexes", offset })
    }
}
