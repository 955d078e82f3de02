//! Merges the batches of one period into a batch of the next level.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::keys::{
    BY_AGENT_PARTITION, BY_TOOL_PARTITION, BatchId, LEVEL_0_PARTITION, LEVELS, MARKER_PARTITION,
    UNGROUPED_PARTITIONS, get_agent_partition, get_batch_range, get_period_range,
};
use super::rows::{UsageRow, encode_row, stage_rows};
use crate::clock::Seconds;
use crate::stats::usage::{Usage, UsageKey};
use crate::store::{Result, Table, TableBatch};

type UsageByKey = HashMap<UsageKey, Usage>;

/// Adds the pending batches of `level` in `period` to the next level, and atomically marks them as rolled up.
pub fn roll_up_period(table: &Table<Vec<UsageRow>>, level: usize, period: Range<Seconds>) -> Result<()> {
    let (mut batch, mut output) = (TableBatch::default(), GroupedRows::default());
    if level == 0 {
        let mut usage_by_key = UsageByKey::default();
        for record in table.scan_range(get_period_range(level, LEVEL_0_PARTITION, period.clone())) {
            let (key, rows) = record?;
            merge_rows(&mut usage_by_key, rows);
            batch.remove_record(key);
        }
        output.add_agents(&usage_by_key);
    } else {
        let marker_range = get_period_range(level, MARKER_PARTITION, period.clone());
        let marker_keys: Vec<_> = table.scan_keys(marker_range).collect::<Result<_>>()?;
        // One partition at a time, so that only a fraction of the agents have their histograms in memory.
        for partition in UNGROUPED_PARTITIONS {
            let mut usage_by_key = UsageByKey::default();
            for marker_key in &marker_keys {
                for record in table.scan_range(get_batch_range(marker_key, partition)) {
                    let (_, rows) = record?;
                    merge_rows(&mut usage_by_key, rows);
                }
            }
            output.add_agents(&usage_by_key);
        }
        for marker_key in marker_keys {
            batch.remove_record(marker_key);
        }
    }
    output.stage_batch(&mut batch, level + 1, BatchId::generate_for(period.start));
    table.apply_batch(batch)
}

fn merge_rows(usage_by_key: &mut UsageByKey, rows: Vec<UsageRow>) {
    for (key, usage) in rows {
        usage_by_key.entry(key).or_default().merge_encoded(&usage);
    }
}

/// One period's usage in all three groupings.
#[derive(Default)]
struct GroupedRows {
    /// The rows that are complete.
    rows_by_partition: BTreeMap<u8, Vec<UsageRow>>,
    usage_by_tool: UsageByKey,
}

impl GroupedRows {
    /// `usage_by_key` must hold all usage of the agents that it has.
    fn add_agents(&mut self, usage_by_key: &UsageByKey) {
        let mut usage_by_agent = UsageByKey::default();
        let empty_key = UsageKey::default();
        for (key, usage) in usage_by_key {
            let server_key = UsageKey { server: key.server.clone(), ..empty_key.clone() };
            let tool_key = UsageKey { tool: key.tool.clone(), ..server_key.clone() };
            let agent_key = UsageKey { agent: key.agent.clone(), ..server_key };
            self.usage_by_tool.entry(tool_key).or_default().merge_usage(usage);
            usage_by_agent.entry(agent_key).or_default().merge_usage(usage);
            self.rows_by_partition
                .entry(get_agent_partition(&key.agent))
                .or_default()
                .push(encode_row((key, usage)));
        }
        self.rows_by_partition
            .entry(BY_AGENT_PARTITION)
            .or_default()
            .extend(usage_by_agent.iter().map(encode_row));
    }

    fn stage_batch(self, batch: &mut TableBatch<Vec<UsageRow>>, level: usize, batch_id: BatchId) {
        let tool_rows = self.usage_by_tool.iter().map(encode_row);
        stage_rows(batch, &batch_id.encode_key_prefix(level, BY_TOOL_PARTITION), tool_rows);
        for (partition, rows) in self.rows_by_partition {
            stage_rows(batch, &batch_id.encode_key_prefix(level, partition), rows);
        }
        let has_next_level = level + 1 < LEVELS.len();
        if has_next_level {
            batch.put_record(batch_id.encode_key_prefix(level, MARKER_PARTITION), &Vec::new());
        }
    }
}
