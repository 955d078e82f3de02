//! The private working directory of a process that has no `cwd`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// The directory of a server with `share: all`.
pub const SHARED_WORK_DIR: &str = "shared";

/// The number of processes that run in each directory.
static PROCESS_COUNTS: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());

/// When the last handle of a directory is dropped, the directory is removed if it is empty.
pub(super) struct WorkDir(PathBuf);

impl WorkDir {
    /// Creates the directory `name` in `work_root` if it does not exist.
    pub fn acquire_directory(work_root: &Path, name: &str) -> io::Result<Self> {
        let path = work_root.join(name);
        let mut process_counts = PROCESS_COUNTS.lock();
        migrate_shared_directory(work_root)?;
        crate::os::ensure_private_directory(&path)?;
        *process_counts.entry(path.clone()).or_default() += 1;
        Ok(Self(path))
    }

    pub fn get_path(&self) -> &Path {
        &self.0
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        let mut process_counts = PROCESS_COUNTS.lock();
        let Some(process_count) = process_counts.get_mut(&self.0) else { return };
        *process_count -= 1;
        if *process_count == 0 {
            process_counts.remove(&self.0);
            let _ = std::fs::remove_dir(&self.0);
        }
    }
}

/// Version 0.1.0 made `shared` a symbolic link to the directory of the first identity that started a
/// 2026-07-28 server. That directory has every caller's files, so it must stop being that identity's.
fn migrate_shared_directory(work_root: &Path) -> io::Result<()> {
    let shared_directory = work_root.join(SHARED_WORK_DIR);
    let Ok(link_target) = shared_directory.read_link() else { return Ok(()) };
    if !link_target.is_relative() {
        // An operator's own link: version 0.1.0 wrote only relative ones.
        return Ok(());
    }
    std::fs::remove_file(&shared_directory)?;
    match std::fs::rename(work_root.join(link_target), shared_directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
