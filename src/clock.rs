//! Wall-clock time, in seconds or milliseconds since the Unix epoch.

use std::time::{SystemTime, UNIX_EPOCH};

pub type Seconds = u64;

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;

pub fn get_unix_seconds() -> Seconds {
    get_unix_millis() / 1000
}

pub fn get_unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Formats `time` in UTC, such as `2026-07-28T09:30:00Z`.
pub fn format_rfc3339(time: Seconds) -> String {
    to_timestamp(time).to_string()
}

/// Formats `time` in UTC with a `strftime` pattern.
pub fn format_time(time: Seconds, pattern: &str) -> String {
    to_timestamp(time).strftime(pattern).to_string()
}

fn to_timestamp(time: Seconds) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time as i64).unwrap_or(jiff::Timestamp::MAX)
}
