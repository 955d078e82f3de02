//! The changes that bring one client's file to a desired state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::file::{ClientFile, EntryChange};
use super::journal::{ManagedKeys, SyncJournal};

pub struct SyncPlan {
    pub file: ClientFile,
    pub changes: Vec<EntryChange>,
    /// The names of desired entries that the user's own entries already have. Those are not changed.
    pub conflicts: Vec<String>,
    /// Messages for the user.
    pub notes: Vec<String>,
    /// The entries that mcphub manages once the plan is applied.
    managed_keys: ManagedKeys,
}

impl SyncPlan {
    pub fn without_changes(file: ClientFile, journal: &SyncJournal) -> Self {
        let managed_keys = journal.get_managed_keys(&file);
        Self { file, changes: Vec::new(), conflicts: Vec::new(), notes: Vec::new(), managed_keys }
    }

    /// Plans to make `desired_entries` the only entries that mcphub manages. Keys that the client or the user
    /// has added to a managed entry are preserved.
    pub fn from_desired_entries(
        file: ClientFile,
        desired_entries: BTreeMap<String, Value>,
        journal: &SyncJournal,
    ) -> Self {
        let current_entries = file.list_entries();
        let mut plan = Self::without_changes(file, journal);
        let previous_managed_keys = std::mem::take(&mut plan.managed_keys);
        for (name, entry) in &current_entries {
            if previous_managed_keys.contains_key(name) && !desired_entries.contains_key(name) {
                plan.changes.push(EntryChange {
                    name: name.clone(),
                    before: Some(entry.clone()),
                    after: None,
                });
            }
        }
        for (name, desired_entry) in desired_entries {
            let current_entry = current_entries.get(&name);
            let previous_keys = previous_managed_keys.get(&name);
            if let (Some(user_entry), None) = (current_entry, previous_keys) {
                if *user_entry != desired_entry {
                    plan.conflicts.push(name);
                }
                continue;
            }
            let desired_members = desired_entry.as_object().cloned().unwrap_or_default();
            let mut members = current_entry.and_then(Value::as_object).cloned().unwrap_or_default();
            for key in previous_keys.into_iter().flatten().filter(|key| !desired_members.contains_key(*key)) {
                members.shift_remove(key);
            }
            plan.managed_keys.insert(name.clone(), desired_members.keys().cloned().collect());
            members.extend(desired_members);
            let new_entry = Value::Object(members);
            if current_entry != Some(&new_entry) {
                plan.changes.push(EntryChange {
                    name,
                    before: current_entry.cloned(),
                    after: Some(new_entry),
                });
            }
        }
        plan
    }

    /// Plans to remove the user's own entries with these `names`.
    pub fn from_removed_entries(file: ClientFile, names: &[String], journal: &SyncJournal) -> Self {
        let mut current_entries = file.list_entries();
        let build_removal = |name: &String| EntryChange {
            name: name.clone(),
            before: current_entries.remove(name),
            after: None,
        };
        Self { changes: names.iter().map(build_removal).collect(), ..Self::without_changes(file, journal) }
    }

    /// Returns the path of the backup, if the file existed and was changed. With `is_undoable`,
    /// `sync --rollback` can revert the write.
    pub fn apply_changes(
        &self,
        journal: &mut SyncJournal,
        is_undoable: bool,
    ) -> anyhow::Result<Option<PathBuf>> {
        if self.changes.is_empty() {
            return Ok(None);
        }
        journal.write_changes(&self.file, &self.changes, self.managed_keys.clone(), is_undoable)
    }
}
