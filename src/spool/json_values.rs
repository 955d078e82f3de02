//! Selects values of the JSON in a stored result by JSONPath.

use super::content::ResultContent;
use super::json_path::{parse_path, visit_selected_nodes};
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::query_pool::{QueryBudget, QueryError};

const MAX_SELECTED_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

/// Calls `visit` with the source text of each value that the JSONPath `path` selects, and returns
/// their number. The path applies to the JSON in the text blocks and, if it selects nothing there, to
/// `structuredContent`.
pub fn visit_selected_values(
    content: &ResultContent,
    path: &str,
    budget: &QueryBudget,
    mut visit: impl FnMut(&str) -> Result<(), QueryError>,
) -> Result<usize, QueryError> {
    let path = match path.trim() {
        path if path.starts_with('$') => path.into(),
        path if path.starts_with(['.', '[']) => format!("${path}"),
        path => format!("$.{path}"),
    };
    let path = parse_path(&path).map_err(|error| QueryError::Invalid(error.to_string()))?;
    let (mut value_count, mut selected_bytes, mut has_json) = (0, 0, false);
    let text_documents = content.iter_text_documents().map(|document| (document, false));
    let fallback_document = content.get_separate_structured().map(|document| (document, true));
    for (document, is_fallback) in text_documents.chain(fallback_document) {
        has_json = true;
        if is_fallback && value_count > 0 {
            break;
        }
        visit_selected_nodes(&path, &document, budget, |value| {
            value_count += 1;
            selected_bytes += value.len();
            if selected_bytes > MAX_SELECTED_BYTES {
                return Err(QueryError::Invalid(format!(
                    "the values selected by `path` exceed the limit of {} MiB; use a more specific JSONPath",
                    MAX_SELECTED_BYTES >> 20
                )));
            }
            visit(value)
        })?;
    }
    if !has_json {
        return Err(QueryError::Invalid(
            "this result holds no JSON; use `grep`, or read it with `cursor`".into(),
        ));
    }
    Ok(value_count)
}
