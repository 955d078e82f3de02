//! Enforces the rate limits of one identity.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use governor::Quota;
use governor::clock::{Clock, MonotonicClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{NotKeyed, StateStore};
use parking_lot::Mutex;

use crate::config::Rate;
use crate::proxy::LimitError;

type Limiter =
    governor::RateLimiter<NotKeyed, StagedState, MonotonicClock, NoOpMiddleware<std::time::Instant>>;

/// An identity has few distinct rates, so they are searched linearly.
#[derive(Default)]
pub(super) struct RateLimiter(Vec<(Rate, Limiter, StagedState)>);

impl RateLimiter {
    /// Counts one call toward all of `rates`, or toward none if it exceeds one. The error names the longest wait.
    pub fn charge_rates(&mut self, rates: &[Rate]) -> Result<(), LimitError> {
        for rate in rates {
            if self.0.iter().all(|(known_rate, ..)| known_rate != rate) {
                let state = StagedState::default();
                self.0.push((*rate, Limiter::new(build_quota(*rate), state.clone(), MonotonicClock), state));
            }
        }
        let list_applicable = || self.0.iter().filter(|(rate, ..)| rates.contains(rate));
        let waits = list_applicable().filter_map(|(rate, limiter, _)| {
            Some((*rate, limiter.check().err()?.wait_time_from(MonotonicClock.now())))
        });
        if let Some((rate, wait)) = waits.max_by_key(|(_, wait)| *wait) {
            return Err(LimitError::Rate { rate, wait });
        }
        list_applicable().for_each(|(.., state)| state.commit_change());
        Ok(())
    }
}

/// The whole allowance of an interval may be used in one burst.
fn build_quota(rate: Rate) -> Quota {
    let period = (rate.interval.0 / rate.call_count).max(Duration::from_nanos(1));
    let quota = Quota::with_period(period).expect("the period is positive");
    quota.allow_burst(NonZero::new(rate.call_count).unwrap_or(NonZero::<u32>::MIN))
}

/// A limiter's state, whose changes take effect only when they are committed. governor cannot check several limits at
/// once, or refund one.
#[derive(Clone, Default)]
struct StagedState(Arc<Mutex<StateVersions>>);

#[derive(Default)]
struct StateVersions {
    committed: Option<Nanos>,
    staged: Option<Nanos>,
}

impl StagedState {
    fn commit_change(&self) {
        let mut versions = self.0.lock();
        versions.committed = versions.staged;
    }
}

impl StateStore for StagedState {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, measure: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let mut versions = self.0.lock();
        let (outcome, next_state) = measure(versions.committed)?;
        versions.staged = Some(next_state);
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_call_counts_toward_no_rate() {
        let (strict, generous): (Rate, Rate) = ("1/h".parse().unwrap(), "3/h".parse().unwrap());
        let mut limiter = RateLimiter::default();
        assert!(limiter.charge_rates(&[generous, strict]).is_ok());
        for _ in 0..5 {
            assert!(
                matches!(limiter.charge_rates(&[generous, strict]), Err(LimitError::Rate { rate, .. }) if rate == strict)
            );
        }
        assert_eq!([(); 3].map(|()| limiter.charge_rates(&[generous]).is_ok()), [true, true, false]);
    }
}
