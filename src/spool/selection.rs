//! Applies a `get_result` request's `path` and `grep` to a stored result.

use super::content::ResultContent;
use super::grep::LineSearch;
use super::json_values::visit_selected_values;
use super::page::PageBuffer;
use crate::query_pool::{QueryBudget, QueryError};

pub enum Selection {
    Path(String),
    /// With a `path`, the pattern searches the text that [`Selection::Path`] would write.
    Grep {
        pattern: String,
        context_line_count: usize,
        path: Option<String>,
    },
}

impl Selection {
    /// Writes the selected text to `output`, and returns the number of matches.
    pub fn write_matches(
        &self,
        content: &ResultContent,
        budget: &QueryBudget,
        output: &mut PageBuffer,
    ) -> Result<usize, QueryError> {
        match self {
            Self::Path(path) => write_values(content, path, budget, output),
            Self::Grep { pattern, context_line_count, path } => {
                let mut search = LineSearch::new(pattern, *context_line_count, budget, output)?;
                match path {
                    Some(path) => search_values(content, path, budget, &mut search)?,
                    None => {
                        for (part, part_number) in content.iter_text_parts().zip(1..) {
                            search.search_part(&part, part_number == content.spans.len())?;
                        }
                    }
                }
                Ok(search.get_match_count())
            }
        }
    }
}

/// Writes a JSON array in which each value after the first starts a line.
fn write_values(
    content: &ResultContent,
    path: &str,
    budget: &QueryBudget,
    output: &mut PageBuffer,
) -> Result<usize, QueryError> {
    output.push_text("[");
    let mut separator = "";
    let value_count = visit_selected_values(content, path, budget, |value| {
        output.push_text(std::mem::replace(&mut separator, ",\n"));
        output.push_text(value);
        Ok(())
    })?;
    output.push_text("]");
    Ok(value_count)
}

/// Searches the text that [`write_values`] writes, holding one value at a time.
fn search_values(
    content: &ResultContent,
    path: &str,
    budget: &QueryBudget,
    search: &mut LineSearch,
) -> Result<(), QueryError> {
    let (mut part, mut has_value) = (String::from("["), false);
    visit_selected_values(content, path, budget, |value| {
        if std::mem::replace(&mut has_value, true) {
            part.push(',');
            search.search_part(&part, false)?;
            part.clear();
        }
        // The extra byte keeps the `,` or `]` from doubling the capacity.
        part.reserve(value.len() + 1);
        part.push_str(value);
        Ok(())
    })?;
    part.push(']');
    search.search_part(&part, true)
}
