//! What the pipeline keeps for one identity, across all of its clients.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::byte_budget::{ByteBudget, BytePermit};
use super::concurrency::{ConcurrencyCounter, MAX_CONCURRENT_CALLS};
use super::error::LimitError;
use super::lease_cache::LaunchHistory;
use super::state::ProxyState;
use super::uri_cache::UriOwnerCache;
use crate::config::{Config, Rate};
use crate::policy::{Identity, Scope};

pub struct IdentityState {
    pub identity: Identity,
    /// Stands for the identity within this process, where comparing `key` would be slow.
    pub id: u64,
    /// Stays the same across restarts. It owns stored results and usage.
    pub key: Arc<str>,
    /// Cancelled when the identity's token is revoked.
    pub revocation: CancellationToken,
    /// The token's own rate limit. The error is a stored limit that cannot be parsed.
    token_rate: Result<Option<Rate>, String>,
    pub(super) calls: ConcurrencyCounter,
    pub(super) listings: ConcurrencyCounter,
    pub(super) subscriptions: ConcurrencyCounter,
    byte_budget: ByteBudget,
    pub(super) uri_owners: Mutex<UriOwnerCache>,
    /// For callers without an HTTP session, each of whose requests may come from a new client.
    pub(super) launch_history: Mutex<LaunchHistory>,
}

impl IdentityState {
    pub fn new(proxy: &ProxyState, identity: Identity) -> Self {
        let stored_rate = identity.get_token().and_then(|token| token.terms.rate_limit.as_ref());
        Self {
            id: proxy.generate_caller_id(),
            key: identity.get_key().into(),
            revocation: CancellationToken::new(),
            token_rate: stored_rate.map(|text| text.parse().map_err(|_| text.clone())).transpose(),
            calls: ConcurrencyCounter::default(),
            listings: ConcurrencyCounter::default(),
            subscriptions: ConcurrencyCounter::default(),
            byte_budget: ByteBudget {
                identity_account: Arc::default(),
                hub_account: proxy.held_bytes.clone(),
            },
            uri_owners: Mutex::default(),
            launch_history: Mutex::default(),
            identity,
        }
    }

    /// Waits briefly for the byte budget to admit a request. A small one needs no permit.
    pub async fn admit_request_bytes(
        &self,
        config: &Config,
        byte_count: usize,
    ) -> Result<Option<BytePermit>, LimitError> {
        self.byte_budget.admit_request(config, byte_count).await
    }

    /// The permit must be held until the client has read the reply. A small one needs no permit.
    pub fn admit_reply_bytes(
        &self,
        config: &Config,
        byte_count: usize,
    ) -> Result<Option<BytePermit>, LimitError> {
        self.byte_budget.admit_reply(config, byte_count)
    }

    /// The lowest `max_concurrent` of the token and of the profiles in `scope`.
    pub(super) fn get_concurrency_limit(&self, scope: &Scope) -> usize {
        let token_limit = self.identity.get_token().and_then(|token| token.terms.max_concurrent);
        let limits = scope.list_profiles().filter_map(|profile| profile.max_concurrent).chain(token_limit);
        limits.map(|limit| limit as usize).fold(MAX_CONCURRENT_CALLS, usize::min)
    }

    /// The rate limits of the token and of the profiles in `scope`. All of them must hold.
    pub(super) fn list_rates(&self, scope: &Scope) -> Result<Vec<Rate>, LimitError> {
        let token_rate = self.token_rate.clone().map_err(LimitError::InvalidRate)?;
        Ok(scope.list_profiles().filter_map(|profile| profile.rate_limit).chain(token_rate).collect())
    }
}
