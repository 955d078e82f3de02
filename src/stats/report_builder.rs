//! Builds a report by adding up the stored rows by server, tool, agent and time.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::history::{Grouping, ReportWindow, UsageHistory};
use super::query::StatsQuery;
use super::report::{ContextSavings, ReportRow, StatsReport, Timeline, TimelinePoint, estimate_tokens};
use super::usage::{EncodedUsage, GATEWAY_SERVER, Usage, UsageKey};
use crate::clock::{DAY, HOUR, MINUTE, Seconds};
use crate::store;

const MAX_TIMELINE_POINTS: u64 = 100;
const MAX_TREND_SLOTS: usize = 12;
/// The intervals that a timeline's points may have.
const TIMELINE_STEPS: [Seconds; 8] = [MINUTE, 2 * MINUTE, HOUR, 2 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY];

impl StatsReport {
    /// Blocks on the store. A `query` that has an `owner` must also have an `agent`.
    pub fn from_history(history: &UsageHistory, query: &StatsQuery, now: Seconds) -> store::Result<Self> {
        let window = history.select_window(query.since, now)?;
        let mut builder = ReportBuilder::new(window, now);
        history.visit_rows(window, query.agent.as_deref(), |grouping, period_start, key, usage| {
            if query.matches_key(key) {
                builder.add_row(grouping, period_start, key, usage);
            }
        })?;
        Ok(builder.into_report(query))
    }
}

struct ReportBuilder {
    start: Seconds,
    step: Seconds,
    points: Vec<(UsageAggregate, ContextSavings)>,
    points_per_slot: usize,
    context: ContextSavings,
    /// By server and tool name.
    tools: HashMap<Arc<str>, HashMap<Arc<str>, UsageAggregate>>,
    /// Each agent's usage, and the servers that it called.
    agents: HashMap<Arc<str>, (UsageAggregate, HashSet<Arc<str>>)>,
}

impl ReportBuilder {
    fn new(window: ReportWindow, now: Seconds) -> Self {
        let duration = now - window.start;
        let is_suitable =
            |step: &Seconds| *step >= window.get_resolution() && duration / step < MAX_TIMELINE_POINTS;
        let step =
            TIMELINE_STEPS.into_iter().find(is_suitable).unwrap_or(TIMELINE_STEPS[TIMELINE_STEPS.len() - 1]);
        let point_count = (duration / step + 1) as usize;
        Self {
            start: window.start,
            step,
            points: std::iter::repeat_with(Default::default).take(point_count).collect(),
            points_per_slot: point_count.div_ceil(MAX_TREND_SLOTS),
            context: ContextSavings::default(),
            tools: HashMap::default(),
            agents: HashMap::default(),
        }
    }

    fn add_row(
        &mut self,
        grouping: Grouping,
        period_start: Seconds,
        key: &UsageKey<&str>,
        usage: &EncodedUsage<&[u8]>,
    ) {
        // After the clock has been set back, some rows are in the future.
        let point_index = (((period_start - self.start) / self.step) as usize).min(self.points.len() - 1);
        let slot_index = point_index / self.points_per_slot;
        let is_upstream = key.server != GATEWAY_SERVER;
        if grouping != Grouping::ByAgent {
            let (point_aggregate, point_context) = &mut self.points[point_index];
            point_context.add_counts(key, &usage.counts);
            self.context.add_counts(key, &usage.counts);
            if is_upstream {
                point_aggregate.add_usage(usage, 0);
            }
            if !key.is_list() {
                update_entry(&mut self.tools, key.server, |server_tools| {
                    update_entry(server_tools, key.tool, |aggregate| aggregate.add_usage(usage, slot_index))
                });
            }
        }
        if grouping != Grouping::ByTool && is_upstream {
            update_entry(&mut self.agents, key.agent, |(aggregate, called_servers)| {
                aggregate.add_usage(usage, slot_index);
                if usage.counts.calls > 0 && !called_servers.contains(key.server) {
                    called_servers.insert(key.server.into());
                }
            });
        }
    }

