//! A sled database that reopens itself after an I/O failure.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::record_file::RecordFile;
use super::reserve::DiskReserve;
use super::sled_io;
use super::staging::{self, StagingDirectory};
use crate::os;
use crate::store::engine::WritePriority;
use crate::store::error::{Result, StoreError};

/// Opening writes a snapshot of the page table, which is smaller than the log by at least this factor.
const LOG_TO_SNAPSHOT_RATIO: u64 = 1024;

pub struct Database {
    pub directory: PathBuf,
    pub reserve: Arc<DiskReserve>,
    /// `None` while it cannot be opened. Operations hold the lock shared; replacing the file takes it exclusively.
    file: RwLock<Option<RecordFile>>,
    /// The error of the last write, until a write succeeds.
    write_failure: Mutex<Option<String>>,
}

impl Database {
    /// The first operation opens the file.
    pub fn new(directory: PathBuf, reserve: Arc<DiskReserve>) -> Self {
        Self { directory, reserve, file: RwLock::default(), write_failure: Mutex::default() }
    }

    /// Starts with a `file` that is already open.
    pub fn set_file(&self, file: RecordFile) {
        *self.file.write() = Some(file);
    }

    /// sled rewrites some of the nodes that it reads, so a read can fail on a full disk. It is then repeated once,
    /// because reopening the file releases space from the reserve.
    pub fn run_read<T>(&self, operation: impl Fn(&RecordFile) -> Result<T>) -> Result<T> {
        match self.run_on_file(&operation) {
            Err(StoreError::DiskFull) => self.run_on_file(operation),
            outcome => outcome,
        }
    }

    /// Runs `operation` on the file, after reopening it if it is closed or has failed.
    fn run_on_file<T>(&self, operation: impl FnOnce(&RecordFile) -> Result<T>) -> Result<T> {
        if let Some(file) = self.file.read().as_ref().filter(|file| !file.has_failed()) {
            return operation(file);
        }
        let mut file_guard = self.file.write();
        if file_guard.as_ref().is_none_or(RecordFile::has_failed) {
            // The failed handle holds sled's file lock.
            close_file(file_guard.take());
            let reopened = open_sled(&self.directory, &self.reserve)
                .and_then(|database| RecordFile::from_database(database, &self.directory));
            *file_guard =
                Some(reopened.inspect_err(|error| *self.write_failure.lock() = Some(error.to_string()))?);
        }
        operation(
            parking_lot::RwLockWriteGuard::downgrade(file_guard).as_ref().expect("the file was just opened"),
        )
    }

    /// Runs `operation` once, and records whether `operation` failed.
    pub fn run_write(&self, operation: impl FnOnce(&RecordFile) -> Result<()>) -> Result<()> {
        let outcome = self.run_on_file(operation);
        *self.write_failure.lock() = outcome.as_ref().err().map(ToString::to_string);
        outcome
    }

    pub fn get_write_failure(&self) -> Option<String> {
        self.write_failure.lock().clone()
    }

    /// After a failed write, tests whether writing works again.
    pub fn probe_after_failure(&self) -> Result<()> {
        if self.get_write_failure().is_none() {
            return Ok(());
        }
        self.reserve.ensure_space(0, WritePriority::Normal)?;
        self.run_write(|file| file.commit_counters(|_| ()))
    }

    /// With all other operations excluded, lets `finish` complete `staged_file` from the current file, and then
    /// makes it the current one.
    pub fn replace_file(
        &self,
        staging: StagingDirectory,
        mut staged_file: RecordFile,
        finish: impl FnOnce(Option<&RecordFile>, &RecordFile) -> Result<()>,
    ) -> Result<()> {
        let mut file_guard = self.file.write();
        finish(file_guard.as_ref(), &staged_file)?;
        let previous_file = file_guard.take();
        let committed = staging.commit_directory();
        if committed.is_ok() {
            staged_file.set_directory(&self.directory);
            *file_guard = Some(staged_file);
        }
        drop(file_guard);
        close_file(previous_file);
        Ok(committed?)
    }

    /// The next operation opens the file again.
    pub fn close_database(&self) {
        close_file(self.file.write().take());
    }
}

/// Opens the sled database in `directory`, after checking that the disk has space for what that writes.
pub fn open_sled(directory: &Path, reserve: &DiskReserve) -> Result<sled::Db> {
    os::ensure_private_directory(directory)?;
    staging::recover_directory(directory)?;
    let log_bytes = os::ignore_not_found(directory.join("db").metadata())?.map_or(0, |log| log.len());
    reserve.ensure_space(log_bytes / LOG_TO_SNAPSHOT_RATIO, WritePriority::Urgent)?;
    sled_io::open_database(directory)
}

fn close_file(file: Option<RecordFile>) {
    // sled panics if its final `fsync` fails.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(file)));
}
