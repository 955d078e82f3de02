//! Imports a backup into a store, without undoing the withdrawals of access that came after the backup.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use serde::Serialize;

use super::audit::AuditEntry;
use super::backup::BackupReader;
use super::codec::Record;
use super::engine::{ALL_KEYS, RawRecord, ScanOrder, scan_raw_entries};
use super::error::{Result, StoreError};
use super::handle::Store;
use super::logins::{self, Login, LoginStore};
use super::schema::TableSchema;
use super::tables;
use super::tokens::{self, StoredToken, TokenStore};
use crate::{os, text};

/// A hub fills these by itself, so a store that has only them counts as empty.
const DERIVED_TABLES: [TableSchema; 6] = [
    tables::SECRETS,
    tables::CATALOG_KEYS,
    tables::CATALOG_LISTINGS,
    tables::APPROVED_FINGERPRINTS,
    tables::APPROVED_TEXTS,
    tables::EMBEDDINGS,
];
/// An import keeps the store's own records of these tables, in addition to the backup's.
const MERGED_TABLES: [TableSchema; 3] = [tables::AUDIT_ADMIN, tables::AUDIT_DENIED, tables::REVOKED_TOKENS];

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("the file is not a complete backup, so nothing was changed: {0}")]
    InvalidBackup(io::Error),
    #[error("the store is not empty; pass --replace to discard what it holds")]
    NotEmpty,
    #[error("the import failed, and nothing was changed: {0}")]
    Aborted(StoreError),
    #[error("everything except the OAuth logins was imported: {0}")]
    LoginsNotImported(io::Error),
    #[error("the backup was imported, but the local copies of the OAuth logins remain: {0}")]
    LocalLoginsRemain(StoreError),
}

impl From<StoreError> for ImportError {
    fn from(error: StoreError) -> Self {
        Self::Aborted(error)
    }
}

/// What an import did. The lists hold token names.
#[derive(Default, Serialize)]
pub struct ImportReport {
    /// The number of records in the backup.
    pub imported: usize,
    /// Valid with the secret that the backup has.
    pub restored_tokens: Vec<String>,
    /// In the backup, but revoked since.
    pub revoked_tokens: Vec<String>,
    /// In the backup, but rotated since.
    pub rotated_tokens: Vec<String>,
    /// Valid before the import, but not in the backup.
    pub removed_tokens: Vec<String>,
}

/// The parts of a backup that an import compares with the store.
#[derive(Default)]
struct BackupSummary {
    record_count: usize,
    tokens: Vec<StoredToken>,
    /// A token that was revoked during the export can be both here and in `tokens`.
    revoked_token_ids: BTreeSet<Vec<u8>>,
    logins_json: Vec<u8>,
    admin_entry_keys: BTreeSet<Vec<u8>>,
}

/// The caller must have exclusive access to `store`. Unless `may_replace` is set, the store must be empty.
pub fn import_backup(
    store: &Store,
    file: &File,
    may_replace: bool,
) -> std::result::Result<ImportReport, ImportError> {
    let backup = summarize_backup(file)?;
    TokenStore::open_store(store)?.replay_journal()?;
    if !may_replace && !is_empty(store)? {
        return Err(ImportError::NotEmpty);
    }
    let later_changes = list_later_changes(store, &backup)?;
    let mut report = ImportReport { imported: backup.record_count, ..ImportReport::default() };
    let tokens = merge_tokens(store, &backup, &later_changes, &mut report)?;

    let login_store = LoginStore::new_unloaded(store);
    let mut logins = login_store.read_stored_logins()?;
    if may_replace || logins.is_empty() {
        logins = merge_logins(login_store.parse_json(&backup.logins_json)?, logins, &later_changes);
    }
    let logins_json = logins::serialize_logins(&logins);

    let audit_entry = build_audit_entry(may_replace, backup.record_count, tokens.len());
    let mut new_records = vec![build_record(tables::AUDIT_ADMIN, audit_entry.generate_key(), &audit_entry)];
    for token @ (_, info) in &tokens {
        new_records.push(build_record(tables::TOKENS, info.terms.name.clone(), token));
    }
    let logins_file = if store.is_shared() {
        new_records.push(build_record(tables::LOGINS, logins::RECORD_KEY, &logins_json));
        None
    } else {
        Some(
            os::AtomicFile::new(&login_store.get_file_path(), &logins_json[..], true)
                .map_err(StoreError::from)?,
        )
    };

    replace_contents(store, file, new_records)?;
    if let Some(logins_file) = logins_file {
        logins_file.commit_file().map_err(ImportError::LoginsNotImported)?;
    }
    // After a move to PostgreSQL, this removes the local copies of the logins.
    LoginStore::open_store(store).map_err(ImportError::LocalLoginsRemain)?;
    Ok(report)
}

