//! Assertions, and polling with a timeout.

use std::time::{Duration, Instant};

/// The limit on every wait. Only a failing test reaches it.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(45);

/// Polls `condition` until it returns a value. `description` is for the failure message.
#[track_caller]
pub fn wait_until<T>(description: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(started_at.elapsed() < TEST_TIMEOUT, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, expected: &str) {
    assert!(text.as_ref().contains(expected), "`{expected}` is not in:\n{}", text.as_ref());
}
