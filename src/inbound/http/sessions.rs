//! The HTTP sessions of clients that use the `initialize` handshake. Few clients delete their session,
//! so idle sessions expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::auth::AuthenticatedCaller;
use super::error::HttpError;
use super::session_store::{SessionId, SessionRecord, SessionStore};
use crate::clock::Seconds;
use crate::digest;
use crate::policy::Grant;
use crate::session::Client;
use crate::store::tokens::Token;
use crate::store::{self, Store};

const MAX_SESSIONS: usize = 100_000;
const MAX_SESSIONS_PER_IDENTITY: usize = 25_000;
/// How long `initialize` waits for its session to be written to the shared store.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(2);
/// How often expired records are removed from the shared store.
const STORE_CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// The record of an active session is renewed this many times per `session_timeout`.
const RENEWALS_PER_TIMEOUT: u32 = 8;

pub struct HttpSessions {
    entries: RwLock<HashMap<SessionId, SessionEntry>>,
    /// [`MAX_SESSIONS_PER_IDENTITY`] permits for each identity that has a session.
    permits_by_identity: Mutex<HashMap<String, Arc<Semaphore>>>,
    /// `None` unless the store is shared with other replicas.
    shared_store: Option<Arc<SessionStore>>,
    store_cleaned_at: Mutex<Instant>,
}

/// Dropping the entry closes its client.
struct SessionEntry {
    client: Arc<Client>,
    token: Option<Arc<Token>>,
    /// Set by each request and cleared by each expiry pass, so that a request need not read the clock.
    was_used: AtomicBool,
    last_active_at: Instant,
    /// When its record in the shared store was last written.
    published_at: Instant,
    _permit: OwnedSemaphorePermit,
}

impl HttpSessions {
    pub fn new(store: &Store) -> Self {
        Self {
            entries: RwLock::default(),
            permits_by_identity: Mutex::default(),
            shared_store: SessionStore::open_store(store).map(Arc::new),
            store_cleaned_at: Mutex::new(Instant::now()),
        }
    }

    pub fn get_session_count(&self) -> usize {
        self.entries.read().len()
    }

    pub fn open_session(
        &self,
        client: Arc<Client>,
        caller: &AuthenticatedCaller,
    ) -> Result<SessionId, HttpError> {
        let id = SessionId::from_be_bytes(digest::generate_random_bytes());
        self.insert_session(id, client, caller)?;
        Ok(id)
    }

    /// Writes an initialized session to the shared store, so that other replicas can restore it. If the
    /// write fails, the session still works at this replica.
    pub async fn publish_session(&self, id: SessionId, client: &Client, session_timeout: Duration) {
        if let Some(shared_store) = self.shared_store.clone()
            && let Some(record) = SessionRecord::from_client(client, get_record_lifetime(session_timeout))
        {
            let write = shared_store.run_blocking(move |store| store.save_records(&[(id, record)]));
            let _ = tokio::time::timeout(PUBLISH_TIMEOUT, write).await;
        }
    }

    /// Returns `None` unless this replica has the session, and it was opened with the same token and `grant`.
    pub fn find_client(
        &self,
        id: SessionId,
        caller: &AuthenticatedCaller,
        grant: &Grant,
    ) -> Option<Arc<Client>> {
        let entries = self.entries.read();
        let entry = entries.get(&id).filter(|entry| entry.belongs_to(caller, grant))?;
        entry.was_used.store(true, Relaxed);
        Some(entry.client.clone())
    }

    /// Continues a session that another replica opened, with the client that `create_client` returns.
    pub async fn restore_session(
        &self,
        id: SessionId,
        caller: &AuthenticatedCaller,
        create_client: impl FnOnce() -> Arc<Client>,
    ) -> Result<Arc<Client>, HttpError> {
        let shared_store = self.shared_store.clone().ok_or(HttpError::UnknownSession)?;
        let record = shared_store.run_blocking(move |store| store.get_record(id)).await?;
        let record = record.ok_or(HttpError::UnknownSession)?;
        let client = create_client();
        let (version, capabilities) = record.into_handshake(&client).ok_or(HttpError::UnknownSession)?;
        client.restore_handshake(version, capabilities);
        self.insert_session(id, client, caller)
    }

    /// Closes the session at every replica.
    pub async fn close_session(&self, id: SessionId) {
        self.entries.write().remove(&id);
        if let Some(shared_store) = self.shared_store.clone() {
            // If this write fails, the session expires at the other replicas.
            let _ = shared_store.run_blocking(move |store| store.mark_closed(id)).await;
        }
    }

