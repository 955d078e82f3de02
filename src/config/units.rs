//! Parses and formats sizes, durations, rates and listen addresses.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each variant holds the invalid text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ParseValueError {
    #[error("`{0}` is not a size; write one like 512B, 16KB or 1.5GB")]
    Size(String),
    #[error("a budget of {0} is too small; use at least 512B, or 0 for no limit")]
    BudgetTooSmall(String),
    #[error("`{0}` is not a duration; write one above zero, like 500ms, 30s, 1h30m or 7d")]
    Duration(String),
    #[error("`{0}` is not a rate; write one like 60/m, 10/s or 1000/h")]
    Rate(String),
    #[error("`{0}` is not an address; write one like 127.0.0.1:9820")]
    Address(String),
}

/// Implements serde's and schemars' traits for each type through its `FromStr` and `Display`.
macro_rules! impl_serde_as_string {
    ($($name:ident),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": ["string", "number"]})
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}

impl_serde_as_string!(ByteSize, ResponseBudget, ConfigDuration, Rate);

/// A number and its unit at the start of a text, as in `1.5 GB`.
struct Quantity<'a> {
    number: f64,
    /// In lower case; empty if the number has no unit.
    unit: String,
    /// The text after the unit.
    remainder: &'a str,
}

fn parse_quantity(text: &str) -> Option<Quantity<'_>> {
    let (number, remainder) =
        split_prefix(text.trim_start(), |character| matches!(character, '0'..='9' | '.' | '_'));
    let (unit, remainder) = split_prefix(remainder.trim_start(), |character| character.is_ascii_alphabetic());
    Some(Quantity {
        number: number.replace('_', "").parse().ok()?,
        unit: unit.to_ascii_lowercase(),
        remainder: remainder.trim(),
    })
}

/// Splits `text` after the longest prefix whose characters all satisfy `predicate`.
fn split_prefix(text: &str, predicate: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches(predicate).len())
}

/// A number of bytes. `KB` and `KiB` are both 1,024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = ParseValueError;

    fn from_str(text: &str) -> Result<Self, ParseValueError> {
        let build_error = || ParseValueError::Size(text.into());
        let Some(Quantity { number, unit, remainder: "" }) = parse_quantity(text) else {
            return Err(build_error());
        };
        // In `16.000` the period is probably a thousands separator, so it is not read as 16 bytes.
        let is_integer = number.fract() == 0.0 && !text.contains(".000");
        let unit_bytes: u64 = match unit.as_str() {
            "" | "b" | "bytes" if is_integer => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            "t" | "tb" | "tib" => 1 << 40,
            _ => return Err(build_error()),
        };
        Ok(Self((number * unit_bytes as f64) as u64))
    }
}

/// Rounds to one decimal place.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (unit_bytes, unit) in [(1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB")] {
            if self.0 >= unit_bytes {
                let unit_count = self.0 as f64 / unit_bytes as f64;
                return write!(f, "{}{unit}", (unit_count * 10.0).round() / 10.0);
            }
        }
        write!(f, "{}B", self.0)
    }
}

/// The size above which a result is spooled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ResponseBudget(usize);

impl ResponseBudget {
    pub const DEFAULT: Self = Self(16 << 10);
    pub const UNLIMITED: Self = Self(0);
    /// The preview of a spooled result must fit.
    const MIN_BYTES: u64 = 512;

    /// `None` if the budget is unlimited.
    pub fn get_limit_bytes(self) -> Option<usize> {
        (self != Self::UNLIMITED).then_some(self.0)
    }
}

impl FromStr for ResponseBudget {
    type Err = ParseValueError;

    fn from_str(text: &str) -> Result<Self, ParseValueError> {
        match text.parse()? {
            ByteSize(1..Self::MIN_BYTES) => Err(ParseValueError::BudgetTooSmall(text.into())),
            ByteSize(byte_count) => Ok(Self(byte_count as usize)),
        }
    }
}

impl fmt::Display for ResponseBudget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        ByteSize(self.0 as u64).fmt(f)
    }
}

/// A positive duration with millisecond resolution. A number without a unit is in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfigDuration(pub Duration);

