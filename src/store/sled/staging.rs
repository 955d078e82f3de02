//! Replaces the files of a database directory in one step that survives a crash.
//!
//! The new files are built in the subdirectory `staging`. Renaming it to `staged` is the commit. Its entries
//! then replace those of the same name one by one, and whoever opens the directory completes that first.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::sled_io::remove_files;
use crate::os;

const UNCOMMITTED_NAME: &str = "staging";
const COMMITTED_NAME: &str = "staged";

/// Dropping it without `commit` deletes what was staged.
pub struct StagingDirectory {
    target: PathBuf,
}

impl StagingDirectory {
    pub fn create_directory(target: &Path) -> io::Result<Self> {
        let staging = Self { target: target.into() };
        remove_directory(&staging.get_path())?;
        os::ensure_private_directory(&staging.get_path())?;
        Ok(staging)
    }

    pub fn get_path(&self) -> PathBuf {
        self.target.join(UNCOMMITTED_NAME)
    }

    /// The staged files must have been synced. After an error, either the old or the staged files are current,
    /// so the directory must be opened again.
    pub fn commit_directory(self) -> io::Result<()> {
        os::sync_directory(&self.get_path())?;
        fs::rename(self.get_path(), self.target.join(COMMITTED_NAME))?;
        install_committed_files(&self.target)
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        // `create` and `discard_uncommitted_files` repeat this if it fails.
        let _ = remove_directory(&self.get_path());
    }
}

/// Completes a replacement of the files of `target` that was interrupted after its commit.
pub fn recover_directory(target: &Path) -> io::Result<()> {
    if target.join(COMMITTED_NAME).try_exists()? {
        install_committed_files(target)?;
    }
    Ok(())
}

/// Deletes the files of a replacement that a crash has interrupted before its commit.
pub fn discard_uncommitted_files(target: &Path) -> io::Result<()> {
    remove_directory(&target.join(UNCOMMITTED_NAME))
}

fn install_committed_files(target: &Path) -> io::Result<()> {
    let source = target.join(COMMITTED_NAME);
    os::sync_directory(target)?;
    // sled writes a snapshot only when it opens an existing log, so a staged database has none.
    remove_files(target, |name| name.starts_with("snap."))?;
    for entry in source.read_dir()? {
        let entry = entry?;
        let destination = target.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            remove_directory(&destination)?;
        }
        fs::rename(entry.path(), destination)?;
    }
    os::sync_directory(target)?;
    fs::remove_dir(source)?;
    os::sync_directory(target)
}

fn remove_directory(path: &Path) -> io::Result<()> {
    os::ignore_not_found(fs::remove_dir_all(path)).map(drop)
}
