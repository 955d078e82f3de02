//! Everything that converts data written by an earlier version.
//!
//! | What changed | Converted | File |
//! |---|---|---|
//! | The record type of one table | When a record is read | `records.rs` |
//! | The layout of the sled database | When the store is opened | `sled_format_1.rs` |
//! | The SQL schema | When the store is opened | `postgres_schema.rs` |

pub(super) mod postgres_schema;
mod records;
pub(super) mod sled_format_1;

pub use records::{RecordMigration, convert_record};
