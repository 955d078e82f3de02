//! Holds token revocations while the database cannot be written.
//!
//! The file is allocated in advance, stays open and is overwritten in place, so appending needs neither disk
//! space nor a file descriptor. Each entry is its length and CRC-32, in four bytes each, and an encoded
//! `Revocation`. The first entry with length zero or a wrong checksum ends the journal.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;

use super::audit::AuditEntry;
use super::error::Result;
use super::schema::TableSchema;
use crate::os;

/// The journal is not a table, but its entries are versioned like records.
const ENTRY_SCHEMA: TableSchema = TableSchema::new("revocation journal", 1, &[]);
/// About 2,500 revocations.
const JOURNAL_BYTES: usize = 256 << 10;

#[derive(Clone, bincode::Encode, bincode::Decode)]
pub struct Revocation {
    pub token_id: String,
    pub token_name: String,
    pub audit_entry: AuditEntry,
}

pub struct RevocationJournal {
    file: File,
    contents: Mutex<JournalContents>,
}

#[derive(Default)]
struct JournalContents {
    revocations: Vec<Revocation>,
    used_bytes: usize,
}

impl RevocationJournal {
    pub fn open_journal(path: &Path) -> Result<Self> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if bytes.len() < JOURNAL_BYTES {
            file.write_all_at(&vec![0; JOURNAL_BYTES - bytes.len()], bytes.len() as u64)?;
            file.sync_all()?;
            path.parent().map(os::sync_directory).transpose()?;
        }
        let mut contents = JournalContents::default();
        while let Some((payload, entry_length)) = parse_entry(&bytes[contents.used_bytes..]) {
            contents.revocations.push(ENTRY_SCHEMA.decode_record(payload)?);
            contents.used_bytes += entry_length;
        }
        Ok(Self { file, contents: contents.into() })
    }

    pub fn list_revocations(&self) -> Vec<Revocation> {
        self.contents.lock().revocations.clone()
    }

    /// Returns once `revocation` would survive a power failure.
    pub fn append_revocation(&self, revocation: Revocation) -> io::Result<()> {
        let payload = ENTRY_SCHEMA.encode_record(&revocation);
        let entry =
            [&(payload.len() as u32).to_be_bytes()[..], &crc32fast::hash(&payload).to_be_bytes(), &payload]
                .concat();
        let mut contents = self.contents.lock();
        self.file.write_all_at(&entry, contents.used_bytes as u64)?;
        self.file.sync_data()?;
        contents.used_bytes += entry.len();
        contents.revocations.push(revocation);
        Ok(())
    }

    pub fn clear_entries(&self) -> io::Result<()> {
        let mut contents = self.contents.lock();
        // Even a write that fails can erase the first entries, so later ones must start at the beginning.
        let used_bytes = std::mem::take(&mut *contents).used_bytes;
        self.file.write_all_at(&vec![0; used_bytes], 0)?;
        self.file.sync_data()
    }
}

/// Returns the payload of the entry at the start of `bytes`, and the length of the whole entry.
fn parse_entry(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..u32::from_be_bytes(*length) as usize)?;
    let is_valid = !payload.is_empty() && crc32fast::hash(payload) == u32::from_be_bytes(*checksum);
    is_valid.then_some((payload, length.len() + checksum.len() + payload.len()))
}
