//! OAuth logins to servers. With sled they are stored in a private file, because sled leaves overwritten values on
//! the disk. Replicas store them in their database.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};

use super::error::{Result, StoreError};
use super::handle::Store;
use super::locks::LockGuard;
use super::table::Table;
use super::{key_encoding, tables};
use crate::os;

/// Identifies a login.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoginKey {
    pub server: String,
    /// `None` is the server's own account, for every caller whose profile has none.
    pub profile: Option<String>,
    /// A hash of the server's URL and the OAuth client's settings. The login is valid only for those.
    pub binding: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub holder: LoginKey,
    /// New at each login, and kept by a refresh. For client credentials, a hash of their secret and scopes.
    pub id: String,
    pub is_headless: bool,
    /// The secret that dynamic client registration issued.
    pub client_secret: Option<String>,
    /// Includes the issuer. Has no token after the issuer has refused a renewal.
    pub credentials: StoredCredentials,
}

/// The key of the only record in `tables::LOGINS`.
pub(super) const RECORD_KEY: &str = "logins";
const UPDATE_LOCK_NAME: &str = "logins";

/// Lookups use a cache. Every other method blocks on the store.
pub struct LoginStore {
    store: Store,
    /// Used only in a shared store.
    table: Table<Vec<u8>>,
    cache: RwLock<Vec<Login>>,
    /// Renewed logins that are not stored yet. The renewal has invalidated the stored tokens, so these must not be
    /// lost. The mutex also serializes updates of `cache`.
    unsaved_renewals: Mutex<Vec<Login>>,
    /// Whether `cache` has received a login or logout of another process that `reload_logins` has not reported.
    has_unreported_change: AtomicBool,
}

impl LoginStore {
    pub fn open_store(store: &Store) -> Result<Self> {
        let logins = Self::new_unloaded(store);
        logins.reload_logins()?;
        let stored_ids = Vec::from_iter(logins.cache.read().iter().map(|login| login.id.clone()));
        logins.remove_local_copies(|login| stored_ids.contains(&login.id))?;
        Ok(logins)
    }

    pub(super) fn new_unloaded(store: &Store) -> Self {
        Self {
            store: store.clone(),
            table: store.open_table(tables::LOGINS),
            cache: RwLock::default(),
            unsaved_renewals: Mutex::default(),
            has_unreported_change: false.into(),
        }
    }

    pub fn get_login(&self, key: &LoginKey) -> Option<Login> {
        self.cache.read().iter().find(|login| login.holder == *key).cloned()
    }

    pub fn list_keys(&self) -> Vec<LoginKey> {
        self.cache.read().iter().map(|login| login.holder.clone()).collect()
    }

    pub fn list_server_logins(&self, server: &str) -> Vec<Login> {
        self.cache.read().iter().filter(|login| login.holder.server == server).cloned().collect()
    }

    /// Applies `update` to the stored logins, and returns its value once the result would survive `kill -9`.
    pub fn update_logins<T>(&self, update: impl FnOnce(&mut Vec<Login>) -> T) -> Result<T> {
        let _lock = self.store.acquire_lock(UPDATE_LOCK_NAME)?;
        let mut unsaved_renewals = self.unsaved_renewals.lock();
        let stored_json = self.read_json()?;
        let mut logins = self.parse_json(&stored_json)?;
        for renewed_login in unsaved_renewals.iter() {
            apply_renewal(&mut logins, renewed_login);
        }
        self.detect_external_change(&logins);
        let output = update(&mut logins);
        let json = serialize_logins(&logins);
        if json != stored_json {
            self.write_json(json)?;
        }
        unsaved_renewals.clear();
        *self.cache.write() = logins;
        Ok(output)
    }

    /// After a move to PostgreSQL, removes the logins that satisfy `is_obsolete` from the file that sled used.
    /// Returns whether there were any.
    pub fn remove_local_copies(&self, is_obsolete: impl Fn(&Login) -> bool) -> Result<bool> {
        if !self.store.is_shared() {
            return Ok(false);
        }
        let path = self.get_file_path();
        let Some(json) = os::ignore_not_found(std::fs::read(&path))? else { return Ok(false) };
        let mut logins = self.parse_json(&json)?;
        let removed_count = logins.extract_if(.., |login| is_obsolete(login)).count();
        if logins.is_empty() {
            std::fs::remove_file(path)?;
        } else if removed_count > 0 {
            os::AtomicFile::new(&path, &serialize_logins(&logins)[..], true)?.commit_file()?;
        }
        Ok(removed_count > 0)
    }

