//! Generates load. Each client sends its next request after the previous response, or at a fixed rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

use crate::client::{McpClient, REQUEST_TIMEOUT, allocate_request_id};
use crate::process::Process;
use crate::workload::Workload;

pub struct LoadGenerator {
    clients: Vec<McpClient>,
    workload: Arc<Workload>,
    /// The total of all rounds, including their warm-up requests.
    pub request_count: u64,
}

pub struct RoundMetrics {
    pub calls_per_second: f64,
    pub p99_latency: Duration,
    pub cpu_per_call: Duration,
    pub proxy_cpu_per_call: Duration,
}

impl LoadGenerator {
    pub fn new(clients: Vec<McpClient>, workload: Workload) -> Self {
        Self { clients, workload: Arc::new(workload), request_count: 0 }
    }

    /// Starts with a warm-up, since `gateway` may have closed its idle upstream connections between rounds.
    pub async fn measure_round(
        &mut self,
        duration: Duration,
        gateway: &Process,
        proxies: &[Process],
    ) -> Result<RoundMetrics> {
        self.run_clients(duration / 4, None).await?;
        let proxy_snapshots = proxies.iter().map(Process::read_cpu_snapshot).collect::<Result<Vec<_>>>()?;
        let (gateway_snapshot, start_time) = (gateway.read_cpu_snapshot()?, Instant::now());
        let latencies = self.run_clients(duration, None).await?;
        let (elapsed, cpu_time) = (start_time.elapsed(), gateway.read_cpu_time_since(&gateway_snapshot)?);
        let proxy_cpu_times =
            proxies.iter().zip(&proxy_snapshots).map(|(proxy, snapshot)| proxy.read_cpu_time_since(snapshot));
        let call_count = latencies.len() as f64;
        Ok(RoundMetrics {
            calls_per_second: call_count / elapsed.as_secs_f64(),
            p99_latency: Duration::from_nanos(latencies.value_at_quantile(0.99)),
            cpu_per_call: cpu_time.div_f64(call_count),
            proxy_cpu_per_call: proxy_cpu_times.sum::<Result<Duration>>()?.div_f64(call_count),
        })
    }

    /// Returns the p99 latency at `calls_per_second` in total, distributed round-robin over the clients.
    pub async fn measure_p99_at_rate(
        &mut self,
        calls_per_second: f64,
        duration: Duration,
    ) -> Result<Duration> {
        let latencies =
            self.run_clients(duration, Some(Duration::from_secs_f64(1.0 / calls_per_second))).await?;
        Ok(Duration::from_nanos(latencies.value_at_quantile(0.99)))
    }

    /// Returns the latencies in nanoseconds. `interval` is the time between requests, across all clients.
    async fn run_clients(
        &mut self,
        duration: Duration,
        interval: Option<Duration>,
    ) -> Result<Histogram<u64>> {
        let (start_time, client_count) = (Instant::now(), self.clients.len() as u32);
        let end_time = start_time + duration;
        let build_schedule = |client_index| {
            interval.map(|interval| RequestSchedule {
                next_send_time: start_time + interval * client_index,
                period: interval * client_count,
            })
        };
        let tasks: JoinSet<_> = self
            .clients
            .drain(..)
            .zip(0..)
            .map(|(client, index)| {
                repeat_request(client, self.workload.clone(), end_time, build_schedule(index))
            })
            .collect();
        let results =
            tokio::time::timeout(duration + REQUEST_TIMEOUT, tasks.join_all()).await.with_context(|| {
                format!("a request was still pending {REQUEST_TIMEOUT:?} after the round ended")
            })?;
        let mut histogram = Histogram::new(3)?;
        for result in results {
            let (client, latencies) = result?;
            self.clients.push(client);
            latencies.into_iter().try_for_each(|nanos| histogram.record(nanos))?;
        }
        self.request_count += histogram.len();
        Ok(histogram)
    }
}

struct RequestSchedule {
    next_send_time: Instant,
    period: Duration,
}

/// Sends requests until `end_time`, and returns `client` with each request's latency in nanoseconds.
async fn repeat_request(
    mut client: McpClient,
    workload: Arc<Workload>,
    end_time: Instant,
    mut schedule: Option<RequestSchedule>,
) -> Result<(McpClient, Vec<u64>)> {
    let (mut latencies, mut last_latency) = (Vec::new(), Duration::ZERO);
    loop {
        // Corrects for coordinated omission: a response slower than `period` delays the next request, and
        // that delay counts toward the next request's latency.
        let mut queueing_delay = Duration::ZERO;
        if let Some(schedule) = &mut schedule {
            queueing_delay = last_latency.saturating_sub(schedule.period);
            if schedule.next_send_time > Instant::now() {
                tokio::time::sleep_until(schedule.next_send_time.into()).await;
            }
            schedule.next_send_time += schedule.period;
        }
        let id = allocate_request_id();
        let (request, send_time) = (workload.format_request(id), Instant::now());
        let response = client.send_raw_request(&request).await?;
        let receive_time = Instant::now();
        workload.check_response(id, response)?;
        last_latency = receive_time - send_time + queueing_delay;
        latencies.push(last_latency.as_nanos() as u64);
        let is_schedule_complete =
            schedule.as_ref().is_some_and(|schedule| schedule.next_send_time >= end_time);
        if receive_time >= end_time || is_schedule_complete {
            return Ok((client, latencies));
        }
    }
}
