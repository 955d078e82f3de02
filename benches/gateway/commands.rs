//! Measures interactive latency: client startup, config reload, search, and commands on large inputs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::McpClient;
use crate::hub::{self, Hub, TemporaryHome};
use crate::load::LoadGenerator;
use crate::machine::Machine;
use crate::report::Metric;
use crate::text::MB;
use crate::workload::{CallMode, Workload};
use crate::{history, upstream};

pub async fn measure_commands(machine: &Machine) -> Result<Vec<Metric>> {
    let mut metrics = measure_startup(machine).await?;
    for tool_count in [500, 10_000] {
        metrics.extend(measure_search(machine, tool_count).await?);
    }
    for server_count in [100, 1000] {
        metrics.extend(measure_large_config(machine, server_count).await?);
    }
    for day_count in [9, 90] {
        metrics.extend(measure_stats(machine, day_count).await?);
    }
    Ok(metrics)
}

async fn measure_median(
    sample_count: usize,
    mut measure_once: impl AsyncFnMut() -> Result<Duration>,
) -> Result<Duration> {
    let mut samples = Vec::new();
    for _ in 0..sample_count {
        samples.push(measure_once().await?);
    }
    samples.sort();
    Ok(samples[sample_count / 2])
}

fn measure_elapsed<T>(operation: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start_time = Instant::now();
    operation().map(|_| start_time.elapsed())
}

/// Returns a `servers` map with `server_count` copies of `server_config`.
fn repeat_server_config(server_count: usize, server_config: &Value) -> Value {
    (0..server_count).map(|index| (format!("logs{index}"), server_config.clone())).collect()
}

async fn measure_startup(machine: &Machine) -> Result<Vec<Metric>> {
    // 20 servers with 25 tools each, and 8 meta-tools.
    const EXPECTED_TOOL_COUNT: usize = 508;

    let servers = repeat_server_config(20, &hub::build_stdio_server_config(machine, 25)?);
    let config = json!({"servers": servers, "profiles": {"reader": {}}});
    let home = TemporaryHome::new(machine.format_all_cores(), &config)?;
    home.run_json_command(&["doctor", "--probe"])?;
    let mut proxy_rss_bytes = 0.0;
    let mut measure_first_list = async |keep_hub_running: bool| {
        if !keep_hub_running {
            home.run_json_command(&["stop"])?;
        }
        let (start_time, mut proxy) = (Instant::now(), home.spawn_stdio_proxy()?);
        let mut client = McpClient::connect_stdio(&mut proxy).await?;
        let result = client.send_request("tools/list", json!({})).await?;
        let elapsed = start_time.elapsed();
        let tool_count = result["tools"].as_array().map_or(0, Vec::len);
        ensure!(
            tool_count == EXPECTED_TOOL_COUNT,
            "`tools/list` returned {tool_count} tools, expected {EXPECTED_TOOL_COUNT}"
        );
        proxy_rss_bytes = proxy.read_rss_bytes()?;
        Ok(elapsed)
    };
    let warm_start = measure_median(21, async || measure_first_list(true).await).await?;
    let cold_start = measure_median(11, async || measure_first_list(false).await).await?;
    home.run_json_command(&["stop"])?;
    Ok(vec![
        Metric::from_duration("start to first list, 20 servers, hub running", warm_start).with_goal(20.0),
        Metric::from_duration("start to first list, 20 servers, hub stopped", cold_start).with_goal(150.0),
        Metric::from_bytes("RSS of a stdio proxy", proxy_rss_bytes).with_goal(5.0 * MB as f64),
    ])
}

async fn measure_search(machine: &Machine, tool_count: usize) -> Result<Vec<Metric>> {
    let (_upstream, address) = upstream::start_http_server(machine, tool_count, false)?;
    let hub = Hub::start_with_upstream(machine, address, hub::SPOOLING)?;
    let mut client = hub.connect_client().await?;
    client.send_request("tools/list", json!({})).await?;
    let mut tool_index = 0;
    let mut measure_once = async || {
        tool_index += 1;
        let query = format!("log of build {tool_index}");
        let params = json!({"name": "search_tools", "arguments": {"query": query}});
        let start_time = Instant::now();
        let result = client.send_request("tools/call", params).await?;
        ensure!(
            result.to_string().contains(&format!("logs__read_{tool_index}\\\"")),
            "the search result does not contain logs__read_{tool_index}: {result}"
        );
        Ok(start_time.elapsed())
    };
    let first_search = measure_once().await?;
    let later_search = measure_median(201, measure_once).await?;
    Ok(vec![
        Metric::from_duration(format!("first search, {tool_count} tools"), first_search),
        Metric::from_duration(format!("later search, {tool_count} tools"), later_search),
    ])
}

