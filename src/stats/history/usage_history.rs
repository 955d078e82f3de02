//! Appends to, compacts and reads the usage table.

use foldhash::HashMap;

use super::keys::{
    BY_AGENT_PARTITION, BY_TOOL_PARTITION, BatchId, LEVEL_0_PARTITION, LEVELS, MARKER_PARTITION,
    UNGROUPED_PARTITIONS, decode_period_start, get_agent_partition, get_batch_range, get_pending_partition,
    get_period_range,
};
use super::rollup::roll_up_period;
use super::rows::{UsageRow, encode_row, stage_rows};
use crate::clock::Seconds;
use crate::stats::usage::{EncodedUsage, Usage, UsageKey};
use crate::store::{Result, Store, Table, TableBatch, tables};

/// Which fields of a row's key are set. The others are empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    /// `server` and `tool`.
    ByTool,
    /// `agent` and `server`.
    ByAgent,
    /// All of them.
    Ungrouped,
}

/// The part of the history that a report covers.
#[derive(Clone, Copy)]
pub struct ReportWindow {
    pub start: Seconds,
    level: usize,
}

impl ReportWindow {
    /// The length of its periods.
    pub fn get_resolution(self) -> Seconds {
        LEVELS[self.level].period_length
    }
}

/// Every method blocks on the store.
pub struct UsageHistory {
    store: Store,
    table: Table<Vec<UsageRow>>,
}

impl UsageHistory {
    pub fn open_tables(store: &Store) -> Self {
        Self { store: store.clone(), table: store.open_table(tables::USAGE) }
    }

    pub fn append_usage(&self, now: Seconds, usage_by_key: &HashMap<UsageKey, Usage>) -> Result<()> {
        self.append_batch(BatchId::generate_for(now), usage_by_key)
    }

    /// Repeating it with the same arguments overwrites the same records, so a failed write can be retried.
    pub(in crate::stats) fn append_batch(
        &self,
        batch_id: BatchId,
        usage_by_key: &HashMap<UsageKey, Usage>,
    ) -> Result<()> {
        let mut batch = TableBatch::default();
        stage_rows(
            &mut batch,
            &batch_id.encode_key_prefix(0, LEVEL_0_PARTITION),
            usage_by_key.iter().map(encode_row),
        );
        self.table.apply_batch(batch)
    }

    /// Rolls up the periods that have ended before `now`, and removes the expired ones. Does nothing while a report
    /// or an export is reading the table.
    pub fn compact_history(&self, now: Seconds) -> Result<()> {
        let Some(_rollup_lock) = self.store.try_acquire_lock(tables::USAGE_LOCK_NAME)? else { return Ok(()) };
        for level in 0..LEVELS.len() - 1 {
            self.roll_up_level(level, now)?;
        }
        for level in 1..LEVELS.len() {
            self.remove_expired_periods(level, now)?;
        }
        self.store.sync_writes()
    }

    /// Selects the finest level that reaches back to `since`, or to the first usage if that is later.
    pub fn select_window(&self, mut since: Seconds, now: Seconds) -> Result<ReportWindow> {
        let mut level = LEVELS.len() - 1;
        loop {
            let mut first_usage = self.get_first_start(level, BY_TOOL_PARTITION)?.unwrap_or(now);
            for finer_level in 0..level {
                let first_pending = self.get_first_start(finer_level, get_pending_partition(finer_level))?;
                first_usage = first_usage.min(first_pending.unwrap_or(now));
            }
            since = since.max(first_usage).min(now);
            if level == 1 || now - since > LEVELS[level - 1].retention {
                return Ok(ReportWindow { start: since - since % LEVELS[level].period_length, level });
            }
            level -= 1;
        }
    }

    /// Calls `visit` with each row of `window` and the start of its period. A call is counted either in one ungrouped
    /// row, or in one row of each other grouping. With an `agent`, all rows are ungrouped, and some are other agents'.
    pub(in crate::stats) fn visit_rows(
        &self,
        window: ReportWindow,
        agent: Option<&str>,
        mut visit: impl FnMut(Grouping, Seconds, &UsageKey<&str>, &EncodedUsage<&[u8]>),
    ) -> Result<()> {
        let _rollup_lock = self.store.acquire_lock(tables::USAGE_LOCK_NAME)?;
        let partitions = match agent {
            Some(agent) => vec![(get_agent_partition(agent), Grouping::Ungrouped)],
            None => vec![(BY_TOOL_PARTITION, Grouping::ByTool), (BY_AGENT_PARTITION, Grouping::ByAgent)],
        };
        let get_window_range =
            |level, partition| get_period_range(level, partition, window.start..Seconds::MAX);
        let mut ranges = vec![(get_window_range(0, LEVEL_0_PARTITION), Grouping::Ungrouped)];
        for &(partition, grouping) in &partitions {
            ranges.push((get_window_range(window.level, partition), grouping));
        }
        for finer_level in 1..window.level {
            for marker_key in self.table.scan_keys(get_window_range(finer_level, MARKER_PARTITION)) {
                let marker_key = marker_key?;
                for &(partition, grouping) in &partitions {
                    ranges.push((get_batch_range(&marker_key, partition), grouping));
                }
            }
        }
        for (range, grouping) in ranges {
            for entry in self.table.scan_encoded(range) {
                let (record_key, record) = entry?;
                let rows: Vec<(UsageKey<&str>, EncodedUsage<&[u8]>)> = record.decode_borrowed()?;
                for (key, usage) in &rows {
                    visit(grouping, decode_period_start(&record_key), key, usage);
                }
            }
        }
        Ok(())
    }

    /// Rolls up the batches of `level` whose period at the next level has ended.
    fn roll_up_level(&self, level: usize, now: Seconds) -> Result<()> {
        let period_length = LEVELS[level + 1].period_length;
        while let Some(first_pending) = self.get_first_start(level, get_pending_partition(level))? {
            let period_start = first_pending - first_pending % period_length;
            if period_start + period_length > now {
                break;
            }
            roll_up_period(&self.table, level, period_start..period_start + period_length)?;
        }
        Ok(())
    }

    fn remove_expired_periods(&self, level: usize, now: Seconds) -> Result<()> {
        let cutoff = now.saturating_sub(LEVELS[level].retention + LEVELS[level].period_length);
        if self.get_first_start(level, BY_TOOL_PARTITION)?.is_some_and(|start| start < cutoff) {
            // The partition that the condition reads comes last, so that an interrupted removal is resumed.
            for partition in UNGROUPED_PARTITIONS.chain([BY_AGENT_PARTITION, BY_TOOL_PARTITION]) {
                self.table.remove_range(get_period_range(level, partition, 0..cutoff))?;
            }
        }
        Ok(())
    }

    /// The start of the earliest period in `partition` of `level`.
    fn get_first_start(&self, level: usize, partition: u8) -> Result<Option<Seconds>> {
        let first_record =
            self.table.get_first_record(get_period_range(level, partition, 0..Seconds::MAX))?;
        Ok(first_record.map(|(key, _)| decode_period_start(&key)))
    }
}
