//! Writes and reads a backup: the whole store as one file, which either engine can import.
//!
//! `MAGIC` is followed by the records. Each has three fields (table name, key and value), and each field starts
//! with its length in four bytes. An empty table name ends the records, and the SHA-256 of all preceding bytes
//! follows it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use sha2::{Digest, Sha256};

use super::blobs::BlobStore;
use super::codec::MAX_RECORD_BYTES;
use super::engine::{ALL_KEYS, RawRecord, ScanOrder, scan_raw_entries};
use super::error::StoreError;
use super::handle::Store;
use super::logins::LoginStore;
use super::tables;

const MAGIC: &[u8] = b"mcphub store 1\n";

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot write the backup: {0}")]
    Write(io::Error),
}

/// Writes a backup to `file`, and returns its number of records. The store may be in use meanwhile.
pub fn export_backup(store: &Store, logins: &LoginStore, file: File) -> Result<u64, ExportError> {
    let mut writer = BackupWriter::new(file)?;
    let mut table_names = store.get_engine().list_tables()?;
    // Logins and result files are written below, in a form that does not depend on the engine.
    table_names.retain(|name| name != tables::LOGINS.name && name != tables::RESULT_CHECKSUMS.name);
    // In descending order, `results` precedes the tables of the results' bytes. So a result that is stored during
    // the export can leave bytes without a record, but never a record without its bytes.
    table_names.sort_by(|left, right| right.cmp(left));
    for name in table_names {
        let is_usage = name == tables::USAGE.name;
        let _rollup_lock = is_usage.then(|| store.acquire_lock(tables::USAGE_LOCK_NAME)).transpose()?;
        for entry in scan_raw_entries(store.get_engine(), &name, ALL_KEYS, ScanOrder::Forward) {
            let (key, value) = entry?;
            writer.write_record(&name, &key, &value)?;
        }
    }
    let blobs = BlobStore::open_store(store);
    for id in blobs.list_file_ids()? {
        for (key, chunk) in blobs.read_file_as_chunks(id)? {
            writer.write_record(
                tables::RESULT_CHUNKS.name,
                &key,
                &tables::RESULT_CHUNKS.encode_record(&chunk),
            )?;
        }
    }
    let record_count = writer.record_count;
    writer.write_record(tables::LOGINS.name, b"", &logins.read_json()?)?;
    writer.finish_file().map_err(ExportError::Write)?;
    Ok(record_count)
}

struct BackupWriter {
    file: BufWriter<File>,
    hash: Sha256,
    record_count: u64,
}

impl BackupWriter {
    fn new(file: File) -> Result<Self, ExportError> {
        let mut writer = Self { file: BufWriter::new(file), hash: Sha256::new(), record_count: 0 };
        writer.write_bytes(MAGIC).map_err(ExportError::Write)?;
        Ok(writer)
    }

    fn write_record(&mut self, table: &str, key: &[u8], value: &[u8]) -> Result<(), ExportError> {
        for field in [table.as_bytes(), key, value] {
            self.write_field(field).map_err(ExportError::Write)?;
        }
        self.record_count += 1;
        Ok(())
    }

    /// Writes the end marker and the checksum, and syncs the file.
    fn finish_file(mut self) -> io::Result<()> {
        self.write_field(b"")?;
        self.file.write_all(&self.hash.finalize())?;
        self.file.into_inner()?.sync_all()
    }

    fn write_field(&mut self, field: &[u8]) -> io::Result<()> {
        self.write_bytes(&(field.len() as u32).to_be_bytes())?;
        self.write_bytes(field)
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.file.write_all(bytes)
    }
}

/// The records of a backup file. The last item is an error unless the file is complete and intact.
pub(super) struct BackupReader<'a> {
    file: BufReader<&'a File>,
    hash: Sha256,
    /// Set after the last record, and after an error.
    is_finished: bool,
}

impl<'a> BackupReader<'a> {
    pub fn open_backup(mut file: &'a File) -> io::Result<Self> {
        file.rewind()?;
        let mut reader = Self { file: BufReader::new(file), hash: Sha256::new(), is_finished: false };
        if reader.read_bytes(MAGIC.len())? != MAGIC {
            return Err(io::Error::other("it lacks the header that `mcphub store export` writes"));
        }
        Ok(reader)
    }

    /// Returns `None` after verifying the end of the file.
    fn read_record(&mut self) -> io::Result<Option<RawRecord>> {
        let table = String::from_utf8(self.read_field()?).map_err(io::Error::other)?;
        if !table.is_empty() {
            return Ok(Some(RawRecord { table, key: self.read_field()?, value: self.read_field()? }));
        }
        let expected_hash = self.hash.clone().finalize();
        let is_hash_equal = self.read_bytes(expected_hash.len())? == expected_hash[..];
        let has_trailing_bytes = self.read_bytes(1).is_ok();
        if !is_hash_equal || has_trailing_bytes {
            return Err(io::Error::other("its checksum does not match"));
        }
        Ok(None)
    }

    fn read_field(&mut self) -> io::Result<Vec<u8>> {
        let length_bytes = self.read_bytes(4)?.try_into().expect("four bytes were read");
        self.read_bytes((u32::from_be_bytes(length_bytes) as usize).min(MAX_RECORD_BYTES))
    }

    fn read_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() < length {
            return Err(io::Error::other("it is truncated"));
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }
}

impl Iterator for BackupReader<'_> {
    type Item = io::Result<RawRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_finished {
            return None;
        }
        let record = self.read_record().transpose();
        self.is_finished = !matches!(record, Some(Ok(_)));
        record
    }
}