    fn into_report(self, query: &StatsQuery) -> StatsReport {
        let slot_count = self.points.len().div_ceil(self.points_per_slot);
        let (mut servers, mut tools, mut meta_tools) = (Vec::new(), Vec::new(), Vec::new());
        let mut totals = UsageAggregate::default();
        for (server, server_tools) in &self.tools {
            if **server == *GATEWAY_SERVER {
                meta_tools.extend(
                    server_tools.iter().map(|(name, aggregate)| aggregate.build_row(name, slot_count)),
                );
                continue;
            }
            let mut server_total = UsageAggregate::default();
            for (name, aggregate) in server_tools {
                tools.push(ReportRow { server: server.to_string(), ..aggregate.build_row(name, slot_count) });
                server_total.merge_aggregate(aggregate);
            }
            servers.push(server_total.build_row(server, slot_count));
            totals.merge_aggregate(&server_total);
        }
        let (mut agents, mut called_servers_by_agent) = (Vec::new(), HashMap::default());
        for (name, (aggregate, called_servers)) in self.agents {
            agents.push(aggregate.build_row(&name, slot_count));
            called_servers_by_agent.insert(name, called_servers);
        }
        let points = self
            .points
            .into_iter()
            .map(|(aggregate, context)| TimelinePoint { line: aggregate.build_row("", 0), context });
        StatsReport {
            totals: totals.build_row("", slot_count),
            servers: sort_by_call_count(servers),
            tools: sort_by_call_count(tools),
            agents: sort_by_call_count(agents),
            meta_tools: sort_by_call_count(meta_tools),
            context: query.server.is_none().then_some(self.context),
            timeline: Timeline { start: self.start, step: self.step, points: points.collect() },
            advice: Vec::new(),
            called_servers_by_agent,
        }
    }
}

/// The sum of the stored rows that make up one row of the report.
#[derive(Default)]
struct UsageAggregate {
    usage: Usage,
    /// The number of calls in each slot of the report's time range.
    trend: [u64; MAX_TREND_SLOTS],
}

impl UsageAggregate {
    fn add_usage(&mut self, usage: &EncodedUsage<&[u8]>, slot_index: usize) {
        self.usage.merge_encoded(usage);
        self.trend[slot_index] += usage.counts.calls;
    }

    fn merge_aggregate(&mut self, other: &Self) {
        self.usage.merge_usage(&other.usage);
        for (call_count, other_call_count) in self.trend.iter_mut().zip(other.trend) {
            *call_count += other_call_count;
        }
    }

    fn build_row(&self, name: &str, slot_count: usize) -> ReportRow {
        let [p50_ms, p95_ms, p99_ms] = self.usage.latencies.get_quantiles_ms([0.5, 0.95, 0.99]);
        ReportRow {
            name: name.into(),
            server: String::new(),
            counts: self.usage.counts,
            p50_ms,
            p95_ms,
            p99_ms,
            estimated_tokens: estimate_tokens(self.usage.counts.get_delivered_bytes()),
            definition_bytes: None,
            trend: self.trend[..slot_count].to_vec(),
        }
    }
}

/// Applies `update` to the entry `name` of `map`. Copies `name` only if the entry is new.
fn update_entry<T: Default>(map: &mut HashMap<Arc<str>, T>, name: &str, update: impl FnOnce(&mut T)) {
    match map.get_mut(name) {
        Some(value) => update(value),
        None => update(map.entry(name.into()).or_default()),
    }
}

/// Most calls first, and then by server and name.
fn sort_by_call_count(mut rows: Vec<ReportRow>) -> Vec<ReportRow> {
    rows.sort_by(|left, right| {
        let by_name = || (&left.server, &left.name).cmp(&(&right.server, &right.name));
        right.counts.calls.cmp(&left.counts.calls).then_with(by_name)
    });
    rows
}