    /// After an error, `renewed_login` is still in use, and the next update or reload stores it.
    pub fn save_renewed_login(&self, renewed_login: Login) -> Result<()> {
        // Under the mutex, so that a concurrent reload cannot put the invalidated tokens back into the cache.
        let mut unsaved_renewals = self.unsaved_renewals.lock();
        apply_renewal(&mut self.cache.write(), &renewed_login);
        unsaved_renewals.push(renewed_login);
        drop(unsaved_renewals);
        self.update_logins(|_| ())
    }

    /// Waits until no other thread or replica is renewing the login `key`, and then loads the result of its renewal.
    pub fn acquire_renewal_lock(&self, key: &LoginKey) -> Result<LockGuard> {
        let lock_name =
            key_encoding::encode_renewal_lock_name(&key.server, key.profile.as_deref(), &key.binding);
        let guard = self.store.acquire_lock(&lock_name)?;
        self.refresh_cache()?;
        Ok(guard)
    }

    /// Loads the stored logins. Returns whether another process has logged in or out since the previous call.
    pub fn reload_logins(&self) -> Result<bool> {
        self.refresh_cache()?;
        Ok(self.has_unreported_change.swap(false, Relaxed))
    }

    fn refresh_cache(&self) -> Result<()> {
        let unsaved_renewals = self.unsaved_renewals.lock();
        if !unsaved_renewals.is_empty() {
            drop(unsaved_renewals);
            return self.update_logins(|_| ());
        }
        // This needs no lock among replicas, so a stalled replica that holds it cannot block the others.
        let stored_logins = self.read_stored_logins()?;
        self.detect_external_change(&stored_logins);
        *self.cache.write() = stored_logins;
        Ok(())
    }

    fn detect_external_change(&self, stored_logins: &[Login]) {
        let stored_ids = stored_logins.iter().map(|login| &login.id);
        if stored_ids.ne(self.cache.read().iter().map(|login| &login.id)) {
            self.has_unreported_change.store(true, Relaxed);
        }
    }

    pub(super) fn read_stored_logins(&self) -> Result<Vec<Login>> {
        self.parse_json(&self.read_json()?)
    }

    pub(super) fn read_json(&self) -> Result<Vec<u8>> {
        let json = if self.store.is_shared() {
            self.table.get_record(RECORD_KEY)?
        } else {
            os::ignore_not_found(std::fs::read(self.get_file_path()))?
        };
        Ok(json.unwrap_or(b"[]".into()))
    }

    fn write_json(&self, json: Vec<u8>) -> Result<()> {
        if self.store.is_shared() {
            return self.table.put_record(RECORD_KEY, &json);
        }
        Ok(os::AtomicFile::new(&self.get_file_path(), &json[..], true)?.commit_file()?)
    }

    pub(super) fn parse_json(&self, json: &[u8]) -> Result<Vec<Login>> {
        // serde's message can quote a secret, so only the line number is reported.
        serde_json::from_slice(json).map_err(|error| {
            let (path, line) = (self.get_file_path(), error.line());
            StoreError::InvalidRecord(format!("{}, line {line}; remove it and log in again", path.display()))
        })
    }

    pub(super) fn get_file_path(&self) -> PathBuf {
        self.store.get_state_directory().join("logins.json")
    }
}

pub(super) fn serialize_logins(logins: &[Login]) -> Vec<u8> {
    serde_json::to_vec_pretty(logins).expect("a login has only string keys")
}

/// Does nothing if the user has logged out, or logged in again, during the renewal.
fn apply_renewal(logins: &mut Vec<Login>, renewed_login: &Login) {
    match logins.iter_mut().find(|login| login.holder == renewed_login.holder) {
        Some(login) if login.id == renewed_login.id || renewed_login.is_headless => {
            *login = renewed_login.clone()
        }
        None if renewed_login.is_headless => logins.push(renewed_login.clone()),
        _ => {}
    }
}
