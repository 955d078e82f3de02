//! Long byte strings, any range of which is read at a cost that does not depend on the total length.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;

use super::codec::Record;
use super::engine::{ALL_KEYS, TableRange, WriteBatch, WritePriority, get_prefix_range};
use super::error::{Result, StoreError};
use super::handle::Store;
use super::table::Table;
use super::tables;
use crate::{digest, os};

/// With larger values, sled's memory and disk use grow without levelling off.
const CHUNK_BYTES: usize = 4 << 10;
/// How much of a file one checksum covers.
const CHECKSUM_BLOCK_BYTES: usize = 64 << 10;

pub type BlobId = [u8; 8];

pub struct BlobStore {
    store: Store,
    /// By id and offset.
    chunks: Table<Vec<u8>>,
    /// For a blob that is a file: its length, and the CRC-32 of each block. The databases check their own values.
    checksums: Table<(usize, Vec<u32>)>,
    /// `None` for a shared store.
    file_directory: Option<PathBuf>,
}

impl BlobStore {
    /// The largest blob that is written in one batch. With sled, a larger one is stored as a file, which is
    /// several times as fast.
    pub const MAX_BATCHED_BYTES: usize = 1 << 20;

    pub fn open_store(store: &Store) -> Self {
        Self {
            store: store.clone(),
            chunks: store.open_table(tables::RESULT_CHUNKS),
            checksums: store.open_table(tables::RESULT_CHECKSUMS),
            file_directory: (!store.is_shared()).then(|| store.get_state_directory().join("store/results")),
        }
    }

    /// The blob is complete once `batch` has been committed. One over `MAX_BATCHED_BYTES` is written immediately, and
    /// the caller must remove it if the batch fails.
    pub fn write_blob(&self, id: BlobId, bytes: &[u8], batch: &mut WriteBatch) -> Result<()> {
        if bytes.len() <= Self::MAX_BATCHED_BYTES {
            for (key, chunk) in split_into_chunks(id, bytes) {
                self.chunks.stage_put(batch, key, &chunk);
            }
            return Ok(());
        }
        let Some(directory) = &self.file_directory else {
            return self.chunks.put_records(split_into_chunks(id, bytes));
        };
        os::ensure_private_directory(directory)?;
        let mut file = os::open_private_for_append(&directory.join(digest::encode_hex(&id)))?;
        file.set_len(0)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        os::sync_directory(directory)?;
        self.checksums.stage_put(batch, id, &compute_checksums(bytes));
        Ok(())
    }

    /// Returns all of `range`, or `StoreError::Removed`.
    pub fn read_range(&self, id: BlobId, range: Range<usize>) -> Result<Bytes> {
        if let Some(path) = self.get_path(id)
            && let Some((length, checksums)) = self.checksums.get_record(id)?
        {
            let file = os::ignore_not_found(File::open(path))?.ok_or(StoreError::Removed)?;
            return read_verified_range(&file, length, &checksums, range);
        }
        let first_chunk_offset = range.start / CHUNK_BYTES * CHUNK_BYTES;
        let mut bytes = Vec::with_capacity(range.end - first_chunk_offset + CHUNK_BYTES);
        for chunk in
            self.chunks.scan_range(encode_blob_key(id, first_chunk_offset)..encode_blob_key(id, range.end))
        {
            bytes.extend(chunk?.1);
        }
        if bytes.len() < range.end - first_chunk_offset {
            return Err(StoreError::Removed);
        }
        Ok(Bytes::from(bytes).slice(range.start - first_chunk_offset..range.end - first_chunk_offset))
    }

    /// The records of a blob. To remove it, remove these and call `remove_file`.
    pub fn list_ranges(&self, id: BlobId) -> [TableRange; 2] {
        [self.chunks.select_range(get_prefix_range(&id)), self.checksums.select_range(get_prefix_range(&id))]
    }

    pub fn remove_file(&self, id: BlobId) -> Result<()> {
        if let Some(path) = self.get_path(id) {
            os::ignore_not_found(fs::remove_file(path))?;
        }
        Ok(())
    }

