//! Access tokens. Only the hash of a secret is stored.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::audit::{AuditEntry, AuditLog};
use super::engine::{ALL_KEYS, WriteBatch, WritePriority};
use super::error::StoreError;
use super::handle::Store;
use super::revocation_journal::{Revocation, RevocationJournal};
use super::table::Table;
use super::tables;
use crate::clock::{self, Seconds};
use crate::digest::{self, Digest};
use crate::text;

/// Starts the name of every OIDC user. No token name may start with it.
pub const OIDC_NAME_PREFIX: &str = "oidc:";
const SECRET_PREFIX: &str = "mcphub_";

/// The hash of a token's secret, and the token.
pub(super) type StoredToken = (Digest, TokenInfo);

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// Holds the name, quoted for a shell.
    #[error("a token named {0} exists; choose another name, or run `mcphub token rotate {0}`")]
    AlreadyExists(String),
    /// Holds the message, which suggests similar names.
    #[error("{0}")]
    Unknown(String),
    #[error("token {quoted_name} was not revoked: {error}")]
    NotRevoked { quoted_name: String, error: StoreError },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A token's name, scope and limits.
#[derive(Debug, Clone, Default, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct TokenSettings {
    pub name: String,
    pub agent: Option<String>,
    pub profile: Option<String>,
    /// In seconds; `None` never expires.
    pub lifetime: Option<Seconds>,
    pub rate_limit: Option<String>,
    pub max_concurrent: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct TokenInfo {
    /// Owns the token's results. It survives a rotation; a new token of the same name has another.
    pub id: String,
    pub issued: Seconds,
    pub terms: TokenSettings,
}

impl std::fmt::Display for TokenSettings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [
            self.agent.as_ref().map(|agent| format!("agent {agent}")),
            self.profile.as_ref().map(|profile| format!("profile {profile}")),
            (self.agent.is_none() && self.profile.is_none()).then(|| "every tool".into()),
            self.rate_limit.as_ref().map(|rate| format!("at most {rate}")),
            self.max_concurrent.map(|calls| format!("{calls} at once")),
        ];
        formatter.write_str(&text::join_with_commas(parts.into_iter().flatten()))
    }
}

impl TokenInfo {
    pub fn get_expiry_time(&self) -> Option<Seconds> {
        self.terms.lifetime.map(|lifetime| self.issued.saturating_add(lifetime))
    }

    pub fn is_expired(&self) -> bool {
        self.get_expiry_time().is_some_and(|expiry_time| clock::get_unix_seconds() >= expiry_time)
    }
}

pub struct Token {
    pub info: Arc<TokenInfo>,
    /// Cancelled when this secret becomes invalid, which ends its calls and streams.
    pub cancellation: CancellationToken,
}

/// A new secret in `token`. It is shown once and never stored.
#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub info: TokenInfo,
}

pub struct TokenStore {
    store: Store,
    /// By name.
    table: Table<StoredToken>,
    /// The name of each revoked token, by its id. It keeps an import from restoring the token.
    tombstones: Table<String>,
    audit: AuditLog,
    /// `None` for a shared store, where a revocation must reach the other replicas.
    journal: Option<RevocationJournal>,
    /// Keeps a reload from undoing a change that this process makes meanwhile.
    update_lock: Mutex<()>,
    tokens_by_hash: RwLock<HashMap<Digest, Arc<Token>>>,
}

impl TokenStore {
    pub fn open_store(store: &Store) -> Result<Self, StoreError> {
        let journal_path = store.get_state_directory().join("store/revocations");
        let tokens = Self {
            store: store.clone(),
            table: store.open_table(tables::TOKENS),
            tombstones: store.open_table(tables::REVOKED_TOKENS),
            audit: AuditLog::open_log(store),
            journal: if store.is_shared() {
                None
            } else {
                Some(RevocationJournal::open_journal(&journal_path)?)
            },
            update_lock: Mutex::default(),
            tokens_by_hash: RwLock::default(),
        };
        // If this fails, the journal still overrides the table.
        let _ = tokens.replay_journal();
        tokens.reload_tokens()?;
        Ok(tokens)
    }

