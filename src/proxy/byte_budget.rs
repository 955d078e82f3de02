//! Limits the bytes of requests and replies that the hub holds, for each identity and in total.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::error::LimitError;
use crate::config::{ByteSize, Config};

/// Smaller messages are not counted. The limits on calls and connections bound them, and a caller that has used up
/// its budget can still poll and cancel.
pub const MIN_COUNTED_BYTES: usize = 16 << 10;
/// How long a request waits for other calls to release bytes.
const BACK_PRESSURE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum HoldReason {
    /// The request of a call that a client is waiting for. Such bytes are worth waiting for.
    CallInFlight,
    /// A detached call or an unread reply, which may last indefinitely.
    Retained,
}

/// The bytes held for one identity, or for all.
#[derive(Default)]
pub(super) struct ByteAccount {
    usage: Mutex<ByteUsage>,
    released: Notify,
}

#[derive(Default)]
struct ByteUsage {
    total_bytes: u64,
    /// The part of `total_bytes` with `HoldReason::Retained`.
    retained_bytes: u64,
}

/// The accounts that one identity's bytes count toward.
#[derive(Clone)]
pub(super) struct ByteBudget {
    pub identity_account: Arc<ByteAccount>,
    pub hub_account: Arc<ByteAccount>,
}

/// Its bytes count toward the budget until it is dropped.
pub struct BytePermit {
    budget: ByteBudget,
    byte_count: u64,
    reason: Mutex<HoldReason>,
}

/// The limit that does not admit a request now.
struct Shortage<'a> {
    account: &'a ByteAccount,
    error: LimitError,
    /// Whether the request would fit once the calls in flight have ended.
    is_temporary: bool,
}

impl ByteBudget {
    /// Admits a request of `byte_count` bytes. It waits for calls in flight to end, but not for retained bytes.
    pub async fn admit_request(
        &self,
        config: &Config,
        byte_count: usize,
    ) -> Result<Option<BytePermit>, LimitError> {
        if byte_count < MIN_COUNTED_BYTES {
            return Ok(None);
        }
        let deadline = Instant::now() + BACK_PRESSURE_TIMEOUT;
        loop {
            // Created before the attempt, so that no release in between is missed.
            let identity_release = pin!(self.identity_account.released.notified());
            let hub_release = pin!(self.hub_account.released.notified());
            let shortage = match self.try_acquire(config, byte_count as u64, HoldReason::CallInFlight) {
                Ok(permit) => return Ok(Some(permit)),
                Err(shortage) => shortage,
            };
            let release = if std::ptr::eq(shortage.account, &*self.hub_account) {
                hub_release
            } else {
                identity_release
            };
            if !shortage.is_temporary || timeout_at(deadline, release).await.is_err() {
                return Err(shortage.error);
            }
        }
    }

    /// Admits a reply of `byte_count` bytes until its client has read it. The reply is in memory already, so waiting
    /// would gain nothing: it is refused only if the retained bytes alone would exceed a limit.
    pub fn admit_reply(&self, config: &Config, byte_count: usize) -> Result<Option<BytePermit>, LimitError> {
        if byte_count < MIN_COUNTED_BYTES {
            return Ok(None);
        }
        self.try_acquire(config, byte_count as u64, HoldReason::Retained)
            .map(Some)
            .map_err(|shortage| shortage.error)
    }

