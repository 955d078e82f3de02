//! Detects lost writes. sled treats corruption as the end of its log, and silently opens with less data. So the
//! number of synced commits is also kept in the file `witness` beside the database, and compared on opening.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::store::error::{Result, StoreError};

pub struct CommitCounterFile {
    file: File,
    commit_count: u64,
}

impl CommitCounterFile {
    /// Fails if the database in `directory`, which has `stored_commit_count` commits, once had more.
    pub fn open_file(directory: &Path, stored_commit_count: u64) -> Result<Self> {
        let path = directory.join("witness");
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let commit_count = text.parse().unwrap_or(0);
        if stored_commit_count < commit_count {
            return Err(StoreError::DataLoss(directory.into()));
        }
        Ok(Self { file, commit_count })
    }

    pub fn get_commit_count(&self) -> u64 {
        self.commit_count
    }

    /// Call it after the database's `fsync`. This file needs no `fsync`: `open` reports data loss only if the
    /// file's count exceeds the database's.
    pub fn set_commit_count(&mut self, commit_count: u64) -> io::Result<()> {
        self.file.write_all_at(format!("{commit_count:020}").as_bytes(), 0)?;
        self.commit_count = commit_count;
        Ok(())
    }
}
