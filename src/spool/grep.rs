//! The lines of a stored result that match a pattern.

use std::collections::VecDeque;
use std::fmt::Write;

use regex_automata::util::syntax;

use super::page::PageBuffer;
use super::pattern::{MAX_PATTERN_BYTES, Pattern, PatternError};
use crate::query_pool::{QueryBudget, QueryError};
use crate::text;

/// Longer lines are shown only around their matches.
const MAX_WHOLE_LINE_BYTES: usize = 500;
const EXCERPT_CONTEXT_BYTES: usize = 120;

/// Searches a text that arrives in parts. Writes matching lines as `12:text`, their neighbours as
/// `13-text`, and `--` between groups. A match in a long line is written as `12@3456:…text…`, where
/// 3456 is a cursor into the whole text.
pub struct LineSearch<'a> {
    pattern: Pattern,
    context_line_count: usize,
    budget: &'a QueryBudget,
    output: &'a mut PageBuffer,
    /// Counts a short line once, and a long line once for each match in it.
    match_count: usize,
    /// The number of the current line, from 1.
    line_number: usize,
    /// The offset of the current line in the whole text.
    line_offset: usize,
    /// The number of the last line written, or 0.
    last_written_line: usize,
    /// The truncated lines before the current one that a match would write as context.
    preceding_lines: VecDeque<String>,
    /// How many more lines to write as the context of the previous match.
    trailing_line_count: usize,
}

impl<'a> LineSearch<'a> {
    pub fn new(
        source: &str,
        context_line_count: usize,
        budget: &'a QueryBudget,
        output: &'a mut PageBuffer,
    ) -> Result<Self, QueryError> {
        Ok(Self {
            pattern: compile_pattern(source)?,
            context_line_count,
            budget,
            output,
            match_count: 0,
            line_number: 1,
            line_offset: 0,
            last_written_line: 0,
            preceding_lines: VecDeque::new(),
            trailing_line_count: 0,
        })
    }

    pub fn get_match_count(&self) -> usize {
        self.match_count
    }

    /// Searches the next part of the text. Parts are joined by `\n`, so no line spans two of them.
    pub fn search_part(&mut self, part: &str, is_last: bool) -> Result<(), QueryError> {
        let part = if is_last { part.strip_suffix('\n').unwrap_or(part) } else { part };
        for line in part.split('\n') {
            self.search_line(line.trim_end_matches('\r'))?;
            self.line_number += 1;
            self.line_offset += line.len() + 1;
        }
        Ok(())
    }

    fn search_line(&mut self, line: &str) -> Result<(), QueryError> {
        if self.pattern.is_match(line, self.budget)? {
            self.write_preceding_lines();
            self.write_matching_line(line)?;
            (self.last_written_line, self.trailing_line_count) = (self.line_number, self.context_line_count);
        } else if self.trailing_line_count > 0 {
            writeln!(
                self.output,
                "{}-{}",
                self.line_number,
                text::truncate_bytes(line, EXCERPT_CONTEXT_BYTES * 2)
            )
            .ok();
            self.last_written_line = self.line_number;
            self.trailing_line_count -= 1;
        } else if self.context_line_count > 0 {
            let is_full = self.preceding_lines.len() == self.context_line_count;
            let mut buffer = self.preceding_lines.pop_front_if(|_| is_full).unwrap_or_default();
            buffer.clear();
            buffer.push_str(&text::truncate_bytes(line, EXCERPT_CONTEXT_BYTES * 2));
            self.preceding_lines.push_back(buffer);
        }
        Ok(())
    }

    fn write_preceding_lines(&mut self) {
        let first_line = self.line_number - self.preceding_lines.len();
        if self.context_line_count > 0
            && self.last_written_line > 0
            && first_line > self.last_written_line + 1
        {
            self.output.push_text("--\n");
        }
        for (line, line_number) in self.preceding_lines.drain(..).zip(first_line..) {
            writeln!(self.output, "{line_number}-{line}").ok();
        }
    }

    fn write_matching_line(&mut self, line: &str) -> Result<(), QueryError> {
        if line.len() <= MAX_WHOLE_LINE_BYTES {
            self.match_count += 1;
            writeln!(self.output, "{}:{line}", self.line_number).ok();
            return Ok(());
        }
        let mut excerpt_end = 0;
        self.pattern.visit_matches(line, self.budget, |range| {
            self.match_count += 1;
            if range.end <= excerpt_end && excerpt_end > 0 {
                return;
            }
            let excerpt_start = line.floor_char_boundary(range.start.saturating_sub(EXCERPT_CONTEXT_BYTES));
            excerpt_end = line.ceil_char_boundary(range.end + EXCERPT_CONTEXT_BYTES);
            let prefix = if excerpt_start > 0 { "…" } else { "" };
            let suffix = if excerpt_end < line.len() { "…" } else { "" };
            let (cursor, excerpt) = (self.line_offset + excerpt_start, &line[excerpt_start..excerpt_end]);
            writeln!(self.output, "{}@{cursor}:{prefix}{excerpt}{suffix}", self.line_number).ok();
        })
    }
}

fn compile_pattern(source: &str) -> Result<Pattern, QueryError> {
    if source.len() > MAX_PATTERN_BYTES {
        return Err(QueryError::Invalid(format!(
            "`grep` is longer than the limit of {MAX_PATTERN_BYTES} bytes"
        )));
    }
    let config = syntax::Config::new().crlf(true).multi_line(true);
    Pattern::compile_source(source, config).map_err(|error| {
        QueryError::Invalid(match error {
            PatternError::Syntax(reason) => {
                format!(
                    "`grep` is not a valid regular expression ({reason}); put \\ before special characters"
                )
            }
            PatternError::TooLarge => {
                "`grep` repeats too much to be compiled; use + for a large {n}, or [a-z] for \\w".into()
            }
        })
    })
}
