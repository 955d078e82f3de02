//! Ensures that a server's processes are killed, even if the hub itself is killed first.
//!
//! Each process group has a PID file, named by its id, that contains the boot id and the start time of
//! the group's leader.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::os::{self, ProcessGroup};

static BOOT_ID: LazyLock<String> = LazyLock::new(os::get_boot_id);

/// Dropping it kills the group and removes its PID file.
pub(super) struct ProcessGroupGuard {
    pub process_group: ProcessGroup,
    pid_file: PathBuf,
}

impl ProcessGroupGuard {
    pub fn new(process_group: ProcessGroup, pid_directory: &Path) -> Self {
        let id = process_group.get_id();
        let pid_file = pid_directory.join(id.to_string());
        let content = format!("{}\n{}", *BOOT_ID, process_group.get_start_time().unwrap_or_default());
        let result =
            os::ensure_private_directory(pid_directory).and_then(|()| std::fs::write(&pid_file, content));
        if let Err(error) = result {
            tracing::warn!(
                "cannot write the PID file of process {id}, so it would survive a crash of the hub: {error}"
            );
        }
        Self { process_group, pid_file }
    }
}

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        self.process_group.send_sigkill();
        let _ = std::fs::remove_file(&self.pid_file);
    }
}

/// Kills the process groups that a previous hub left in `pid_directory`, and removes their PID files.
pub fn kill_orphans(pid_directory: &Path) {
    for entry in std::fs::read_dir(pid_directory).into_iter().flatten().flatten() {
        if let Some(process_group) = find_orphan(&entry.path()) {
            process_group.send_sigkill();
        }
        let _ = std::fs::remove_file(entry.path());
    }
}

/// The group in `pid_file`, unless its id now belongs to another process.
fn find_orphan(pid_file: &Path) -> Option<ProcessGroup> {
    let process_group = ProcessGroup::from_leader_id(pid_file.file_name()?.to_str()?.parse().ok()?)?;
    let content = std::fs::read_to_string(pid_file).ok()?;
    let (boot_id, recorded_start_time) = content.split_once('\n')?;
    // The leader may have exited. Its id is not reused while any process of its group exists.
    let is_same_group =
        process_group.get_start_time().is_none_or(|start_time| start_time == recorded_start_time);
    (boot_id == *BOOT_ID && is_same_group).then_some(process_group)
}
