//! Measures memory with 10,000 sessions, and latency under load and during another client's spooling.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::calls::connect_http_clients;
use crate::client::McpClient;
use crate::hub::{self, Hub};
use crate::load::LoadGenerator;
use crate::machine::Machine;
use crate::report::Metric;
use crate::scenarios::{SMALL_CALL, Scenario};
use crate::text::MB;
use crate::upstream;
use crate::workload::{CallMode, Workload};

const SESSION_COUNT: usize = 10_000;

pub async fn measure_scale(machine: &Machine) -> Result<Vec<Metric>> {
    let (_upstream, address) = upstream::start_http_server(machine, 10, false)?;
    let mut metrics = Vec::new();

    for (token_count, label) in [(1, "on one token"), (SESSION_COUNT, "with a token each")] {
        let hub = Hub::start_with_upstream(machine, address, hub::NO_SPOOLING)?;
        let tokens = hub.create_tokens(token_count)?;
        let mut load = build_small_call_load(&hub.get_url(), SESSION_COUNT, &tokens).await?;
        load.measure_p99_at_rate(5000.0, Duration::from_secs(4)).await?;
        hub.check_call_count(load.request_count)?;
        let name = format!("10,000 sessions {label}, all calling");
        metrics
            .push(Metric::from_bytes(name, hub.process.read_peak_rss_bytes()?).with_goal(200.0 * MB as f64));
    }

    let hub = Hub::start_with_upstream(machine, address, hub::SPOOLING)?;
    let tokens = hub.create_tokens(64)?;
    let mut hub_load = build_small_call_load(&hub.get_url(), 64, &tokens).await?;
    let mut peak_rate = 0.0;
    while hub_load.request_count < 1_000_000 {
        peak_rate =
            hub_load.measure_round(machine.round_duration * 4, &hub.process, &[]).await?.calls_per_second;
    }
    hub.check_call_count(hub_load.request_count)?;
    eprintln!("`mcphub stats` reports all {} calls", hub_load.request_count);

    let (half_rate, duration) = (peak_rate / 2.0, machine.round_duration * 5);
    let mut direct_load = build_small_call_load(&format!("http://{address}/mcp"), 64, &tokens).await?;
    let hub_p99 = hub_load.measure_p99_at_rate(half_rate, duration).await?;
    let added_p99 = hub_p99.saturating_sub(direct_load.measure_p99_at_rate(half_rate, duration).await?);
    let name = format!("added p99 at half of peak, {half_rate:.0} calls/s");
    metrics.push(Metric::from_duration(name, added_p99).with_goal(1.0));

    // The spooling client has its own upstream and thread, so it can delay the others only in the hub.
    let (_large_upstream, large_address) = upstream::start_http_server(machine, 10, false)?;
    let mut config = hub::build_config(hub::build_http_server_config(address, "legacy"), hub::SPOOLING);
    config["servers"]["large"] = hub::build_http_server_config(large_address, "legacy");
    config["profiles"]["reader"]["servers"] = json!(["logs", "large"]);
    hub.home.write_config(&config)?;
    hub.home.run_json_command(&["status"])?;
    let (url, token) = (hub.get_url(), tokens[0].clone());
    let spooling_thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(spool_large_results(&url, &token, duration))
    });
    let mut small_call_load = build_small_call_load(&hub.get_url(), 64, &tokens[1..]).await?;
    let contended_p99 = small_call_load.measure_p99_at_rate(1000.0, duration).await?;
    spooling_thread.join().expect("the spooling thread panicked")?;
    let name = "small call p99 while another agent spools 50 MB results";
    metrics.push(Metric::from_duration(name, contended_p99).with_goal(10.0));
    Ok(metrics)
}

async fn build_small_call_load(url: &str, client_count: usize, tokens: &[String]) -> Result<LoadGenerator> {
    let clients = connect_http_clients(url, Scenario { client_count, ..SMALL_CALL }, tokens).await?;
    Ok(LoadGenerator::new(clients, Workload::new_call(CallMode::Direct, 0)))
}

/// Requests 50 MB results from the server `large`, one at a time, for `duration`.
async fn spool_large_results(url: &str, token: &str, duration: Duration) -> Result<()> {
    let (mut client, start_time) = (McpClient::connect_with_session(url, token).await?, Instant::now());
    while start_time.elapsed() < duration {
        let params = json!({"name": "large__read", "arguments": {"marker": "", "bytes": 50 * MB}});
        let result = client.send_request("tools/call", params).await?;
        ensure!(result.to_string().contains("stored"), "the 50 MB result of `large__read` was not spooled");
    }
    Ok(())
}
