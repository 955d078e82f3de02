//! The config file: its location, its schema, its validation, and edits that preserve its comments.
//!
//! `Config::load_file` in `load.rs` is the entry point. It parses any supported format into one syntax tree,
//! deserializes the tree into the types of `schema.rs`, and then applies `validate.rs`.

mod credentials;
mod deserialize;
pub mod edit;
mod enums;
mod error;
mod file_format;
mod load;
mod names;
mod paths;
mod schema;
mod selection;
pub mod template;
mod tree;
mod units;
mod validate;
mod yaml;

pub use credentials::{OAuth, Oidc, Secret, Tls};
pub use enums::*;
pub use error::{ConfigError, Diagnostic, UnknownNameError};
pub use file_format::FileFormat;
pub use load::read_config_file;
pub use names::{ServerName, ServerNameError, ToolPattern, ToolPatternError, is_public_name_character};
pub use paths::{Paths, expand_home};
pub use schema::*;
pub use selection::Selection;
pub use units::{ByteSize, ConfigDuration, ParseValueError, Rate, ResponseBudget, parse_address};