    fn try_acquire(
        &self,
        config: &Config,
        byte_count: u64,
        reason: HoldReason,
    ) -> Result<BytePermit, Shortage<'_>> {
        // A message above the identity's limit is admitted alone, and must not take other identities' share.
        let byte_count = byte_count.min(config.max_held_bytes_per_identity.0);
        let limits: [(&ByteAccount, &'static str, ByteSize); 2] = [
            (&self.identity_account, "max_held_bytes_per_identity", config.max_held_bytes_per_identity),
            (&self.hub_account, "max_held_bytes", config.max_held_bytes),
        ];
        let mut usages = limits.map(|(account, ..)| account.usage.lock());
        for (usage, (account, key, limit)) in usages.iter().zip(limits) {
            // One message is always admitted, even if it is larger than the limit.
            let fits_beside = |held_bytes: u64| held_bytes == 0 || held_bytes + byte_count <= limit.0;
            let competing_bytes =
                if reason == HoldReason::Retained { usage.retained_bytes } else { usage.total_bytes };
            if !fits_beside(competing_bytes) {
                let is_temporary = fits_beside(usage.retained_bytes);
                return Err(Shortage { account, error: LimitError::Bytes { key, limit }, is_temporary });
            }
        }
        for usage in &mut usages {
            usage.total_bytes += byte_count;
            if reason == HoldReason::Retained {
                usage.retained_bytes += byte_count;
            }
        }
        Ok(BytePermit { budget: self.clone(), byte_count, reason: reason.into() })
    }

    fn update_accounts(&self, update: impl Fn(&mut ByteUsage)) {
        for account in [&self.identity_account, &self.hub_account] {
            update(&mut account.usage.lock());
            account.released.notify_waiters();
        }
    }
}

impl BytePermit {
    /// Marks the bytes as held by something that no client is waiting for.
    pub(super) fn mark_retained(&self) {
        if std::mem::replace(&mut *self.reason.lock(), HoldReason::Retained) != HoldReason::Retained {
            self.budget.update_accounts(|usage| usage.retained_bytes += self.byte_count);
        }
    }

    /// Returns `bytes`, which now hold this permit until they and all their clones have been dropped.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(CountedBytes { bytes, _permit: self })
    }
}

impl Drop for BytePermit {
    fn drop(&mut self) {
        let is_retained = *self.reason.get_mut() == HoldReason::Retained;
        self.budget.update_accounts(|usage| {
            usage.total_bytes -= self.byte_count;
            if is_retained {
                usage.retained_bytes -= self.byte_count;
            }
        });
    }
}

struct CountedBytes {
    bytes: Bytes,
    _permit: BytePermit,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MEBIBYTE: usize = 1 << 20;

    fn build_config() -> Config {
        Config {
            max_held_bytes_per_identity: ByteSize(2 << 20),
            max_held_bytes: ByteSize(3 << 20),
            ..Config::default()
        }
    }

    #[tokio::test]
    async fn request_waits_for_calls_in_flight_but_not_for_retained_bytes() {
        let (config, budget) =
            (build_config(), ByteBudget { identity_account: Arc::default(), hub_account: Arc::default() });
        let first_permit = budget.admit_request(&config, 2 * MEBIBYTE).await.unwrap();
        let mut waiting = pin!(budget.admit_request(&config, 2 * MEBIBYTE));
        assert!((&mut waiting).now_or_never().is_none());
        drop(first_permit);
        let second_permit = waiting.await.unwrap().unwrap();

        second_permit.mark_retained();
        assert!(budget.admit_request(&config, MEBIBYTE).now_or_never().unwrap().is_err());
        assert!(budget.admit_request(&config, 100).await.is_ok());
    }

    #[test]
    fn identities_share_the_total_limit() {
        let (config, hub_account) = (build_config(), Arc::<ByteAccount>::default());
        let [first, second] = [(); 2]
            .map(|()| ByteBudget { identity_account: Arc::default(), hub_account: hub_account.clone() });
        let reply = first
            .admit_reply(&config, 2 * MEBIBYTE)
            .unwrap()
            .unwrap()
            .attach_to(Bytes::from_static(b"reply"));
        let refusal = second.admit_reply(&config, 2 * MEBIBYTE).err().unwrap();
        assert!(matches!(refusal, LimitError::Bytes { key: "max_held_bytes", .. }));
        drop(reply);
        let _oversized_reply = first.admit_reply(&config, 9 * MEBIBYTE).unwrap();
        assert!(second.admit_reply(&config, MEBIBYTE).is_ok());
    }
}
