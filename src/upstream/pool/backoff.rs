//! Delays the next start of a server after failed starts and crashes.
//!
//! A *launch* is a server's resolved command or URL with its environment, and `launch_id` is its hash. A *scope* is the
//! set of callers that share one instance of a launch.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use foldhash::HashMap;

use crate::digest::Digest;
use crate::upstream::error::UpstreamError;
use crate::upstream::sharing::SharingScope;

const MAX_DELAY: Duration = Duration::from_secs(10);
/// The delays from the second consecutive failure on. The first is retried at once.
const DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(MAX_DELAY)
    .without_max_times();
/// A failure this long after the previous one counts as the first.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct StartBackoff {
    /// By launch id. A failed start delays every caller of that launch.
    start_failures: HashMap<Digest, FailureRecord>,
    /// A crash delays only the scope of the instance, so one agent's crashes delay no other agent.
    crashes: HashMap<(Digest, SharingScope), FailureRecord>,
}

struct FailureRecord {
    error: UpstreamError,
    failed_at: Instant,
    delay: Duration,
    next_delays: ExponentialBackoff,
}

impl FailureRecord {
    fn new(error: UpstreamError, previous: Option<Self>) -> Self {
        let (delay, next_delays) = match previous.filter(Self::is_recent) {
            Some(Self { mut next_delays, .. }) => (next_delays.next().unwrap_or(MAX_DELAY), next_delays),
            None => (Duration::ZERO, DELAYS.build()),
        };
        Self { error, failed_at: Instant::now(), delay, next_delays }
    }

    fn is_recent(&self) -> bool {
        self.failed_at.elapsed() < BACKOFF_RESET_INTERVAL
    }
}

impl StartBackoff {
    pub fn record_start_failure(&mut self, launch_id: Digest, error: UpstreamError) {
        let record = FailureRecord::new(error, self.start_failures.remove(&launch_id));
        self.start_failures.insert(launch_id, record);
    }

    pub fn record_crash(&mut self, launch_id: Digest, scope: SharingScope, error: UpstreamError) {
        let key = (launch_id, scope);
        let record = FailureRecord::new(error, self.crashes.remove(&key));
        self.crashes.insert(key, record);
    }

    /// Resets the delay for failed starts after a successful one. The delay for crashes stays.
    pub fn record_start(&mut self, launch_id: Digest) {
        self.start_failures.remove(&launch_id);
    }

    /// Why the last start of `launch_id` failed. For `None`, the most recent error of any launch.
    pub fn get_start_error(&self, launch_id: Option<Digest>) -> Option<&UpstreamError> {
        let record = match launch_id {
            Some(launch_id) => self.start_failures.get(&launch_id),
            None => self.start_failures.values().max_by_key(|record| record.failed_at),
        };
        record.map(|record| &record.error)
    }

    /// How long a start for `scope` must still wait, and the error that caused the delay.
    pub fn get_remaining_delay(
        &self,
        launch_id: Digest,
        scope: &SharingScope,
    ) -> Option<(Duration, &UpstreamError)> {
        let records = [self.start_failures.get(&launch_id), self.crashes.get(&(launch_id, scope.clone()))];
        records
            .into_iter()
            .flatten()
            .filter_map(|record| Some((record.delay.checked_sub(record.failed_at.elapsed())?, &record.error)))
            .max_by_key(|(remaining_delay, _)| *remaining_delay)
    }

    pub fn remove_expired_crashes(&mut self) {
        self.crashes.retain(|_, record| record.is_recent());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_starts_at_zero_and_doubles_up_to_the_maximum() {
        let mut record = None;
        let delays_ms = [(); 10].map(|()| {
            let next_record = FailureRecord::new(UpstreamError::not_sent("failed"), record.take());
            (record.insert(next_record).delay.as_secs_f64() * 1000.0).round() as u64
        });
        assert_eq!(delays_ms, [0, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
    }

    #[test]
    fn crash_delays_only_its_scope_and_start_failure_delays_all() {
        let launch_id = Digest::from_bytes("launch");
        let scopes = [SharingScope::Client(1), SharingScope::Client(2)];
        let check_delays = |backoff: &StartBackoff| {
            scopes.each_ref().map(|scope| backoff.get_remaining_delay(launch_id, scope).is_some())
        };
        let mut backoff = StartBackoff::default();
        for _ in 0..10 {
            backoff.record_crash(launch_id, scopes[0].clone(), UpstreamError::outcome_unknown("exited"));
        }
        assert_eq!(check_delays(&backoff), [true, false]);
        for _ in 0..10 {
            backoff.record_start_failure(launch_id, UpstreamError::not_sent("failed"));
        }
        assert_eq!(check_delays(&backoff), [true, true]);
        backoff.record_start(launch_id);
        assert_eq!(check_delays(&backoff), [true, false]);
    }
}
