//! Measures storing a large result, reading a page from its middle, and searching it with `grep`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::McpClient;
use crate::hub::{self, Hub};
use crate::machine::Machine;
use crate::process::Process;
use crate::text::{self, KB, MB};
use crate::upstream;
use crate::workload::TOOL_NAME;

pub struct SpoolMetrics {
    pub result_bytes: usize,
    pub store: Timing,
    pub page: Timing,
    pub grep: Timing,
    pub peak_rss_bytes: f64,
}

/// The medians of a call's samples, excluding one warm-up call.
pub struct Timing {
    pub elapsed: Duration,
    pub cpu_time: Duration,
}

/// The two content blocks of a result: the parsed JSON header, and the payload.
type ContentBlocks = (Value, String);

pub async fn measure_spool(machine: &Machine) -> Result<Vec<SpoolMetrics>> {
    let mut metrics = Vec::new();
    for (result_bytes, sample_count) in [(100 * KB, 21), (MB, 11), (5 * MB, 7), (50 * MB, 3)] {
        eprintln!("measuring spool, {result_bytes} bytes");
        metrics.push(measure_result_size(machine, result_bytes, sample_count).await?);
    }
    Ok(metrics)
}

async fn measure_result_size(
    machine: &Machine,
    result_bytes: usize,
    sample_count: usize,
) -> Result<SpoolMetrics> {
    let (_upstream, address) = upstream::start_http_server(machine, 10, false)?;
    let hub = Hub::start_with_upstream(machine, address, hub::SPOOLING)?;
    let mut client = hub.connect_client().await?;
    let log = text::generate_log(result_bytes);

    let params = json!({"name": TOOL_NAME, "arguments": {"marker": "", "bytes": result_bytes}});
    let is_stored =
        |(header, _): &ContentBlocks| header["status"] == "stored" && header["totalBytes"] == log.len();
    let (store, (preview, _)) =
        measure_checked_call(&hub, &mut client, sample_count, params, is_stored).await?;

    let cursor = log.floor_char_boundary(result_bytes / 2);
    let params = json!({"name": "get_result", "arguments": {"callId": preview["callId"], "cursor": cursor}});
    let is_page = |(header, page): &ContentBlocks| {
        !page.is_empty() && log[cursor..].starts_with(page) && header["nextCursor"] == cursor + page.len()
    };
    let (page, _) = measure_checked_call(&hub, &mut client, 101, params, is_page).await?;

    let line = log[cursor..].lines().nth(1).context("the log has no complete line after `cursor`")?;
    let pattern = line.split(' ').next();
    let params = json!({"name": "get_result", "arguments": {"callId": preview["callId"], "grep": pattern}});
    let is_match = |(header, lines): &ContentBlocks| header["matches"] == 1 && lines.contains(line);
    let (grep, _) = measure_checked_call(&hub, &mut client, sample_count, params, is_match).await?;

    hub.check_call_count(sample_count as u64 + 1)?;
    Ok(SpoolMetrics { result_bytes, store, page, grep, peak_rss_bytes: hub.process.read_peak_rss_bytes()? })
}

/// Runs [`measure_call`], and fails unless the last result satisfies `is_expected`.
async fn measure_checked_call(
    hub: &Hub,
    client: &mut McpClient,
    sample_count: usize,
    params: Value,
    is_expected: impl Fn(&ContentBlocks) -> bool,
) -> Result<(Timing, ContentBlocks)> {
    let (timing, result) = measure_call(&hub.process, client, sample_count, params.clone()).await?;
    let get_text = |index: usize| {
        result["content"][index]["text"].as_str().with_context(|| format!("`content[{index}]` has no `text`"))
    };
    let blocks = (serde_json::from_str(get_text(0)?)?, get_text(1)?.into());
    ensure!(
        is_expected(&blocks),
        "unexpected result for {params}: {} {}",
        blocks.0,
        text::format_excerpt(blocks.1.as_bytes())
    );
    Ok((timing, blocks))
}

/// Sends `tools/call` once to warm up and then `sample_count` times. Returns the timing and the last result.
pub async fn measure_call(
    gateway: &Process,
    client: &mut McpClient,
    sample_count: usize,
    params: Value,
) -> Result<(Timing, Value)> {
    let (mut elapsed_times, mut cpu_times, mut result) = (Vec::new(), Vec::new(), Value::Null);
    for _ in 0..=sample_count {
        let (snapshot, start_time) = (gateway.read_cpu_snapshot()?, Instant::now());
        result = client.send_request("tools/call", params.clone()).await?;
        elapsed_times.push(start_time.elapsed());
        cpu_times.push(gateway.read_cpu_time_since(&snapshot)?);
    }
    let (elapsed, cpu_time) = (compute_median(&mut elapsed_times[1..]), compute_median(&mut cpu_times[1..]));
    Ok((Timing { elapsed, cpu_time }, result))
}

fn compute_median(samples: &mut [Duration]) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}
