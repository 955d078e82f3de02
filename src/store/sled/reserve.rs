//! Keeps sled from running into a full disk, and holds some disk space back for urgent writes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::os;
use crate::store::engine::WritePriority;
use crate::store::error::{Result, StoreError};

/// The size of the file `reserve` when none of it has been released.
const RESERVE_BYTES: u64 = 8 << 20;
/// sled also rewrites the nodes that a write touches, and moves others to reuse its file.
const WRITE_AMPLIFICATION: u64 = 3;
const WRITE_OVERHEAD_BYTES: u64 = 1 << 20;

pub struct DiskReserve {
    directory: PathBuf,
    /// Kept open, so that releasing space needs no file descriptor.
    file: Mutex<File>,
}

impl DiskReserve {
    pub fn open_reserve(directory: &Path) -> Result<Self> {
        let file = os::open_private_for_append(&directory.join("reserve"))?;
        Ok(Self { directory: directory.into(), file: file.into() })
    }

    /// Fails unless sled has space to write `byte_count` bytes. A normal write must leave enough to refill the
    /// reserve; an urgent write releases as much of the reserve as it needs.
    pub fn ensure_space(&self, byte_count: u64, priority: WritePriority) -> Result<()> {
        let required_bytes = byte_count * WRITE_AMPLIFICATION + WRITE_OVERHEAD_BYTES;
        let file = self.file.lock();
        let reserved_bytes = file.metadata()?.len();
        let free_bytes = os::get_free_bytes(&self.directory)?;
        let has_space = match priority {
            WritePriority::Normal => {
                free_bytes >= required_bytes + RESERVE_BYTES.saturating_sub(reserved_bytes)
            }
            WritePriority::Urgent => self.release_space(&file, required_bytes)?,
        };
        if has_space { Ok(()) } else { Err(StoreError::DiskFull) }
    }

    /// Shrinks the reserve until `required_bytes` are free, and returns whether they are. It may take several steps,
    /// because a concurrent write can use what one step has released.
    fn release_space(&self, reserve_file: &File, required_bytes: u64) -> io::Result<bool> {
        loop {
            let missing_bytes = required_bytes.saturating_sub(os::get_free_bytes(&self.directory)?);
            let reserved_bytes = reserve_file.metadata()?.len();
            if missing_bytes == 0 || reserved_bytes == 0 {
                return Ok(missing_bytes == 0);
            }
            reserve_file.set_len(reserved_bytes.saturating_sub(missing_bytes.next_multiple_of(64 << 10)))?;
        }
    }

    /// Grows the reserve to its full size, as far as the disk has space beyond the needs of one write.
    pub fn refill_reserve(&self) -> Result<()> {
        let mut file = self.file.lock();
        let missing_bytes = RESERVE_BYTES.saturating_sub(file.metadata()?.len());
        if missing_bytes > 0 {
            let available_bytes = os::get_free_bytes(&self.directory)?.saturating_sub(WRITE_OVERHEAD_BYTES);
            io::copy(&mut io::repeat(0).take(missing_bytes.min(available_bytes)), &mut *file)?;
        }
        Ok(())
    }
}
