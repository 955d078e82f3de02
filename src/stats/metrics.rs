//! This process's metrics in Prometheus's text format. Labels are servers and outcomes only, so the
//! config bounds them.
//!
//! Counters are named in full and their samples written as gauges' are. The library would put `_total` on
//! the samples alone, as OpenMetrics has it, and `promtool` then finds no help for them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::stats_store::StatsStore;
use super::usage::{Usage, UsageCounts};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Upper bounds, in seconds.
const BUCKET_BOUNDS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, f64::MAX];

/// Name, help text and value.
type CounterDefinition = (&'static str, &'static str, fn(&UsageCounts) -> u64);

const COUNTERS: [CounterDefinition; 4] = [
    ("mcphub_refusals_total", "Calls that policy or a limit refused.", |counts| counts.refusals),
    ("mcphub_argument_bytes_total", "Bytes of arguments sent to servers.", |counts| counts.bytes_in),
    ("mcphub_result_bytes_total", "Bytes of results from servers.", |counts| counts.bytes_out),
    ("mcphub_spooled_bytes_total", "Bytes of results kept out of agents' context.", |counts| {
        counts.bytes_kept_out
    }),
];

#[derive(Debug, Default)]
pub struct MetricsSnapshot {
    /// Name, help and value.
    pub gauges: Vec<(&'static str, &'static str, usize)>,
    /// Each server's name, usage and number of running instances.
    servers: Vec<(String, Usage, Option<usize>)>,
}

impl MetricsSnapshot {
    pub fn add_server(&mut self, stats_store: &StatsStore, name: &str, instance_count: Option<usize>) {
        let usage = stats_store.get_running_total(name);
        self.servers.push((name.into(), usage, instance_count));
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut output) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut output, &registry).expect("writing to a string cannot fail");
        output
    }
}

impl Collector for MetricsSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let iter_servers = || {
            self.servers
                .iter()
                .map(|(name, usage, instance_count)| ([("server", name.as_str())], usage, instance_count))
        };
        let help = "Tool calls that have ended. Meta-tools are under the server mcphub.";
        let mut calls = encoder.encode_descriptor("mcphub_calls_total", help, None, MetricType::Counter)?;
        for ([server], Usage { counts, .. }, _) in iter_servers() {
            let done_count = counts.calls - counts.errors - counts.cancelled;
            for (outcome, count) in
                [("done", done_count), ("failed", counts.errors), ("cancelled", counts.cancelled)]
            {
                calls.encode_family(&[server, ("outcome", outcome)])?.encode_gauge(&(count as i64))?;
            }
        }
        for (name, help, value) in COUNTERS {
            let mut counter = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, usage, _) in iter_servers() {
                counter.encode_family(&labels)?.encode_gauge(&(value(&usage.counts) as i64))?;
            }
        }
        let help = "Time from a call's admission to its reply.";
        let mut durations =
            encoder.encode_descriptor("mcphub_call_duration_seconds", help, None, MetricType::Histogram)?;
        for (labels, usage, _) in iter_servers() {
            let (total_seconds, buckets) = count_by_bucket(usage);
            durations.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                total_seconds,
                usage.counts.calls,
                &buckets,
                None,
            )?;
        }
        let help = "Running processes of a server, or sessions with it.";
        let mut running =
            encoder.encode_descriptor("mcphub_server_instances", help, None, MetricType::Gauge)?;
        for (labels, instance_count) in
            iter_servers().filter_map(|(labels, _, instance_count)| Some((labels, (*instance_count)?)))
        {
            running.encode_family(&labels)?.encode_gauge(&(instance_count as i64))?;
        }
        self.gauges.iter().try_for_each(|(name, help, value)| {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(*value as i64))
        })
    }
}

/// Returns the total latency in seconds, and the upper bound and call count of each bucket.
fn count_by_bucket(usage: &Usage) -> (f64, [(f64, u64); BUCKET_BOUNDS.len()]) {
    let (mut total_seconds, mut buckets) = (0.0, BUCKET_BOUNDS.map(|bound| (bound, 0)));
    for (micros, count) in usage.latencies.list_buckets() {
        let seconds = micros as f64 / 1e6;
        total_seconds += seconds * count as f64;
        buckets[BUCKET_BOUNDS.partition_point(|bound| *bound < seconds)].1 += count;
    }
    (total_seconds, buckets)
}
