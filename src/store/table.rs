//! A table whose values are records of one type. Every operation blocks.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::codec::{self, Record};
use super::engine::{
    Changes, EngineHandle, KeyRange, KeyValue, ScanOrder, TableRange, WriteBatch, scan_raw_entries,
};
use super::error::Result;
use super::schema::TableSchema;

/// The number of records that [`Table::put_records`] writes in one batch.
const RECORDS_PER_BATCH: usize = 256;

pub struct Table<T> {
    engine: EngineHandle,
    schema: TableSchema,
    record_type: PhantomData<fn(T) -> T>,
}

/// Changes to one table that are applied atomically. A value is a record's body, without its version.
pub struct TableBatch<T> {
    changes: Changes,
    record_type: PhantomData<fn(T)>,
}

/// A record in its table's current version, not yet decoded.
pub struct EncodedRecord {
    schema: TableSchema,
    bytes: Vec<u8>,
    /// Where the body starts in `bytes`.
    body_offset: usize,
}

impl<T: Record> Table<T> {
    pub(super) fn new(engine: EngineHandle, schema: TableSchema) -> Self {
        Self { engine, schema, record_type: PhantomData }
    }

    pub fn get_record(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        let stored_bytes = self.engine.get_value(self.schema.name, key.as_ref())?;
        stored_bytes.map(|bytes| self.schema.decode_record(&bytes)).transpose()
    }

    /// The key and the record with the smallest key in `keys`.
    pub fn get_first_record(&self, keys: KeyRange) -> Result<Option<(Vec<u8>, T)>> {
        let mut entries = self.engine.scan_range(self.schema.name, &keys, ScanOrder::Forward, 1)?;
        entries.pop().map(|entry| self.decode_entry(entry)).transpose()
    }

    /// Iterates in ascending key order.
    pub fn scan_range(&self, keys: KeyRange) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
        self.scan_entries(keys, ScanOrder::Forward).map(|entry| self.decode_entry(entry?))
    }

    /// Iterates in descending key order.
    pub fn scan_reverse(&self, keys: KeyRange) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
        self.scan_entries(keys, ScanOrder::Backward).map(|entry| self.decode_entry(entry?))
    }

    /// Like [`Self::scan_range`], for a reader that borrows from the records instead of copying their fields.
    pub fn scan_encoded(&self, keys: KeyRange) -> impl Iterator<Item = Result<(Vec<u8>, EncodedRecord)>> {
        self.scan_entries(keys, ScanOrder::Forward).map(|entry| {
            let (key, stored_bytes) = entry?;
            Ok((key, EncodedRecord::new(self.schema, stored_bytes)?))
        })
    }

    pub fn scan_keys(&self, keys: KeyRange) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.scan_entries(keys, ScanOrder::Forward).map(|entry| entry.map(|(key, _)| key))
    }

    pub fn put_record(&self, key: impl AsRef<[u8]>, record: &T) -> Result<()> {
        let mut batch = WriteBatch::default();
        self.stage_put(&mut batch, key, record);
        self.engine.apply_batch(batch)
    }

    /// Writes `records` in several batches, so a failure or a crash can leave only some of them stored.
    pub fn put_records(&self, records: impl IntoIterator<Item = (Vec<u8>, T)>) -> Result<()> {
        let mut records = records.into_iter().peekable();
        while records.peek().is_some() {
            let mut batch = WriteBatch::default();
            for (key, record) in records.by_ref().take(RECORDS_PER_BATCH) {
                self.stage_put(&mut batch, key, &record);
            }
            self.engine.apply_batch(batch)?;
        }
        Ok(())
    }

    pub fn remove_record(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let mut batch = WriteBatch::default();
        self.stage_remove(&mut batch, key);
        self.engine.apply_batch(batch)
    }

    pub fn remove_range(&self, keys: KeyRange) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.remove_range(self.select_range(keys));
        self.engine.apply_batch(batch)
    }

    pub fn apply_batch(&self, table_batch: TableBatch<T>) -> Result<()> {
        if table_batch.changes.is_empty() {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        for (key, body) in table_batch.changes {
            batch.set_value(self.schema.name, key, body.map(|body| self.schema.prepend_version(body)));
        }
        self.engine.apply_batch(batch)
    }

    /// Adds a write to `batch`, which may span several tables.
    pub fn stage_put(&self, batch: &mut WriteBatch, key: impl AsRef<[u8]>, record: &T) {
        batch.set_value(self.schema.name, key.as_ref().into(), Some(self.schema.encode_record(record)));
    }

    /// Adds a removal to `batch`, which may span several tables.
    pub fn stage_remove(&self, batch: &mut WriteBatch, key: impl AsRef<[u8]>) {
        batch.set_value(self.schema.name, key.as_ref().into(), None);
    }

    pub fn select_range(&self, keys: KeyRange) -> TableRange {
        TableRange { table: self.schema.name, keys }
    }

    fn scan_entries(&self, keys: KeyRange, order: ScanOrder) -> impl Iterator<Item = Result<KeyValue>> {
        scan_raw_entries(&*self.engine, self.schema.name, keys, order)
    }

    fn decode_entry(&self, (key, stored_bytes): KeyValue) -> Result<(Vec<u8>, T)> {
        Ok((key, self.schema.decode_record(&stored_bytes)?))
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), schema: self.schema, record_type: PhantomData }
    }
}

impl<T: Record> TableBatch<T> {
    pub fn put_record(&mut self, key: Vec<u8>, record: &T) {
        self.changes.insert(key, Some(codec::encode_value(record)));
    }

    pub fn remove_record(&mut self, key: Vec<u8>) {
        self.changes.insert(key, None);
    }
}

impl<T> Default for TableBatch<T> {
    fn default() -> Self {
        Self { changes: Changes::new(), record_type: PhantomData }
    }
}

impl EncodedRecord {
    fn new(schema: TableSchema, stored_bytes: Vec<u8>) -> Result<Self> {
        Ok(match schema.upgrade_record(&stored_bytes)? {
            Cow::Borrowed(body) => {
                let body_offset = stored_bytes.len() - body.len();
                Self { schema, bytes: stored_bytes, body_offset }
            }
            Cow::Owned(body) => Self { schema, bytes: body, body_offset: 0 },
        })
    }

    /// `T` must have the same encoding as the table's record type.
    pub fn decode_borrowed<'a, T: bincode::BorrowDecode<'a, ()>>(&'a self) -> Result<T> {
        codec::decode_borrowed(&self.bytes[self.body_offset..])
            .map_err(|error| self.schema.report_invalid(error))
    }
}
