//! Runs one scenario alternately against a new mcphub process and a new nginx process.

use anyhow::{Result, ensure};

use crate::client::McpClient;
use crate::hub::{self, Hub};
use crate::load::{LoadGenerator, RoundMetrics};
use crate::machine::Machine;
use crate::nginx::Nginx;
use crate::process::Process;
use crate::scenarios::{Scenario, ScenarioVariant};
use crate::upstream;
use crate::workload::{CallMode, TOOL_NAME, Workload};

const ROUND_COUNT: usize = 3;

pub struct Comparison {
    pub scenario: Scenario,
    pub gateway: GatewayMetrics,
    pub nginx: GatewayMetrics,
}

pub struct GatewayMetrics {
    /// The round with the median CPU time per call.
    pub median_round: RoundMetrics,
    pub rss_bytes: f64,
}

pub async fn compare_with_nginx(machine: &Machine, scenario: Scenario) -> Result<Comparison> {
    let Scenario { variant, call_mode, tool_count, .. } = scenario;
    let (_upstream, address) =
        upstream::start_http_server(machine, tool_count, variant == Some(ScenarioVariant::SseUpstream))?;
    let server_config = match (variant, call_mode) {
        (Some(ScenarioVariant::StdioUpstream), _) => hub::build_stdio_server_config(machine, tool_count)?,
        (_, CallMode::Modern) => hub::build_http_server_config(address, "modern"),
        _ => hub::build_http_server_config(address, "legacy"),
    };
    let cores = match variant {
        Some(ScenarioVariant::TwoCores) => machine.format_all_cores(),
        _ => machine.gateway_core.to_string(),
    };
    let hub = Hub::start_with_config(machine, cores, &hub::build_config(server_config, hub::NO_SPOOLING))?;
    let nginx = Nginx::start_proxy(machine, address)?;
    let (tokens, mut proxies) = (hub.create_tokens(scenario.token_count)?, Vec::new());
    let hub_clients = match variant {
        Some(ScenarioVariant::StdioClients) => connect_stdio_clients(&hub, scenario, &mut proxies).await?,
        _ => connect_http_clients(&hub.get_url(), scenario, &tokens).await?,
    };
    let is_list = variant == Some(ScenarioVariant::ListTools);
    let workload = if is_list { Workload::new_list(tool_count) } else { scenario.build_workload(call_mode) };
    let mut hub_load = LoadGenerator::new(hub_clients, workload);
    // The upstream behind nginx has no `call_tool` meta-tool, so the baseline calls the tool directly.
    let baseline_mode = if call_mode == CallMode::CallTool { CallMode::Direct } else { call_mode };
    let nginx_clients = connect_http_clients(&nginx.get_url(), scenario, &tokens).await?;
    let mut nginx_load = LoadGenerator::new(nginx_clients, scenario.build_workload(baseline_mode));
    let [gateway, nginx] = measure_interleaved(
        machine,
        [(&mut hub_load, &hub.process, &proxies), (&mut nginx_load, &nginx.process, &[])],
    )
    .await?;
    hub.check_call_count(if is_list { 0 } else { hub_load.request_count })?;
    Ok(Comparison { scenario, gateway, nginx })
}

pub async fn connect_http_clients(
    url: &str,
    scenario: Scenario,
    tokens: &[String],
) -> Result<Vec<McpClient>> {
    let mut clients = Vec::new();
    for token in tokens.iter().cycle().take(scenario.client_count) {
        clients.push(match scenario.call_mode {
            CallMode::Modern => McpClient::connect_without_session(url, token, TOOL_NAME).await?,
            _ => McpClient::connect_with_session(url, token).await?,
        });
    }
    Ok(clients)
}

/// Appends the stdio proxy process of each client to `proxies`.
async fn connect_stdio_clients(
    hub: &Hub,
    scenario: Scenario,
    proxies: &mut Vec<Process>,
) -> Result<Vec<McpClient>> {
    let mut clients = Vec::new();
    for _ in 0..scenario.client_count {
        let mut proxy = hub.home.spawn_stdio_proxy()?;
        clients.push(McpClient::connect_stdio(&mut proxy).await?);
        proxies.push(proxy);
    }
    Ok(clients)
}

/// Alternates between `targets` for `ROUND_COUNT` rounds each. A target is a load generator, the gateway
/// process that it calls, and any stdio proxies between them.
pub async fn measure_interleaved(
    machine: &Machine,
    mut targets: [(&mut LoadGenerator, &Process, &[Process]); 2],
) -> Result<[GatewayMetrics; 2]> {
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUND_COUNT {
        for ((load, gateway, proxies), rounds) in targets.iter_mut().zip(&mut rounds) {
            rounds.push(load.measure_round(machine.round_duration, gateway, proxies).await?);
        }
    }
    let [first_rounds, second_rounds] = rounds;
    Ok([summarize_rounds(first_rounds, targets[0].1)?, summarize_rounds(second_rounds, targets[1].1)?])
}

fn summarize_rounds(mut rounds: Vec<RoundMetrics>, gateway: &Process) -> Result<GatewayMetrics> {
    rounds.sort_by_key(|round| round.cpu_per_call);
    let median_round = rounds.swap_remove(rounds.len() / 2);
    Ok(GatewayMetrics { median_round, rss_bytes: gateway.read_rss_bytes()? })
}

impl Comparison {
    /// Returns the gateway's CPU time per call divided by that of nginx.
    pub fn get_cpu_ratio(&self) -> f64 {
        self.gateway.median_round.cpu_per_call.div_duration_f64(self.nginx.median_round.cpu_per_call)
    }

    pub fn check_max_ratio(&self) -> Result<()> {
        let (name, ratio) = (self.scenario.name, self.get_cpu_ratio());
        let max_ratio = self.scenario.max_ratio.unwrap_or(f64::INFINITY);
        ensure!(
            ratio <= max_ratio,
            "{name}: CPU time per call is {ratio:.2} times that of nginx, which exceeds `max_ratio` ({max_ratio})"
        );
        Ok(())
    }
}
