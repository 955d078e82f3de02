//! Generates result text that resembles a build log: numbered lines with quotes, tabs and non-ASCII text.

use std::fmt::Write;

pub const KB: usize = 1 << 10;
pub const MB: usize = 1 << 20;

const LOG_MESSAGES: [&str; 5] = [
    "INFO  compiled src/routes/orders.ts in 41 ms, with 12 modules taken from the cache",
    "WARN  the option \"retries\" is deprecated and will be removed in the next release",
    "DEBUG\tGET /api/v2/customers?page=3&limit=50 answered 200 after 8 ms",
    "INFO  test checkout::applies_the_discount_before_tax passed",
    "ERROR could not reach the payment service at the Zürich site; trying again in 2 s",
];

pub fn generate_log(bytes: usize) -> String {
    let mut text = String::with_capacity(bytes + 100);
    for (index, message) in LOG_MESSAGES.iter().cycle().enumerate() {
        if text.len() >= bytes {
            break;
        }
        let _ = writeln!(text, "step-{index:07} {message}");
    }
    text.truncate(text.floor_char_boundary(bytes));
    text
}

/// Returns a JSON array of log lines whose size is approximately `bytes`.
pub fn generate_json_log(bytes: usize) -> String {
    serde_json::Value::from_iter(
        generate_log(bytes * 7 / 8).lines().map(|line| serde_json::json!({"line": line})),
    )
    .to_string()
}

/// Returns `text` as a JSON string without the enclosing quotes.
pub fn escape_json(text: &str) -> Vec<u8> {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.as_bytes()[1..quoted.len() - 1].to_vec()
}

/// Returns the first 400 bytes of `bytes` as text, for an error message.
pub fn format_excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).into()
}
