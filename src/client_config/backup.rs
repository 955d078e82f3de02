//! Reads a client's file, and replaces it atomically after backing it up.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

use crate::{clock, os};

/// Returns `None` if the file does not exist.
pub fn read_optional_file(path: &Path) -> anyhow::Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{} is not UTF-8 text; save it as UTF-8", path.display())
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces the file at `path` with `new_text`, and returns the path of the backup of `old_text`, if any. Fails
/// if the file no longer contains `old_text`, which is `None` for a file that did not exist.
pub fn replace_with_backup(
    path: &Path,
    old_text: Option<&str>,
    new_text: &str,
    private_directory: &Path,
) -> anyhow::Result<Option<PathBuf>> {
    let backup_path = old_text
        .map(|old_text| write_backup(path, old_text, private_directory))
        .transpose()
        .with_context(|| format!("cannot back up {}", path.display()))?;
    let replacement = os::AtomicFile::new(path, new_text.as_bytes(), contains_token(new_text))
        .with_context(|| format!("cannot write {}", path.display()))?;
    ensure!(
        read_optional_file(path)?.as_deref() == old_text,
        "{} was modified by another process, so mcphub did not replace it; run the command again",
        path.display()
    );
    replacement.commit_file()?;
    Ok(backup_path)
}

/// Writes `NAME.TIMESTAMP.bak` next to `path`. If `text` contains a token and Git would track the backup there,
/// writes it into `private_directory` instead.
fn write_backup(path: &Path, text: &str, private_directory: &Path) -> io::Result<PathBuf> {
    let timestamp = clock::format_rfc3339(clock::get_unix_seconds()).replace(['-', ':'], "");
    let stem = format!("{}.{timestamp}", path.file_name().unwrap_or_default().display());
    let file_name = format!("{stem}.bak");
    let mut backup_path = path.with_file_name(&file_name);
    if contains_token(text) && is_trackable_by_git(&backup_path) {
        backup_path = private_directory.join(file_name);
    }
    let mut sequence_number = 0;
    while backup_path.exists() {
        sequence_number += 1;
        backup_path.set_file_name(format!("{stem}-{sequence_number}.bak"));
    }
    os::write_atomically(&backup_path, text.as_bytes())?;
    Ok(backup_path)
}

fn contains_token(text: &str) -> bool {
    text.contains("Bearer mcphub_")
}

/// Whether `path`, or the target of a symbolic link at `path`, is in a Git work tree and not ignored.
pub fn is_trackable_by_git(path: &Path) -> bool {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let Some(directory) = path.ancestors().skip(1).find(|ancestor| ancestor.is_dir()) else { return false };
    let status = Command::new("git")
        .args(["-c", "core.fsmonitor=false", "check-ignore", "-q"])
        .arg(&path)
        .current_dir(directory)
        .stderr(Stdio::null())
        .status();
    match status.ok().and_then(|status| status.code()) {
        Some(0) => false,
        Some(1) => true,
        // Git is missing or failed, so any `.git` in an ancestor counts as a work tree.
        _ => directory.ancestors().any(|ancestor| ancestor.join(".git").exists()),
    }
}