    /// Closes every session at this replica only.
    pub fn close_local_sessions(&self) {
        self.entries.write().clear();
    }

    /// Closes the sessions that were closed at other replicas. Blocks on the store.
    pub fn sync_closed_sessions(&self) -> store::Result<()> {
        if let Some(shared_store) = &self.shared_store {
            for id in shared_store.list_recently_closed()? {
                self.entries.write().remove(&id);
            }
        }
        Ok(())
    }

    /// Closes the sessions that have been idle for `session_timeout` or whose token is no longer valid,
    /// and renews the records of active ones.
    pub fn remove_expired_sessions(&self, session_timeout: Duration) {
        let now = Instant::now();
        let mut renewed_records = Vec::new();
        self.entries.write().retain(|id, entry| {
            if entry.was_used.swap(false, Relaxed) || entry.client.is_active() {
                entry.last_active_at = now;
            }
            let unpublished_time = entry.last_active_at.saturating_duration_since(entry.published_at);
            if self.shared_store.is_some() && unpublished_time > session_timeout / RENEWALS_PER_TIMEOUT {
                let record = SessionRecord::from_client(&entry.client, get_record_lifetime(session_timeout));
                renewed_records.extend(record.map(|record| (*id, record)));
                entry.published_at = now;
            }
            let is_revoked = entry.token.as_ref().is_some_and(|token| token.cancellation.is_cancelled());
            !is_revoked && now - entry.last_active_at < session_timeout
        });
        self.permits_by_identity
            .lock()
            .retain(|_, permits| permits.available_permits() < MAX_SESSIONS_PER_IDENTITY);
        self.update_shared_store(renewed_records);
    }

    /// Writes `renewed_records` in the background, and removes expired records when that is due. A
    /// failure is ignored: the next renewal or cleanup repeats the work.
    fn update_shared_store(&self, renewed_records: Vec<(SessionId, SessionRecord)>) {
        let Some(shared_store) = self.shared_store.clone() else { return };
        let mut cleaned_at = self.store_cleaned_at.lock();
        let is_cleanup_due = cleaned_at.elapsed() > STORE_CLEANUP_INTERVAL;
        if is_cleanup_due {
            *cleaned_at = Instant::now();
        } else if renewed_records.is_empty() {
            return;
        }
        tokio::task::spawn_blocking(move || {
            let _ = shared_store.save_records(&renewed_records);
            if is_cleanup_due {
                let _ = shared_store.remove_expired_records();
            }
        });
    }

    /// Returns the session's client. That is not `client` if a concurrent request restored the session first.
    fn insert_session(
        &self,
        id: SessionId,
        client: Arc<Client>,
        caller: &AuthenticatedCaller,
    ) -> Result<Arc<Client>, HttpError> {
        let mut entries = self.entries.write();
        if let Some(entry) = entries.get(&id).filter(|entry| entry.belongs_to(caller, &client.grant)) {
            return Ok(entry.client.clone());
        }
        let Some(permit) = self.try_acquire_permit(caller).filter(|_| entries.len() < MAX_SESSIONS) else {
            return Err(HttpError::TooManySessions {
                identity_limit: MAX_SESSIONS_PER_IDENTITY,
                total_limit: MAX_SESSIONS,
            });
        };
        let now = Instant::now();
        let entry = SessionEntry {
            client: client.clone(),
            token: caller.token.clone(),
            was_used: AtomicBool::new(true),
            last_active_at: now,
            published_at: now,
            _permit: permit,
        };
        entries.insert(id, entry);
        Ok(client)
    }

    fn try_acquire_permit(&self, caller: &AuthenticatedCaller) -> Option<OwnedSemaphorePermit> {
        let mut permits_by_identity = self.permits_by_identity.lock();
        let permits = permits_by_identity
            .entry(caller.get_identity_id().to_owned())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_SESSIONS_PER_IDENTITY)));
        permits.clone().try_acquire_owned().ok()
    }
}

impl SessionEntry {
    fn belongs_to(&self, caller: &AuthenticatedCaller, grant: &Grant) -> bool {
        let is_same_token = self.token.as_ref().map(Arc::as_ptr) == caller.token.as_ref().map(Arc::as_ptr);
        is_same_token && *self.client.grant == *grant
    }
}

impl Drop for SessionEntry {
    fn drop(&mut self) {
        self.client.close_connection();
    }
}

/// A record can be one renewal interval older than the session's last request, so it lives that much longer.
fn get_record_lifetime(session_timeout: Duration) -> Seconds {
    (session_timeout + session_timeout / RENEWALS_PER_TIMEOUT).as_secs() + 1
}