/// Fails if the backup is incomplete, or has a record that this version cannot read.
fn summarize_backup(file: &File) -> std::result::Result<BackupSummary, ImportError> {
    let mut summary = BackupSummary::default();
    let mut first_record_error = None;
    for record in BackupReader::open_backup(file).map_err(ImportError::InvalidBackup)? {
        let outcome = summary.add_record(record.map_err(ImportError::InvalidBackup)?);
        // The checksum at the end of the file decides whether corruption caused this error.
        first_record_error = first_record_error.or(outcome.err());
    }
    match first_record_error {
        Some(error) => Err(error.into()),
        None => Ok(summary),
    }
}

impl BackupSummary {
    fn add_record(&mut self, RawRecord { table, key, value }: RawRecord) -> Result<()> {
        if table == tables::LOGINS.name {
            self.logins_json = value;
            return Ok(());
        }
        self.record_count += 1;
        if let Some(schema) = tables::find_schema(&table) {
            schema.upgrade_record(&value)?;
        }
        if table == tables::TOKENS.name {
            self.tokens.push(tables::TOKENS.decode_record(&value)?);
        } else if table == tables::REVOKED_TOKENS.name {
            self.revoked_token_ids.insert(key);
        } else if table == tables::AUDIT_ADMIN.name {
            self.admin_entry_keys.insert(key);
        }
        Ok(())
    }
}

fn is_empty(store: &Store) -> Result<bool> {
    let is_derived = |name: &String| DERIVED_TABLES.iter().any(|schema| schema.name == name);
    Ok(store.get_engine().list_tables()?.iter().all(is_derived))
}

/// Replaces the store with the backup in `file`, the store's own `MERGED_TABLES`, and `new_records`, which
/// stand in for the backup's tokens and logins.
fn replace_contents(store: &Store, file: &File, new_records: Vec<RawRecord>) -> Result<()> {
    let is_superseded =
        |record: &RawRecord| [tables::TOKENS.name, tables::LOGINS.name].contains(&&*record.table);
    let backup_records = BackupReader::open_backup(file)?
        .filter(|record| !record.as_ref().is_ok_and(is_superseded))
        .map(|record| record.map_err(StoreError::from));
    let kept_records = MERGED_TABLES.into_iter().flat_map(|schema| {
        scan_raw_entries(store.get_engine(), schema.name, ALL_KEYS, ScanOrder::Forward)
            .map(move |entry| entry.map(|(key, value)| RawRecord { table: schema.name.into(), key, value }))
    });
    let mut records = backup_records.chain(kept_records).chain(new_records.into_iter().map(Ok));
    store.get_engine().replace_contents(&mut records)
}

/// The administrative changes that the store's audit log has and the backup's lacks, oldest first.
fn list_later_changes(store: &Store, backup: &BackupSummary) -> Result<Vec<AuditEntry>> {
    let mut later_changes = Vec::new();
    for record in store.open_table::<AuditEntry>(tables::AUDIT_ADMIN).scan_range(ALL_KEYS) {
        let (key, entry) = record?;
        if !backup.admin_entry_keys.contains(&key) {
            later_changes.push(entry);
        }
    }
    Ok(later_changes)
}

