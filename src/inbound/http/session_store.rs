//! The HTTP sessions of all replicas, in the store that they share, so that any replica can continue one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{self, MINUTE, Seconds};
use crate::digest::Digest;
use crate::protocol::{Capabilities, Json, McpVersion};
use crate::session::Client;
use crate::store::{ALL_KEYS, Result, Store, Table, TableBatch, tables};

/// Allows for clock differences between replicas, and for the delay between a timestamp and its commit.
const MAX_CLOCK_SKEW: Seconds = 5;
/// How long the id of a closed session is kept for other replicas to read.
const CLOSED_ID_RETENTION: Seconds = 10 * MINUTE;

/// The value of `Mcp-Session-Id`, which is random.
pub type SessionId = u128;

#[derive(bincode::Encode, bincode::Decode)]
pub struct SessionRecord {
    /// The hash of the identity and the grant that opened the session.
    owner_digest: Digest,
    protocol_version: String,
    /// As JSON.
    capabilities: Vec<u8>,
    expires_at: Seconds,
}

impl SessionRecord {
    /// Returns `None` if `client` has not completed `initialize`.
    pub fn from_client(client: &Client, lifetime: Seconds) -> Option<Self> {
        let (version, capabilities) = client.get_handshake()?;
        Some(Self {
            owner_digest: hash_owner(client),
            protocol_version: version.as_str().into(),
            capabilities: capabilities.as_json().as_bytes().to_vec(),
            expires_at: clock::get_unix_seconds() + lifetime,
        })
    }

    /// Returns `None` if the session has expired, or if `client` has another identity or grant than its owner.
    pub fn into_handshake(self, client: &Client) -> Option<(McpVersion, Capabilities)> {
        if self.owner_digest != hash_owner(client) || clock::get_unix_seconds() >= self.expires_at {
            return None;
        }
        let capabilities = Json::parse_bytes(self.capabilities).ok()?.as_object()?;
        Some((McpVersion::parse_version(&self.protocol_version)?, Capabilities::new(&capabilities)))
    }
}

fn hash_owner(client: &Client) -> Digest {
    Digest::from_parts([
        client.session.state.identity.get_key(),
        serde_json::json!(*client.grant).to_string(),
    ])
}

/// Every method blocks on the database; from async code, call them through [`Self::run_blocking`].
pub struct SessionStore {
    store: Store,
    open_sessions: Table<SessionRecord>,
    /// Keyed by the time of closing, followed by the id.
    closed_ids: Table<SessionId>,
    /// When `closed_ids` was last read.
    closed_ids_read_at: AtomicU64,
}

impl SessionStore {
    /// Returns `None` unless `store` is shared between replicas.
    pub fn open_store(store: &Store) -> Option<Self> {
        store.is_shared().then(|| Self {
            store: store.clone(),
            open_sessions: store.open_table(tables::SESSIONS),
            closed_ids: store.open_table(tables::CLOSED_SESSIONS),
            closed_ids_read_at: clock::get_unix_seconds().into(),
        })
    }

    /// Runs `operation` on the store's thread pool.
    pub async fn run_blocking<T: Send + 'static>(
        self: Arc<Self>,
        operation: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        self.store.clone().run_blocking(move || operation(&self)).await
    }

    pub fn get_record(&self, id: SessionId) -> Result<Option<SessionRecord>> {
        self.open_sessions.get_record(id.to_be_bytes())
    }

    pub fn save_records(&self, records: &[(SessionId, SessionRecord)]) -> Result<()> {
        let mut batch = TableBatch::default();
        for (id, record) in records {
            batch.put_record(id.to_be_bytes().into(), record);
        }
        self.open_sessions.apply_batch(batch)
    }

    pub fn mark_closed(&self, id: SessionId) -> Result<()> {
        self.open_sessions.remove_record(id.to_be_bytes())?;
        let key = [&clock::get_unix_seconds().to_be_bytes()[..], &id.to_be_bytes()].concat();
        self.closed_ids.put_record(key, &id)
    }

    /// The sessions that were closed since the previous call, or up to [`MAX_CLOCK_SKEW`] before it.
    pub fn list_recently_closed(&self) -> Result<Vec<SessionId>> {
        let now = clock::get_unix_seconds();
        let start_time = self.closed_ids_read_at.load(Relaxed) - MAX_CLOCK_SKEW;
        let mut ids = Vec::new();
        for entry in self.closed_ids.scan_range(start_time.to_be_bytes().into()..Vec::new()) {
            let (_, id) = entry?;
            ids.push(id);
        }
        self.closed_ids_read_at.store(now, Relaxed);
        Ok(ids)
    }

    pub fn remove_expired_records(&self) -> Result<()> {
        let now = clock::get_unix_seconds();
        let mut batch = TableBatch::default();
        for entry in self.open_sessions.scan_range(ALL_KEYS) {
            let (key, record) = entry?;
            if record.expires_at + MAX_CLOCK_SKEW < now {
                batch.remove_record(key);
            }
        }
        self.open_sessions.apply_batch(batch)?;
        self.closed_ids.remove_range(Vec::new()..(now - CLOSED_ID_RETENTION).to_be_bytes().into())
    }
}