    /// Deletes the files that a crash left without a record, or that an import has replaced with chunks. Adds the
    /// checksums of the files that version 0.1.0 wrote.
    pub fn reconcile_files(&self, has_record: impl Fn(BlobId) -> Result<bool>) -> Result<()> {
        for id in self.list_file_ids()? {
            if !has_record(id)? || self.chunks.get_first_record(get_prefix_range(&id))?.is_some() {
                self.remove_file(id)?;
            } else if let (None, Some(path)) = (self.checksums.get_record(id)?, self.get_path(id)) {
                let mut batch = WriteBatch::with_priority(WritePriority::Urgent);
                self.checksums.stage_put(&mut batch, id, &compute_checksums(&fs::read(path)?));
                self.store.apply_batch(batch)?;
            }
        }
        Ok(())
    }

    /// The ids of the blobs that are in chunks.
    pub fn list_chunked_ids(&self) -> Result<Vec<BlobId>> {
        list_blob_ids(&self.chunks)
    }

    pub(super) fn list_file_ids(&self) -> Result<Vec<BlobId>> {
        let Some(directory) = &self.file_directory else { return Ok(Vec::new()) };
        let parse_id = |entry: fs::DirEntry| {
            Some(u64::from_str_radix(entry.file_name().to_str()?, 16).ok()?.to_be_bytes())
        };
        let Some(entries) = os::ignore_not_found(directory.read_dir())? else { return Ok(Vec::new()) };
        Ok(entries.flatten().filter_map(parse_id).collect())
    }

    /// Converts the file of blob `id` to chunk records. Returns none if it is incomplete, damaged or removed.
    pub(super) fn read_file_as_chunks(&self, id: BlobId) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let Some((length, _)) = self.checksums.get_record(id)? else { return Ok(Vec::new()) };
        match self.read_range(id, 0..length) {
            Err(StoreError::Removed | StoreError::ChecksumMismatch) => Ok(Vec::new()),
            bytes => Ok(split_into_chunks(id, &bytes?).collect()),
        }
    }

    fn get_path(&self, id: BlobId) -> Option<PathBuf> {
        Some(self.file_directory.as_ref()?.join(digest::encode_hex(&id)))
    }
}

pub fn encode_blob_key(id: BlobId, offset: usize) -> Vec<u8> {
    [id, (offset as u64).to_be_bytes()].concat()
}

/// The ids that the keys of a table start with.
pub fn list_blob_ids<T: Record>(table: &Table<T>) -> Result<Vec<BlobId>> {
    let mut ids = Vec::new();
    let mut remaining_keys = ALL_KEYS;
    while let Some((key, _)) = table.get_first_record(remaining_keys)?
        && let Some(id) = key.first_chunk()
    {
        ids.push(*id);
        let next_id = get_prefix_range(id).end;
        if next_id.is_empty() {
            break;
        }
        remaining_keys = next_id..Vec::new();
    }
    Ok(ids)
}

fn split_into_chunks(id: BlobId, bytes: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    bytes
        .chunks(CHUNK_BYTES)
        .enumerate()
        .map(move |(index, chunk)| (encode_blob_key(id, index * CHUNK_BYTES), chunk.to_vec()))
}

fn compute_checksums(bytes: &[u8]) -> (usize, Vec<u32>) {
    (bytes.len(), bytes.chunks(CHECKSUM_BLOCK_BYTES).map(crc32fast::hash).collect())
}

/// Reads the whole blocks that cover `range` of a file of `length` bytes, and verifies them.
fn read_verified_range(file: &File, length: usize, checksums: &[u32], range: Range<usize>) -> Result<Bytes> {
    if range.end > length {
        return Err(StoreError::ChecksumMismatch);
    }
    let first_block = range.start / CHECKSUM_BLOCK_BYTES;
    let start = first_block * CHECKSUM_BLOCK_BYTES;
    let mut bytes = vec![0; range.end.next_multiple_of(CHECKSUM_BLOCK_BYTES).min(length) - start];
    match file.read_exact_at(&mut bytes, start as u64) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(StoreError::ChecksumMismatch),
        outcome => outcome?,
    }
    let mut blocks = bytes.chunks(CHECKSUM_BLOCK_BYTES).zip(&checksums[first_block..]);
    if blocks.any(|(block, checksum)| crc32fast::hash(block) != *checksum) {
        return Err(StoreError::ChecksumMismatch);
    }
    Ok(Bytes::from(bytes).slice(range.start - start..range.end - start))
}