    /// Loads the changes of other replicas. Returns the tokens that they have revoked.
    pub fn reload_tokens(&self) -> Result<Vec<Arc<TokenInfo>>, StoreError> {
        let _update_guard = self.update_lock.lock();
        let journaled_ids = self.list_journaled_ids();
        let mut stored_tokens = HashMap::default();
        for record in self.table.scan_range(ALL_KEYS) {
            let (_, (hash, info)) = record?;
            if !journaled_ids.contains(&info.id) {
                stored_tokens.insert(hash, info);
            }
        }
        let stored_ids = HashSet::from_iter(stored_tokens.values().map(|info| info.id.clone()));

        let mut tokens_by_hash = self.tokens_by_hash.write();
        let mut revoked_tokens = Vec::new();
        for (_, token) in tokens_by_hash.extract_if(|hash, _| !stored_tokens.contains_key(hash)) {
            token.cancellation.cancel();
            // A rotated token keeps its id.
            if !stored_ids.contains(&token.info.id) {
                revoked_tokens.push(token.info.clone());
            }
        }
        for (hash, info) in stored_tokens {
            tokens_by_hash.entry(hash).or_insert_with(|| Token::new(info));
        }
        Ok(revoked_tokens)
    }

    pub fn find_by_secret(&self, secret: &[u8]) -> Option<Arc<Token>> {
        self.tokens_by_hash.read().get(&Digest::from_bytes(secret)).cloned()
    }

    /// Sorted by name.
    pub fn list_tokens(&self) -> Vec<TokenInfo> {
        let mut tokens: Vec<_> =
            self.tokens_by_hash.read().values().map(|token| TokenInfo::clone(&token.info)).collect();
        tokens.sort_by(|left, right| left.terms.name.cmp(&right.terms.name));
        tokens
    }

    pub fn get_token_info(&self, name: &str) -> Result<TokenInfo, TokenError> {
        self.find_by_name(name).map(|(_, info)| info)
    }

    pub fn create_token(&self, settings: TokenSettings) -> Result<IssuedToken, TokenError> {
        self.replay_journal()?;
        let _lock = self.acquire_update_lock()?;
        if self.table.get_record(&settings.name)?.is_some() {
            return Err(TokenError::AlreadyExists(text::quote_shell_arg(&settings.name).to_string()));
        }
        let audit_entry = build_audit_entry("create", &settings.name, settings.to_string());
        let info = TokenInfo {
            id: digest::encode_hex(&digest::generate_random_bytes::<8>()),
            issued: clock::get_unix_seconds(),
            terms: settings,
        };
        Ok(self.issue_secret(info, &audit_entry, WritePriority::Normal)?)
    }

    /// Replaces the token's secret and restarts its lifetime. A `lifetime` of `None` keeps the current one.
    pub fn rotate_token(
        &self,
        name: &str,
        lifetime: Option<Option<Seconds>>,
    ) -> Result<IssuedToken, TokenError> {
        let _lock = self.acquire_update_lock()?;
        let (previous_hash, mut info) = self.find_by_name(name)?;
        info.issued = clock::get_unix_seconds();
        info.terms.lifetime = lifetime.unwrap_or(info.terms.lifetime);
        let audit_entry = build_audit_entry("rotate", name, String::new());
        let issued_token = self.issue_secret(info, &audit_entry, WritePriority::Urgent)?;
        self.invalidate_secret(&previous_hash);
        Ok(issued_token)
    }

    /// Returns the revoked token, once the revocation would survive a power failure.
    pub fn revoke_token(&self, name: &str) -> Result<TokenInfo, TokenError> {
        let _lock = self.acquire_update_lock()?;
        let (hash, info) = self.find_by_name(name)?;
        let revocation = Revocation {
            token_id: info.id.clone(),
            token_name: name.into(),
            audit_entry: build_audit_entry("revoke", name, String::new()),
        };
        if let Err(error) = self.store_revocation(&revocation) {
            let is_journaled =
                self.journal.as_ref().is_some_and(|journal| journal.append_revocation(revocation).is_ok());
            if !is_journaled {
                return Err(TokenError::NotRevoked {
                    quoted_name: text::quote_shell_arg(name).to_string(),
                    error,
                });
            }
        }
        self.invalidate_secret(&hash);
        Ok(info)
    }