/// Returns the backup's tokens without those that were revoked since, and with the secrets of later rotations.
fn merge_tokens(
    store: &Store,
    backup: &BackupSummary,
    later_changes: &[AuditEntry],
    report: &mut ImportReport,
) -> Result<Vec<StoredToken>> {
    let mut current_tokens_by_id = BTreeMap::new();
    for record in store.open_table::<StoredToken>(tables::TOKENS).scan_range(ALL_KEYS) {
        let (_, (hash, info)) = record?;
        current_tokens_by_id.insert(info.id.clone(), (hash, info));
    }
    let revoked_names_by_id: BTreeMap<Vec<u8>, String> =
        store.open_table(tables::REVOKED_TOKENS).scan_range(ALL_KEYS).collect::<Result<_>>()?;
    let names_with_tombstone: BTreeSet<&String> = revoked_names_by_id.values().collect();
    // The entries are in time order, so each action keeps its latest time.
    let action_times: BTreeMap<&str, u64> =
        later_changes.iter().map(|entry| (&*entry.event.action, entry.millis / 1000)).collect();

    let mut merged_tokens = Vec::new();
    for (hash, info) in &backup.tokens {
        let name = info.terms.name.clone();
        let has_later_action = |verb| {
            let action = tokens::format_audit_action(verb, &name);
            action_times.get(&*action).is_some_and(|time| *time >= info.issued)
        };
        let has_tombstone = revoked_names_by_id.contains_key(info.id.as_bytes())
            || backup.revoked_token_ids.contains(info.id.as_bytes());
        // Version 0.1.0 recorded a revocation only in the audit log.
        let is_revoked =
            has_tombstone || (!names_with_tombstone.contains(&name) && has_later_action("revoke"));
        match current_tokens_by_id.remove(&info.id) {
            Some((current_hash, current_info))
                if current_hash != *hash
                    && (current_info.issued > info.issued || has_later_action("rotate")) =>
            {
                report.rotated_tokens.push(name);
                merged_tokens.push((current_hash, current_info));
            }
            None if is_revoked => report.revoked_tokens.push(name),
            _ => {
                report.restored_tokens.push(name);
                merged_tokens.push((*hash, info.clone()));
            }
        }
    }
    report.removed_tokens = current_tokens_by_id.into_values().map(|(_, info)| info.terms.name).collect();
    report.removed_tokens.sort();
    Ok(merged_tokens)
}

/// Keeps the current logins of a server that had a later login or logout. Also keeps the current version of a login
/// that the backup has too, because a renewal may have invalidated the backup's refresh token.
fn merge_logins(
    backup_logins: Vec<Login>,
    current_logins: Vec<Login>,
    later_changes: &[AuditEntry],
) -> Vec<Login> {
    let changed_servers: BTreeSet<&str> = later_changes
        .iter()
        .map(|entry| &entry.event.action)
        .filter_map(|action| action.strip_prefix("login ").or(action.strip_prefix("logout ")))
        .collect();
    let was_changed = |login: &Login| changed_servers.contains(&*login.holder.server);
    let is_same = |left: &Login, right: &Login| left.holder == right.holder && left.id == right.id;
    let mut merged_logins = current_logins;
    merged_logins
        .retain(|current| was_changed(current) || backup_logins.iter().any(|login| is_same(login, current)));
    for login in backup_logins {
        if !was_changed(&login) && !merged_logins.iter().any(|kept| is_same(kept, &login)) {
            merged_logins.push(login);
        }
    }
    merged_logins
}

fn build_audit_entry(may_replace: bool, record_count: usize, token_count: usize) -> AuditEntry {
    let action = if may_replace { "store import --replace" } else { "store import" };
    let details = format!(
        "{}, {}",
        text::format_count(record_count, "record"),
        text::format_count(token_count, "token")
    );
    AuditEntry::new_admin_change(None, action.into(), details)
}

fn build_record(schema: TableSchema, key: impl Into<Vec<u8>>, record: &impl Record) -> RawRecord {
    RawRecord { table: schema.name.into(), key: key.into(), value: schema.encode_record(record) }
}
