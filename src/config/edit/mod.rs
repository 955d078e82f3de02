//! Edits YAML, TOML and JSON files without changing their comments or formatting.

mod apply;
mod document;
mod json;
mod operation;
mod toml;
mod yaml;

pub use apply::{apply_edits, edit_config_file};
pub use document::parse_document;
pub use operation::ConfigEdit;
