//! Converts a record from one version of its table to the next.
//!
//! Every table is at version 1. To change one, copy its record type into this file under a name that ends in
//! its version, implement `From` that copy for the new type, and add `convert_record::<Old, New>` to the table's
//! declaration in `tables.rs`. A converted record keeps its stored version until it is next written.

use bincode::error::DecodeError;

use crate::store::codec::{Record, decode_value, encode_value};

/// Takes and returns a record's body, without its version byte.
pub type RecordMigration = fn(&[u8]) -> Result<Vec<u8>, DecodeError>;

/// The [`RecordMigration`] that decodes an `Old` and encodes the corresponding `New`.
pub fn convert_record<Old: Record, New: Record + From<Old>>(body: &[u8]) -> Result<Vec<u8>, DecodeError> {
    Ok(encode_value(New::from(decode_value::<Old>(body)?)))
}
