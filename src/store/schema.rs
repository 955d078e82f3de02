//! A table's name and record version. A stored record is one version byte followed by its bincode body.

use std::borrow::Cow;
use std::fmt::Display;

use super::codec::{self, Record};
use super::error::{Result, StoreError};
use super::migrations::RecordMigration;

#[derive(Clone, Copy)]
pub struct TableSchema {
    pub name: &'static str,
    /// The version of the records that this build writes.
    version: u8,
    /// The entry at index `i` converts a record of version `i + 1` to version `i + 2`.
    migrations: &'static [RecordMigration],
}

impl TableSchema {
    /// In a constant, a `version` that lacks one of its `migrations` is a compile error.
    pub const fn new(name: &'static str, version: u8, migrations: &'static [RecordMigration]) -> Self {
        assert!(version as usize == migrations.len() + 1, "each version after 1 needs one migration");
        Self { name, version, migrations }
    }

    pub(super) fn encode_record(&self, record: &impl Record) -> Vec<u8> {
        codec::encode_value((self.version, record))
    }

    /// Turns the body of a record of the current version into its stored form.
    pub(super) fn prepend_version(&self, mut body: Vec<u8>) -> Vec<u8> {
        body.insert(0, self.version);
        body
    }

    pub(super) fn decode_record<T: Record>(&self, stored_bytes: &[u8]) -> Result<T> {
        codec::decode_value(&self.upgrade_record(stored_bytes)?).map_err(|error| self.report_invalid(error))
    }

    /// Returns the body of a stored record, converted to the current version.
    pub(super) fn upgrade_record<'a>(&self, stored_bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let [stored_version @ 1..=u8::MAX, body @ ..] = stored_bytes else {
            return Err(self.report_invalid("it has no version"));
        };
        let Some(pending_migrations) = self.migrations.get(usize::from(*stored_version) - 1..) else {
            return Err(StoreError::NewerRecord {
                table: self.name,
                stored_version: *stored_version,
                supported_version: self.version,
            });
        };
        let mut body = Cow::Borrowed(body);
        for migrate in pending_migrations {
            body = migrate(&body).map_err(|error| self.report_invalid(error))?.into();
        }
        Ok(body)
    }

    pub(super) fn report_invalid(&self, reason: impl Display) -> StoreError {
        StoreError::InvalidRecord(format!("in the table `{}`, {reason}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: TableSchema = TableSchema::new("example", 1, &[]);

    #[test]
    fn record_starts_with_its_version() {
        assert_eq!(SCHEMA.encode_record(&String::from("ab")), [1, 2, b'a', b'b']);
        assert_eq!(SCHEMA.decode_record::<String>(&[1, 2, b'a', b'b']).unwrap(), "ab");
    }

    #[test]
    fn malformed_record_is_invalid_and_names_its_table() {
        for stored_bytes in [&[][..], &[0, 0], &[1, 2, b'a']] {
            let error = SCHEMA.decode_record::<String>(stored_bytes).unwrap_err();
            assert!(matches!(&error, StoreError::InvalidRecord(reason) if reason.contains("`example`")));
        }
    }
}
