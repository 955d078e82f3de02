//! Measures another gateway, which the user has started and configured with this benchmark's upstream.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::calls::{self, Comparison};
use crate::client::McpClient;
use crate::load::LoadGenerator;
use crate::machine::Machine;
use crate::nginx::Nginx;
use crate::process::{Process, capture_stdout};
use crate::report::Metric;
use crate::scenarios::{Scenario, ScenarioVariant};
use crate::text::{KB, MB};
use crate::workload::{CallMode, Workload};
use crate::{memory, spool, upstream};

pub struct ExternalGateway {
    url: String,
    process: Process,
    token: String,
    /// The `params` of a call to the upstream's `read` tool, with the placeholder `"ARGUMENTS"`.
    params_template: String,
}

impl ExternalGateway {
    /// Returns `None` unless `BENCH_URL` is set. Pins the process `BENCH_PID` to `machine.gateway_core`.
    pub fn from_env(machine: &Machine) -> Result<Option<Self>> {
        let Ok(url) = std::env::var("BENCH_URL") else { return Ok(None) };
        let pid = std::env::var("BENCH_PID").context("set BENCH_PID to the gateway's process id")?;
        let core = machine.gateway_core.to_string();
        capture_stdout(std::process::Command::new("taskset").args(["-apc", &core, &pid]))?;
        let params_template =
            std::env::var("BENCH_CALL").unwrap_or(r#"{"name":"logs__read","arguments":"ARGUMENTS"}"#.into());
        let token = std::env::var("BENCH_TOKEN").unwrap_or_default();
        Ok(Some(Self { url, process: Process::from_pid(pid.parse()?), token, params_template }))
    }

    /// Returns `None` if `scenario` needs features other than HTTP sessions, `tools/call` and `tools/list`.
    pub async fn compare_with_nginx(
        &self,
        machine: &Machine,
        scenario: Scenario,
    ) -> Result<Option<Comparison>> {
        if scenario.call_mode != CallMode::Direct
            || scenario.variant.is_some_and(|variant| variant != ScenarioVariant::ListTools)
            || scenario.token_count > 64
        {
            return Ok(None);
        }
        let (_upstream, address) = upstream::start_http_server(machine, 10, false)?;
        let (nginx, tokens) = (Nginx::start_proxy(machine, address)?, [self.token.clone()]);
        let workload = if scenario.variant == Some(ScenarioVariant::ListTools) {
            Workload::new_list(scenario.tool_count)
        } else {
            scenario.build_workload(CallMode::Direct).with_params_template(&self.params_template)
        };
        let gateway_clients = calls::connect_http_clients(&self.url, scenario, &tokens).await?;
        let mut gateway_load = LoadGenerator::new(gateway_clients, workload);
        let nginx_clients = calls::connect_http_clients(&nginx.get_url(), scenario, &tokens).await?;
        let mut nginx_load = LoadGenerator::new(nginx_clients, scenario.build_workload(CallMode::Direct));
        let [gateway, nginx] = calls::measure_interleaved(
            machine,
            [(&mut gateway_load, &self.process, &[]), (&mut nginx_load, &nginx.process, &[])],
        )
        .await?;
        Ok(Some(Comparison { scenario, gateway, nginx }))
    }

    /// `BENCH_RECEIPT` is a regex whose first group captures the stored result's id, and `BENCH_PAGE` is the
    /// `params` of a page request with the placeholder `ID`. The result is JSON, since some gateways page
    /// only JSON.
    pub async fn measure_spool(&self) -> Result<Vec<Metric>> {
        let id_pattern = regex::Regex::new(&std::env::var("BENCH_RECEIPT").context("set BENCH_RECEIPT")?)?;
        let page_template = std::env::var("BENCH_PAGE").context("set BENCH_PAGE")?;
        let mut client = McpClient::connect_with_session(&self.url, &self.token).await?;
        let mut metrics = Vec::new();
        for (result_bytes, sample_count) in [(100 * KB, 21), (MB, 11), (10 * MB, 3)] {
            let arguments = json!({"marker": "", "bytes": result_bytes, "as_json": true}).to_string();
            let params = serde_json::from_str(&self.params_template.replace("\"ARGUMENTS\"", &arguments))?;
            let (store_timing, result) =
                spool::measure_call(&self.process, &mut client, sample_count, params).await?;
            let text = result["content"][0]["text"].as_str().unwrap_or_default();
            let result_id = id_pattern
                .captures(text)
                .and_then(|captures| captures.get(1))
                .with_context(|| format!("BENCH_RECEIPT ({id_pattern}) captures no id from the result"))?;
            let params: Value = serde_json::from_str(&page_template.replace("ID", result_id.as_str()))?;
            let (page_timing, page) = spool::measure_call(&self.process, &mut client, 11, params).await?;
            ensure!(
                (KB..result_bytes).contains(&page.to_string().len()),
                "expected a page of {KB} to {result_bytes} bytes, got {page}"
            );
            let size_kb = result_bytes / KB;
            metrics.push(Metric::from_duration(format!("store {size_kb} KB"), store_timing.elapsed));
            metrics.push(Metric::from_duration(format!("read a page of {size_kb} KB"), page_timing.elapsed));
        }
        Ok(metrics)
    }

    pub async fn measure_memory(&self) -> Result<Vec<Metric>> {
        let workload = Workload::new_call(CallMode::Direct, 0).with_params_template(&self.params_template);
        let tokens = std::slice::from_ref(&self.token);
        let usage = memory::measure_session_memory(&self.process, &self.url, tokens, &workload).await?;
        Ok(vec![
            Metric::from_bytes("idle, after one call", usage.idle_bytes),
            Metric::from_bytes("a session", usage.bytes_per_session),
        ])
    }
}
