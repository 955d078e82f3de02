//! A cache of the OpenID provider's signing keys (its JWK set), which follows key rotations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::jwk::{CommonParameters, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::RwLock;
use serde_json::Value;

use crate::config::Oidc;
use crate::http_client::{NetworkSettings, fetch_body};
use crate::tls::is_secure_url;

/// The key set is fetched again at this age, so that a removed key stops being accepted.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// How long a key set stays in use while the provider is unreachable.
const MAX_KEY_AGE: Duration = Duration::from_secs(24 * 3600);
/// Any unauthenticated request with an unknown `kid` triggers a fetch, so fetches are rate-limited.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const JWKS_FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct JwksCache {
    settings: Arc<Oidc>,
    network: NetworkSettings,
    key_set: RwLock<Option<KeySet>>,
    has_last_fetch_failed: AtomicBool,
    /// When the last fetch started. The lock is held during a fetch.
    fetch_started_at: tokio::sync::Mutex<Option<Instant>>,
}

struct KeySet {
    keys: Vec<Jwk>,
    fetched_at: Instant,
}

impl JwksCache {
    pub fn new(settings: Arc<Oidc>, network: NetworkSettings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            network,
            key_set: RwLock::default(),
            has_last_fetch_failed: AtomicBool::new(false),
            fetch_started_at: Default::default(),
        })
    }

    /// The keys that may have signed a JWT with this `header`, or `None` if the key set is unavailable.
    pub async fn find_keys(self: &Arc<Self>, header: &Header) -> Option<Vec<DecodingKey>> {
        let requested_at = Instant::now();
        if let Some((keys, age)) = self.find_cached_keys(header)
            && !keys.is_empty()
        {
            if age < REFRESH_INTERVAL {
                return Some(keys);
            }
            // While the provider is unreachable, refresh in the background so that callers do not wait.
            if self.has_last_fetch_failed.load(Relaxed) {
                if self.fetch_started_at.try_lock().is_ok() {
                    tokio::spawn(self.clone().refresh_keys(requested_at));
                }
                return Some(keys);
            }
        }
        // A separate task completes the fetch even if this request is cancelled.
        tokio::spawn(self.clone().refresh_keys(requested_at)).await.ok()?;
        let (keys, _) = self.find_cached_keys(header)?;
        // After a failed fetch, a `kid` that is not cached may belong to a newly published key.
        if keys.is_empty() && self.has_last_fetch_failed.load(Relaxed) { None } else { Some(keys) }
    }

    /// Also returns the age of the key set.
    fn find_cached_keys(&self, header: &Header) -> Option<(Vec<DecodingKey>, Duration)> {
        let key_set = self.key_set.read();
        let key_set = key_set.as_ref().filter(|key_set| key_set.fetched_at.elapsed() < MAX_KEY_AGE)?;
        let candidates = key_set.keys.iter().filter(|key| can_verify(&key.common, header));
        let keys = candidates.filter_map(|key| DecodingKey::from_jwk(key).ok()).collect();
        Some((keys, key_set.fetched_at.elapsed()))
    }

    /// Fetches the key set, unless another fetch has started since `requested_at`.
    async fn refresh_keys(self: Arc<Self>, requested_at: Instant) {
        let mut fetch_started_at = self.fetch_started_at.lock().await;
        match *fetch_started_at {
            Some(started_at) if started_at > requested_at => return,
            Some(started_at) => tokio::time::sleep_until((started_at + MIN_FETCH_INTERVAL).into()).await,
            None => {}
        }
        let fetched_at = *fetch_started_at.insert(Instant::now());
        let result = tokio::time::timeout(JWKS_FETCH_TIMEOUT, self.fetch_keys()).await;
        let result = result.with_context(|| format!("timed out after {JWKS_FETCH_TIMEOUT:?}")).flatten();
        self.has_last_fetch_failed.store(result.is_err(), Relaxed);
        match result {
            Ok(keys) => *self.key_set.write() = Some(KeySet { keys, fetched_at }),
            Err(error) => {
                tracing::warn!("cannot fetch the signing keys of {}: {error:#}", self.settings.issuer)
            }
        }
    }

    async fn fetch_keys(&self) -> anyhow::Result<Vec<Jwk>> {
        let jwks_uri = match &self.settings.jwks_uri {
            Some(jwks_uri) => jwks_uri.clone(),
            None => discover_jwks_uri(&self.network, &self.settings.issuer).await?,
        };
        let key_set = fetch_json(&self.network, &jwks_uri).await?;
        let keys = key_set["keys"].as_array().with_context(|| format!("{jwks_uri} has no `keys`"))?;
        // A key of an unknown type is skipped, so that the others remain usable.
        Ok(keys.iter().filter_map(|key| serde_json::from_value(key.clone()).ok()).collect())
    }
}

/// Reads `jwks_uri` from the OpenID discovery document of `issuer`.
async fn discover_jwks_uri(network: &NetworkSettings, issuer: &str) -> anyhow::Result<String> {
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let document = fetch_json(network, &url).await?;
    let actual = &document["issuer"];
    ensure!(
        actual == issuer,
        "issuer mismatch: the discovery document has {actual}, but `oidc.issuer` is {issuer}; set `oidc.issuer` to {actual}"
    );
    let jwks_uri = document["jwks_uri"].as_str().filter(|jwks_uri| is_secure_url(jwks_uri));
    Ok(jwks_uri.context("the discovery document has no https:// `jwks_uri`; set `oidc.jwks_uri`")?.into())
}

async fn fetch_json(network: &NetworkSettings, url: &str) -> anyhow::Result<Value> {
    let bytes =
        fetch_body(network, url, MAX_RESPONSE_BYTES).await.with_context(|| format!("cannot fetch {url}"))?;
    serde_json::from_slice(&bytes).with_context(|| format!("{url} is not JSON"))
}

/// Whether a key's `kid`, `use`, `key_ops` and `alg` (RFC 7517, section 4) permit verifying a JWT with
/// this `header`. A parameter that the key omits does not restrict it.
fn can_verify(key: &CommonParameters, header: &Header) -> bool {
    (header.kid.is_none() || key.key_id == header.kid)
        && key.public_key_use.as_ref().is_none_or(|key_use| *key_use == PublicKeyUse::Signature)
        && key.key_operations.as_ref().is_none_or(|operations| operations.contains(&KeyOperations::Verify))
        && key.key_algorithm.is_none_or(|algorithm| algorithm == header.alg.into())
}
