//! JSONPath (RFC 9535), evaluated directly on a document's bytes.
//!
//! Evaluation builds no tree and no node list, so its memory does not depend on the document or on the
//! number of matches, and selected values keep their source text.

mod ast;
mod comparison;
mod evaluator;
mod parser;
mod reader;

pub use evaluator::visit_selected_nodes;
pub use parser::parse_path;
