//! The audit log: refused requests and administrative changes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::engine::{ALL_KEYS, WriteBatch};
use super::error::Result;
use super::handle::Store;
use super::table::Table;
use super::tables;
use crate::clock::{self, DAY, Seconds};

const RETENTION_PERIOD: Seconds = 90 * DAY;
/// Each kind has its own limit, so that refusals cannot evict the entry of an administrative change.
const MAX_ENTRIES_PER_KIND: usize = 50_000;
const REMOVALS_PER_BATCH: usize = 1024;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, bincode::Encode, bincode::Decode,
)]
#[serde(rename_all = "lowercase")]
pub enum AuditKind {
    Denied,
    Admin,
}

/// Never holds a call's arguments or a secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct AuditEvent {
    pub kind: AuditKind,
    /// The caller, or the operating-system user who made the change.
    #[serde(rename = "who")]
    pub actor: String,
    /// The token that was used or changed.
    pub token: Option<String>,
    /// The tool that was called, or the command that made the change.
    #[serde(rename = "what")]
    pub action: String,
    /// The reason for a refusal, or the details of a change.
    #[serde(rename = "why")]
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct AuditEntry {
    /// The Unix time of the first occurrence.
    pub millis: u64,
    /// The number of occurrences within about a second.
    pub times: u64,
    pub event: AuditEvent,
}

impl AuditEntry {
    /// Records a change by the user who runs this process. No other user can reach the socket or the store.
    pub fn new_admin_change(token: Option<String>, action: String, details: String) -> Self {
        let user = std::env::var("USER").unwrap_or_else(|_| format!("uid {}", crate::os::get_user_id()));
        let event = AuditEvent { kind: AuditKind::Admin, actor: user, token, action, reason: details };
        Self { millis: clock::get_unix_millis(), times: 1, event }
    }

    /// A new key, which sorts by time.
    pub(super) fn generate_key(&self) -> Vec<u8> {
        [self.millis.to_be_bytes(), crate::digest::generate_random_bytes()].concat()
    }
}

impl AuditEvent {
    /// The identity whose quota this event counts toward: `true` and the name of a token or OIDC user, or else
    /// `false` and the caller's name.
    pub fn get_quota_key(&self) -> (bool, &str) {
        (self.token.is_some(), self.token.as_deref().unwrap_or(&self.actor))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AuditFilter {
    pub since: Seconds,
    pub token: Option<String>,
    pub denied: bool,
}

/// A key is the entry's time, followed by random bytes.
pub struct AuditLog {
    store: Store,
    denied: Table<AuditEntry>,
    admin: Table<AuditEntry>,
}

impl AuditLog {
    pub fn open_log(store: &Store) -> Self {
        Self {
            store: store.clone(),
            denied: store.open_table(tables::AUDIT_DENIED),
            admin: store.open_table(tables::AUDIT_ADMIN),
        }
    }

    pub fn append_entries<'a>(&self, entries: impl IntoIterator<Item = &'a AuditEntry>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for entry in entries {
            self.stage_entry(&mut batch, entry);
        }
        self.store.apply_batch(batch)
    }

    /// Adds `entry` to `batch`, so that a change and its record are stored together.
    pub fn stage_entry(&self, batch: &mut WriteBatch, entry: &AuditEntry) {
        let log = if entry.event.kind == AuditKind::Denied { &self.denied } else { &self.admin };
        log.stage_put(batch, entry.generate_key(), entry);
    }

    /// Removes expired entries. Beyond `MAX_ENTRIES_PER_KIND`, it removes the oldest entries of the identities that have
    /// the most, so that one identity cannot evict the entries of another.
    pub fn remove_old_entries(&self) -> Result<()> {
        for log in [&self.denied, &self.admin] {
            log.remove_range(Vec::new()..encode_time_key(clock::get_unix_seconds() - RETENTION_PERIOD))?;
            let mut keys_by_identity = HashMap::<(bool, String), Vec<Vec<u8>>>::default();
            for record in log.scan_range(ALL_KEYS) {
                let (key, entry) = record?;
                let (is_token, name) = entry.event.get_quota_key();
                keys_by_identity.entry((is_token, name.into())).or_default().push(key);
            }
            let quota =
                compute_quota(keys_by_identity.values().map(Vec::len).collect(), MAX_ENTRIES_PER_KIND);
            let excess_keys: Vec<_> = keys_by_identity
                .values()
                .flat_map(|keys| &keys[..keys.len().saturating_sub(quota)])
                .collect();
            for keys in excess_keys.chunks(REMOVALS_PER_BATCH) {
                let mut batch = WriteBatch::default();
                for key in keys {
                    log.stage_remove(&mut batch, key);
                }
                self.store.apply_batch(batch)?;
            }
        }
        Ok(())
    }

    /// Returns the entries that match `filter`, oldest first.
    pub fn read_entries(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let mut entries = Vec::new();
        let logs: &[_] = if filter.denied { &[&self.denied] } else { &[&self.denied, &self.admin] };
        for log in logs {
            for entry in log.scan_range(encode_time_key(filter.since)..Vec::new()) {
                let (_, entry) = entry?;
                if filter.token.is_none() || entry.event.token == filter.token {
                    entries.push(entry);
                }
            }
        }
        entries.sort_by_key(|entry| entry.millis);
        Ok(entries)
    }
}

fn encode_time_key(time: Seconds) -> Vec<u8> {
    (time * 1000).to_be_bytes().into()
}

/// The largest number of entries for each identity with which the total stays within `capacity`. At least 1.
fn compute_quota(mut entry_counts: Vec<usize>, capacity: usize) -> usize {
    entry_counts.sort_unstable();
    let mut remaining_capacity = capacity;
    for (index, entry_count) in entry_counts.iter().enumerate() {
        let equal_share = remaining_capacity / (entry_counts.len() - index);
        if *entry_count > equal_share {
            return equal_share.max(1);
        }
        remaining_capacity -= entry_count;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::compute_quota;

    #[test]
    fn quota_limits_only_the_largest_identities() {
        assert_eq!(compute_quota(vec![3, 7], 10), usize::MAX);
        assert_eq!(compute_quota(vec![500, 3], 10), 7);
        assert_eq!(compute_quota(vec![500, 2, 400], 10), 4);
        assert_eq!(compute_quota(vec![2; 20], 10), 1);
    }
}