impl ConfigDuration {
    /// Longer durations are clamped to 100 years, so that adding one to an `Instant` cannot overflow.
    const MAX_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for ConfigDuration {
    type Err = ParseValueError;

    fn from_str(text: &str) -> Result<Self, ParseValueError> {
        let build_error = || ParseValueError::Duration(text.into());
        let mut total_seconds = 0.0;
        let mut unparsed = text;
        while !unparsed.is_empty() {
            let Quantity { number, unit, remainder } = parse_quantity(unparsed).ok_or_else(build_error)?;
            let is_only_quantity = unparsed == text && remainder.is_empty();
            let unit_seconds = match unit.as_str() {
                "" if is_only_quantity => 1.0,
                "ms" => 0.001,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                "w" | "week" | "weeks" => 7.0 * 86_400.0,
                "y" | "year" | "years" => 365.0 * 86_400.0,
                _ => return Err(build_error()),
            };
            total_seconds += number * unit_seconds;
            unparsed = remainder;
        }
        match (f64::min(total_seconds, Self::MAX_SECONDS) * 1000.0).round() as u64 {
            0 => Err(build_error()),
            millis => Ok(Self(Duration::from_millis(millis))),
        }
    }
}

/// Uses the largest unit that divides the duration exactly.
impl fmt::Display for ConfigDuration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let millis = self.0.as_millis();
        for (unit_millis, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")] {
            if millis.is_multiple_of(unit_millis) {
                return write!(f, "{}{unit}", millis / unit_millis);
            }
        }
        write!(f, "{millis}ms")
    }
}

/// A number of calls per interval: `60/m`, `1000/h`, `5/10s`. A number alone is per minute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub call_count: u32,
    pub interval: ConfigDuration,
}

impl FromStr for Rate {
    type Err = ParseValueError;

    fn from_str(text: &str) -> Result<Self, ParseValueError> {
        let (count_text, interval_text) = text.split_once('/').unwrap_or((text, "m"));
        let interval_text = interval_text.trim();
        // A unit alone, as in `60/m`, is one of that unit.
        let interval = interval_text.parse().or_else(|_| format!("1{interval_text}").parse());
        match (count_text.trim().parse(), interval) {
            (Ok(call_count @ 1..), Ok(interval)) if !interval_text.is_empty() => {
                Ok(Self { call_count, interval })
            }
            _ => Err(ParseValueError::Rate(text.into())),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let interval = self.interval.to_string();
        let bare_unit = interval.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
        write!(f, "{}/{}", self.call_count, bare_unit.unwrap_or(&interval))
    }
}

/// Parses `host:port`, where the host is an IP address or `localhost`. A port alone is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, ParseValueError> {
    let port_text = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    match port_text.parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().map_err(|_| ParseValueError::Address(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_use_binary_units() {
        for (text, byte_count, formatted) in [
            ("0", 0, "0B"),
            ("1_000 bytes", 1000, "1000B"),
            ("16KB", 16 << 10, "16KB"),
            ("16 kib", 16 << 10, "16KB"),
            ("1500", 1500, "1.5KB"),
            ("1.5GB", 3 << 29, "1.5GB"),
        ] {
            assert_eq!(text.parse(), Ok(ByteSize(byte_count)), "{text}");
            assert_eq!(ByteSize(byte_count).to_string(), formatted);
        }
        for text in ["", "KB", "-1", "1.5", "16.000", "16,000", "1KB 2B", "1XB"] {
            assert_eq!(text.parse::<ByteSize>(), Err(ParseValueError::Size(text.into())));
        }
    }

    #[test]
    fn response_budget_is_zero_or_at_least_512_bytes() {
        let parse_limit = |text: &str| text.parse().map(ResponseBudget::get_limit_bytes);
        assert_eq!(parse_limit("0"), Ok(None));
        assert_eq!(parse_limit("511"), Err(ParseValueError::BudgetTooSmall("511".into())));
        assert_eq!(parse_limit("512"), Ok(Some(512)));
    }

    #[test]
    fn durations_sum_their_components() {
        for (text, formatted) in [
            ("30", "30s"),
            ("1.5s", "1500ms"),
            ("1h30m", "90m"),
            ("1 hour 60 minutes", "2h"),
            ("2w", "14d"),
            ("9999y", "36500d"),
        ] {
            assert_eq!(text.parse::<ConfigDuration>().unwrap().to_string(), formatted, "{text}");
        }
        for text in ["", "0", "0.1ms", "-1s", "1h30", "30 1s", "1x"] {
            assert_eq!(text.parse::<ConfigDuration>(), Err(ParseValueError::Duration(text.into())));
        }
    }

    #[test]
    fn rates_default_to_one_minute() {
        for (text, formatted) in [("60", "60/m"), ("10 / s", "10/s"), ("5/10s", "5/10s"), ("9/60m", "9/h")] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), formatted, "{text}");
        }
        for text in ["", "0/m", "60/", "60/ ", "/m", "1.5/s", "60/x"] {
            assert_eq!(text.parse::<Rate>(), Err(ParseValueError::Rate(text.into())));
        }
    }

    #[test]
    fn addresses_default_to_loopback() {
        for text in ["9820", ":9820", "localhost:9820", "127.0.0.1:9820"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:9820");
        }
        assert_eq!(parse_address("[::]:1").unwrap().to_string(), "[::]:1");
        for text in ["", "localhost", "65536", "example.com:80"] {
            assert_eq!(parse_address(text), Err(ParseValueError::Address(text.into())));
        }
    }
}
