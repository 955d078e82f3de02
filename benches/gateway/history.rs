//! Writes synthetic usage history to a store, in the same way as a running hub.

use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use mcphub::clock::{self, DAY, HOUR, MINUTE};
use mcphub::config::Paths;
use mcphub::stats::{CallOutcome, CallSample, Usage, UsageHistory, UsageKey};
use mcphub::store::{Store, StoreLocation};

use crate::upstream::format_tool_name;

pub const AGENT_COUNT: u64 = 50;
pub const SERVER_COUNT: u64 = 20;
pub const TOOLS_PER_SERVER: u64 = 50;
const CALLS_PER_HOUR: u64 = 5000;

/// Writes `day_count` days of calls, skewed toward a few agents and tools, and returns the call count.
pub fn write_history(paths: &Paths, day_count: u64) -> Result<u64> {
    paths.create_directories()?;
    let store =
        Store::try_open(paths, &StoreLocation::Sled)?.context("another process has locked the store")?;
    let history = UsageHistory::open_tables(&store);
    let (now, mut random, mut call_count) = (clock::get_unix_seconds(), SplitMix64(1), 0);
    let mut timestamp = now - day_count * DAY;
    while timestamp < now {
        let interval = if now - timestamp > 2 * HOUR { HOUR } else { MINUTE };
        let mut usage = HashMap::<UsageKey, Usage>::default();
        let mean_call_count = CALLS_PER_HOUR * interval / HOUR;
        for _ in 0..mean_call_count / 2 + random.generate_below(mean_call_count) {
            let agent = format!("agent-{}", random.generate_skewed(AGENT_COUNT));
            let tool_index = random.generate_skewed(SERVER_COUNT * TOOLS_PER_SERVER);
            let server = format!("logs{}", tool_index / TOOLS_PER_SERVER);
            let name = format_tool_name((tool_index % TOOLS_PER_SERVER) as usize);
            let key = UsageKey {
                owner: agent.as_str().into(),
                agent: agent.into(),
                server: server.into(),
                tool: name.into(),
            };
            let bytes_out = 200 + random.generate_skewed(20_000) as usize;
            usage.entry(key).or_default().add_sample(&CallSample {
                outcome: if random.generate_below(40) == 0 { CallOutcome::Failed } else { CallOutcome::Done },
                latency: Duration::from_micros(2000 + random.generate_skewed(3_000_000)),
                bytes_out,
                bytes_kept_out: if bytes_out > 16 << 10 { bytes_out - 1000 } else { 0 },
                ..CallSample::default()
            });
            call_count += 1;
        }
        history.append_usage(timestamp, &usage)?;
        history.compact_history(timestamp)?;
        timestamp += interval;
    }
    Ok(call_count)
}

/// A SplitMix64 generator with a fixed seed, so that every run has the same history.
struct SplitMix64(u64);

impl SplitMix64 {
    fn generate_below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) / 2 % limit
    }

    /// Returns a value below `limit`, from a cubic distribution that favors small values.
    fn generate_skewed(&mut self, limit: u64) -> u64 {
        ((self.generate_below(1 << 32) as f64 / 2f64.powi(32)).powi(3) * limit as f64) as u64
    }
}
