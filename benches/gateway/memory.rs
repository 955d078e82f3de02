//! Measures the idle RSS, and the RSS that each open session adds together with its connection.

use anyhow::Result;

use crate::client::{McpClient, REQUEST_TIMEOUT, allocate_request_id};
use crate::hub::{self, Hub};
use crate::machine::Machine;
use crate::process::Process;
use crate::report::Metric;
use crate::text::{KB, MB};
use crate::upstream;
use crate::workload::{CallMode, Workload};

const SESSION_COUNT: usize = 2000;

pub struct MemoryUsage {
    /// The RSS after the first call, which pages in the code.
    pub idle_bytes: f64,
    pub bytes_per_session: f64,
}

pub async fn measure_memory(machine: &Machine) -> Result<Vec<Metric>> {
    let (_upstream, address) = upstream::start_http_server(machine, 10, false)?;
    let workload = Workload::new_call(CallMode::Direct, 0);
    let mut metrics = Vec::new();
    for (token_count, name) in
        [(1, "a session, 2,000 on one token"), (SESSION_COUNT, "a session with its own token")]
    {
        let hub = Hub::start_with_upstream(machine, address, hub::NO_SPOOLING)?;
        let tokens = hub.create_tokens(token_count)?;
        let usage = measure_session_memory(&hub.process, &hub.get_url(), &tokens, &workload).await?;
        hub.check_call_count(SESSION_COUNT as u64 + 1)?;
        if token_count == 1 {
            metrics.push(
                Metric::from_bytes("idle, after one call", usage.idle_bytes).with_goal(16.0 * MB as f64),
            );
        }
        metrics.push(Metric::from_bytes(name, usage.bytes_per_session).with_goal(15.0 * KB as f64));
    }
    Ok(metrics)
}

/// Opens one session and then `SESSION_COUNT` more, each with one call, and compares the RSS of `gateway`.
pub async fn measure_session_memory(
    gateway: &Process,
    url: &str,
    tokens: &[String],
    workload: &Workload,
) -> Result<MemoryUsage> {
    let connect_and_call = async |token| {
        let (mut client, id) = (McpClient::connect_with_session(url, token).await?, allocate_request_id());
        let request = workload.format_request(id);
        let response = tokio::time::timeout(REQUEST_TIMEOUT, client.send_raw_request(&request)).await??;
        workload.check_response(id, response)?;
        anyhow::Ok(client)
    };
    let mut clients = vec![connect_and_call(&tokens[0]).await?];
    let idle_bytes = gateway.read_rss_bytes()?;
    for token in tokens.iter().cycle().take(SESSION_COUNT) {
        clients.push(connect_and_call(token).await?);
    }
    let bytes_per_session = (gateway.read_rss_bytes()? - idle_bytes) / SESSION_COUNT as f64;
    Ok(MemoryUsage { idle_bytes, bytes_per_session })
}
