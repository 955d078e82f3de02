//! `sync.json` in the state directory: which entries mcphub manages, and how to undo each write.
//!
//! It is a separate file because clients warn about unknown keys in an entry, or drop them. It has no secrets.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backup::{read_optional_file, replace_with_backup};
use super::file::{ClientFile, EntryChange};
use crate::config::{ClientType, Paths};
use crate::digest::Digest;
use crate::os;

const JOURNAL_FILE: &str = "sync.json";
/// How many runs `sync --rollback` can undo.
const MAX_JOURNAL_RUNS: usize = 20;

/// For each entry of one file that mcphub manages, the keys that it wrote.
pub(super) type ManagedKeys = BTreeMap<String, Vec<String>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncJournal {
    /// By the path of the client's file.
    #[serde(rename = "owned")]
    managed_keys: BTreeMap<PathBuf, ManagedKeys>,
    /// What `mcphub connect` has bound, by the path of the client's or subagent's file.
    pub bindings: BTreeMap<PathBuf, ProfileBinding>,
    /// The writes of each `sync` or `offload` command, oldest first.
    runs: Vec<Vec<JournalEntry>>,
    #[serde(skip)]
    state_directory: PathBuf,
    /// Whether the last of `runs` belongs to the current command.
    #[serde(skip)]
    has_started_run: bool,
    #[serde(skip)]
    _lock_file: Option<File>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProfileBinding {
    pub profile: String,
    /// `None` if the client connects over stdio.
    #[serde(rename = "token")]
    pub token_name: Option<String>,
}

/// One write to one file.
#[derive(Serialize, Deserialize)]
struct JournalEntry {
    path: PathBuf,
    #[serde(rename = "harness")]
    client_type: ClientType,
    /// `None` if the write created the file.
    #[serde(rename = "backup")]
    backup_path: Option<PathBuf>,
    /// The hash of the text that was written.
    file_hash: String,
    /// The hash of each changed entry, as it was written.
    entry_hashes: BTreeMap<String, String>,
    #[serde(rename = "owned_before")]
    previous_managed_keys: ManagedKeys,
}

/// The result of undoing the write to one file.
pub struct RollbackResult {
    pub path: PathBuf,
    /// On success, a note for each entry that was not restored.
    pub outcome: anyhow::Result<Vec<String>>,
}

impl SyncJournal {
    /// Takes an exclusive file lock, which is released when the journal is dropped.
    pub fn open_journal(paths: &Paths) -> anyhow::Result<Self> {
        paths.create_directories()?;
        let lock_file = os::open_private_for_append(&paths.get_run_directory().join("sync.lock"))?;
        lock_file.lock()?;
        let path = paths.state.join(JOURNAL_FILE);
        let journal = match read_optional_file(&path)? {
            Some(text) => serde_json::from_str(&text).with_context(|| {
                format!("{} is corrupt; remove it, and mcphub forgets which entries it wrote", path.display())
            })?,
            None => Self::default(),
        };
        Ok(Self { state_directory: paths.state.clone(), _lock_file: Some(lock_file), ..journal })
    }

    pub fn save_journal(&self) -> anyhow::Result<()> {
        Ok(os::write_atomically(&self.state_directory.join(JOURNAL_FILE), &serde_json::to_vec_pretty(self)?)?)
    }

    pub(super) fn get_managed_keys(&self, file: &ClientFile) -> ManagedKeys {
        self.managed_keys.get(&file.path).cloned().unwrap_or_default()
    }

    /// Applies `changes` to `file`, and returns the path of the backup. `managed_keys` describes the entries that
    /// mcphub manages afterwards.
    pub(super) fn write_changes(
        &mut self,
        file: &ClientFile,
        changes: &[EntryChange],
        managed_keys: ManagedKeys,
        is_undoable: bool,
    ) -> anyhow::Result<Option<PathBuf>> {
        let new_text = file.render_changes(changes)?;
        let backup_path = self.replace_file(&file.path, file.text.as_deref(), &new_text)?;
        let previous_managed_keys =
            self.managed_keys.insert(file.path.clone(), managed_keys).unwrap_or_default();
        if is_undoable {
            let entry_hashes =
                changes.iter().map(|change| (change.name.clone(), hash_entry(change.after.as_ref())));
            self.append_entry(JournalEntry {
                path: file.path.clone(),
                client_type: file.client_type,
                backup_path: backup_path.clone(),
                file_hash: hash_text(&new_text),
                entry_hashes: entry_hashes.collect(),
                previous_managed_keys,
            });
        }
        self.save_journal()?;
        Ok(backup_path)
    }

    fn append_entry(&mut self, entry: JournalEntry) {
        match self.runs.last_mut() {
            Some(current_run) if self.has_started_run => current_run.push(entry),
            _ => {
                self.runs.push(vec![entry]);
                self.runs.drain(..self.runs.len().saturating_sub(MAX_JOURNAL_RUNS));
                self.has_started_run = true;
            }
        }
    }

    /// Replaces `old_text` with `new_text` without a journal entry, and returns the path of the backup.
    pub fn replace_file(
        &self,
        path: &Path,
        old_text: Option<&str>,
        new_text: &str,
    ) -> anyhow::Result<Option<PathBuf>> {
        replace_with_backup(path, old_text, new_text, &self.state_directory)
    }

    /// Undoes the writes of the last run in reverse order. Those that fail stay in the journal for a retry.
    pub fn roll_back_last_run(&mut self) -> anyhow::Result<Vec<RollbackResult>> {
        let run = self.runs.pop().context("there is no sync to undo")?;
        let mut results = Vec::new();
        let mut failed_entries = Vec::new();
        for entry in run.into_iter().rev() {
            let result = RollbackResult { path: entry.path.clone(), outcome: self.undo_entry(&entry) };
            if result.outcome.is_err() {
                failed_entries.insert(0, entry);
            }
            results.push(result);
        }
        if !failed_entries.is_empty() {
            self.runs.push(failed_entries);
        }
        self.save_journal()?;
        Ok(results)
    }

    /// Restores the whole file if it is unmodified since the write, and otherwise each unmodified server entry.
    /// Returns a note for each server entry that it does not restore.
    fn undo_entry(&mut self, entry: &JournalEntry) -> anyhow::Result<Vec<String>> {
        let file = ClientFile::open_file(entry.client_type, entry.path.clone())?;
        let backup = entry.open_backup()?;
        let current_entries = file.list_entries();
        let original_entries = backup.as_ref().map(ClientFile::list_entries).unwrap_or_default();
        let mut managed_keys = self.get_managed_keys(&file);
        let mut changes = Vec::new();
        let mut notes = Vec::new();
        for (name, written_hash) in &entry.entry_hashes {
            if hash_entry(current_entries.get(name)) != *written_hash {
                notes.push(format!("`{name}` has been changed since, so it stays"));
                continue;
            }
            changes.push(EntryChange {
                name: name.clone(),
                before: current_entries.get(name).cloned(),
                after: original_entries.get(name).cloned(),
            });
            match entry.previous_managed_keys.get(name) {
                Some(keys) => managed_keys.insert(name.clone(), keys.clone()),
                None => managed_keys.remove(name),
            };
        }
        let is_unmodified = file.text.as_deref().is_some_and(|text| hash_text(text) == entry.file_hash);
        if is_unmodified {
            if let Some(original_text) = backup.and_then(|backup| backup.text) {
                self.replace_file(&file.path, file.text.as_deref(), &original_text)?;
            } else {
                std::fs::remove_file(file.path.canonicalize()?)?;
            }
        } else if !changes.is_empty() {
            self.replace_file(&file.path, file.text.as_deref(), &file.render_changes(&changes)?)?;
        }
        self.managed_keys.insert(file.path, managed_keys);
        Ok(notes)
    }
}

impl JournalEntry {
    /// Returns `None` if the write created the file.
    fn open_backup(&self) -> anyhow::Result<Option<ClientFile>> {
        let Some(backup_path) = &self.backup_path else { return Ok(None) };
        let backup = ClientFile::open_file(self.client_type, backup_path.clone())?;
        ensure!(backup.text.is_some(), "its backup {} no longer exists", backup_path.display());
        Ok(Some(backup))
    }
}

/// Ignores the order of keys, which clients change when they rewrite their files. `None` is a removed entry.
fn hash_entry(entry: Option<&Value>) -> String {
    let mut entry = entry.cloned().unwrap_or_default();
    entry.sort_all_objects();
    hash_text(&entry.to_string())
}

fn hash_text(text: &str) -> String {
    Digest::from_bytes(text).to_short_hex(16)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn journal_of_version_0_1_0_round_trips() {
        let stored = json!({
            "owned": {"/home/a/.claude.json": {"mcphub": ["command", "args"]}},
            "bindings": {"/home/a/.claude.json": {"profile": "p", "token": "claude"}},
            "runs": [[{
                "path": "/home/a/.claude.json",
                "harness": "claude",
                "backup": "/home/a/.claude.json.bak",
                "file_hash": "00",
                "entry_hashes": {"mcphub": "11"},
                "owned_before": {"git": ["command"]},
            }]],
        });
        let journal: SyncJournal = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(journal), stored);
    }
}