    /// Moves the journal's revocations, which were made while the database was failing, into the database.
    pub fn replay_journal(&self) -> Result<(), StoreError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let _update_guard = self.update_lock.lock();
        let revocations = journal.list_revocations();
        if revocations.is_empty() {
            return Ok(());
        }
        for revocation in revocations {
            // A write that reported failure may have been stored nevertheless.
            if self.tombstones.get_record(&revocation.token_id)?.is_none() {
                self.store_revocation(&revocation)?;
            }
        }
        self.store.sync_writes()?;
        Ok(journal.clear_entries()?)
    }

    /// Ends the calls and streams of the tokens that have expired.
    pub fn cancel_expired_tokens(&self) {
        for token in self.tokens_by_hash.read().values().filter(|token| token.info.is_expired()) {
            token.cancellation.cancel();
        }
    }

    /// Ends the calls and streams of every token. The tokens stay valid for new requests.
    pub fn cancel_all_requests(&self) {
        for token in self.tokens_by_hash.write().values_mut() {
            token.cancellation.cancel();
            *token = Token::new(TokenInfo::clone(&token.info));
        }
    }

    fn find_by_name(&self, name: &str) -> Result<StoredToken, TokenError> {
        // With sled the cache comes first, so that a token can be revoked while the disk fails.
        if !self.store.is_shared()
            && let Some((hash, token)) =
                self.tokens_by_hash.read().iter().find(|(_, token)| token.info.terms.name == name)
        {
            return Ok((*hash, TokenInfo::clone(&token.info)));
        }
        // The cache lacks a token that another replica has just created, or whose creation reported failure but
        // was stored.
        match self.table.get_record(name)? {
            Some((hash, info)) if !self.list_journaled_ids().contains(&info.id) => Ok((hash, info)),
            _ => {
                let tokens = self.list_tokens();
                let known_names = tokens.iter().map(|info| info.terms.name.as_str());
                Err(TokenError::Unknown(text::format_unknown_name("token", name, known_names)))
            }
        }
    }

    fn store_revocation(&self, revocation: &Revocation) -> Result<(), StoreError> {
        let mut batch = WriteBatch::with_priority(WritePriority::Urgent);
        self.table.stage_remove(&mut batch, &revocation.token_name);
        self.tombstones.stage_put(&mut batch, &revocation.token_id, &revocation.token_name);
        self.audit.stage_entry(&mut batch, &revocation.audit_entry);
        self.store.commit_batch(batch)
    }

    fn list_journaled_ids(&self) -> HashSet<String> {
        let revocations = self.journal.iter().flat_map(RevocationJournal::list_revocations);
        revocations.map(|revocation| revocation.token_id).collect()
    }

    /// Serializes changes among all replicas, and excludes reloads in this process.
    fn acquire_update_lock(&self) -> Result<impl Sized, StoreError> {
        Ok((self.store.acquire_lock("tokens")?, self.update_lock.lock()))
    }

    /// Stores `info` with a new secret, atomically with `audit_entry`.
    fn issue_secret(
        &self,
        info: TokenInfo,
        audit_entry: &AuditEntry,
        priority: WritePriority,
    ) -> Result<IssuedToken, StoreError> {
        let secret = format!("{SECRET_PREFIX}{}", digest::encode_hex(&digest::generate_random_bytes::<32>()));
        let hash = Digest::from_bytes(&secret);
        let mut batch = WriteBatch::with_priority(priority);
        self.table.stage_put(&mut batch, &info.terms.name, &(hash, info.clone()));
        self.audit.stage_entry(&mut batch, audit_entry);
        self.store.commit_batch(batch)?;
        self.tokens_by_hash.write().insert(hash, Token::new(info.clone()));
        Ok(IssuedToken { token: secret, info })
    }

    fn invalidate_secret(&self, hash: &Digest) {
        if let Some(token) = self.tokens_by_hash.write().remove(hash) {
            token.cancellation.cancel();
        }
    }
}

impl Token {
    pub fn new(info: TokenInfo) -> Arc<Self> {
        Arc::new(Self { info: info.into(), cancellation: CancellationToken::new() })
    }
}

/// The audit log's action for a change of the token `name`. `verb` is `create`, `rotate` or `revoke`.
pub(super) fn format_audit_action(verb: &str, name: &str) -> String {
    format!("token {verb} {name}")
}

fn build_audit_entry(verb: &str, name: &str, details: String) -> AuditEntry {
    AuditEntry::new_admin_change(Some(name.into()), format_audit_action(verb, name), details)
}