/// The config has `server_count` servers with 20 tools each, and one agent for every ten servers.
async fn measure_large_config(machine: &Machine, server_count: usize) -> Result<Vec<Metric>> {
    let (_upstream, address) = upstream::start_http_server(machine, 20, false)?;
    let agent_count = server_count / 10;
    let build_agent_entry =
        |index| (format!("agent{index}"), json!({"type": "cursor", "path": format!("~/{index}.json")}));
    let mut config = json!({
        "servers": repeat_server_config(server_count, &hub::build_http_server_config(address, "legacy")),
        "agents": Value::from_iter((0..agent_count).map(build_agent_entry)),
        "profiles": {"reader": {}},
    });
    let hub = Hub::start_with_config(machine, machine.gateway_core.to_string(), &config)?;
    hub.home.run_json_command(&["doctor", "--probe"])?;
    let mut client = hub.connect_client().await?;
    let mut is_enabled = true;
    let measure_reload = async || {
        is_enabled = !is_enabled;
        config["servers"]["logs0"]["enabled"] = is_enabled.into();
        hub.home.write_config(&config)?;
        let start_time = Instant::now();
        // The hub reloads a changed config before it handles any control command.
        hub.home.send_control_command(mcphub::admin::operations::ListTokens)?;
        let params = json!({"name": "logs0__read", "arguments": {"marker": "", "bytes": 0}});
        let result = client.send_request("tools/call", params).await;
        ensure!(result.is_ok() == is_enabled, "`enabled: {is_enabled}` was not applied: {result:?}");
        Ok(start_time.elapsed())
    };
    let reload_time = measure_median(11, measure_reload).await?;
    let mut metrics =
        vec![Metric::from_duration(format!("reload to next call, {server_count} servers"), reload_time)];
    for command in ["status", "sync"] {
        let elapsed =
            measure_median(5, async || measure_elapsed(|| hub.home.run_json_command(&[command]))).await?;
        let name = format!("`{command}`, {server_count} servers and {agent_count} agents");
        metrics.push(Metric::from_duration(name, elapsed));
    }
    Ok(metrics)
}

async fn measure_stats(machine: &Machine, day_count: u64) -> Result<Vec<Metric>> {
    let (_upstream, address) = upstream::start_http_server(machine, 10, false)?;
    let config = hub::build_config(hub::build_http_server_config(address, "legacy"), hub::NO_SPOOLING);
    let home = TemporaryHome::new(machine.format_all_cores(), &config)?;
    let call_count = history::write_history(&home.resolve_paths()?, day_count)?;
    let hub = Hub::start_in_home(home, &machine.format_all_cores())?;
    hub.check_call_count(call_count)?;
    let mut metrics = Vec::new();
    for flags in [&[][..], &["--since", "7d"], &["--agent", "agent-0"]] {
        let arguments = [&["stats", "--tools"], flags].concat();
        let elapsed =
            measure_median(5, async || measure_elapsed(|| hub.home.run_command(&arguments))).await?;
        let name = format!("`{}`, {day_count} days and {call_count} calls", arguments.join(" "));
        metrics.push(Metric::from_duration(name, elapsed).with_goal(200.0));
    }
    if day_count == 90 {
        let workload = Workload::new_call(CallMode::Direct, 0);
        let mut load = LoadGenerator::new(vec![hub.connect_client().await?], workload);
        let duration = machine.round_duration * 2;
        let idle_p99 = load.measure_p99_at_rate(1000.0, duration).await?;
        let busy_p99 =
            hub.home.repeat_command_during(&["stats"], load.measure_p99_at_rate(1000.0, duration)).await?;
        metrics.extend([
            Metric::from_duration("small call p99, no report running", idle_p99),
            Metric::from_duration("small call p99, reports running", busy_p99),
        ]);
    }
    Ok(metrics)
}
