//! Implements the engine's operations on two sled databases.
//!
//! Stored results have a database of their own in the subdirectory `spool`. So they can be compacted, or fail,
//! without delaying tokens and usage.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::database::{self, Database};
use super::record_file::RecordFile;
use super::reserve::DiskReserve;
use super::staging::{self, StagingDirectory};
use super::{compaction, layout};
use crate::store::engine::{
    ALL_KEYS, Changes, Engine, EngineLockGuard, KeyRange, KeyValue, RawRecord, ScanOrder, TableRange,
    WriteBatch, WritePriority,
};
use crate::store::error::{Result, StoreError};
use crate::store::migrations::sled_format_1;
use crate::store::tables::RESULTS_TABLE_PREFIX;

const RESULTS_DIRECTORY: &str = "spool";
const RANGES_PER_COMMIT: usize = 64;

pub struct SledEngine {
    main: Database,
    results: Database,
    reserve: Arc<DiskReserve>,
    /// Held during a compaction or an import, since they share the staging directory.
    rewrite_lock: Mutex<()>,
}

impl SledEngine {
    /// The caller must be the only process that uses `directory`.
    pub fn open_engine(directory: &Path) -> Result<Self> {
        let reserve = Arc::new(DiskReserve::open_reserve(directory)?);
        let engine = Self {
            main: Database::new(directory.into(), reserve.clone()),
            results: Database::new(directory.join(RESULTS_DIRECTORY), reserve.clone()),
            reserve,
            rewrite_lock: Mutex::default(),
        };
        for database in engine.list_databases() {
            staging::discard_uncommitted_files(&database.directory)?;
        }
        let main_database = database::open_sled(directory, &engine.reserve)?;
        if sled_format_1::is_format_1(&main_database) {
            match engine.replace_contents(&mut sled_format_1::read_records(&main_database, directory)?) {
                Err(StoreError::DiskFull) => return Err(StoreError::NoSpaceForUpgrade(directory.into())),
                outcome => outcome?,
            }
        } else {
            engine.main.set_file(RecordFile::from_database(main_database, directory)?);
        }
        for database in engine.list_databases() {
            database.run_read(|_| Ok(()))?;
        }
        // Maintenance repeats this, and the store works without a reserve.
        let _ = engine.reserve.refill_reserve();
        Ok(engine)
    }

    fn list_databases(&self) -> [&Database; 2] {
        [&self.main, &self.results]
    }

    fn get_database(&self, table: &str) -> &Database {
        if table.starts_with(RESULTS_TABLE_PREFIX) { &self.results } else { &self.main }
    }
}

impl Engine for SledEngine {
    fn get_value(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.get_database(table).run_read(|file| file.get_value(&layout::encode_record_key(table, key)))
    }

    fn scan_range(
        &self,
        table: &str,
        keys: &KeyRange,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<KeyValue>> {
        let record_keys = layout::encode_range(table, keys);
        let mut entries =
            self.get_database(table).run_read(|file| file.scan_range(&record_keys, order, limit))?;
        for (record_key, _) in &mut entries {
            *record_key = layout::split_record_key(record_key).1.to_vec();
        }
        Ok(entries)
    }

    fn list_tables(&self) -> Result<Vec<String>> {
        let mut tables = Vec::new();
        for database in self.list_databases() {
            let mut remaining_keys = layout::get_full_range();
            while let Some((record_key, _)) =
                database.run_read(|file| file.scan_range(&remaining_keys, ScanOrder::Forward, 1))?.pop()
            {
                let table = String::from_utf8_lossy(layout::split_record_key(&record_key).0).into_owned();
                remaining_keys.start = layout::encode_range(&table, &ALL_KEYS).end;
                tables.push(table);
            }
        }
        Ok(tables)
    }

    fn apply_batch(&self, batch: WriteBatch) -> Result<()> {
        let mut tables = batch.changes.keys().chain(batch.removed_ranges.iter().map(|range| &range.table));
        let Some(database) = tables.next().map(|table| self.get_database(table)) else { return Ok(()) };
        assert!(
            tables.all(|table| std::ptr::eq(self.get_database(table), database)),
            "a batch mixes the tables of stored results with other tables"
        );
        let mut changes = Changes::new();
        for (table, table_changes) in batch.changes {
            changes.extend(
                table_changes.into_iter().map(|(key, value)| (layout::encode_record_key(table, &key), value)),
            );
        }
        let byte_count = changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
        self.reserve.ensure_space(byte_count.sum::<usize>() as u64, batch.priority)?;
        database.run_write(|file| {
            file.commit_changes(&encode_ranges(&batch.removed_ranges), changes)?;
            if batch.is_durable { file.sync_commits() } else { Ok(()) }
        })
    }

    fn sync_writes(&self) -> Result<()> {
        self.main.run_write(RecordFile::sync_commits)
    }

    fn erase_ranges(&self, ranges: &[TableRange]) -> Result<()> {
        let _rewrite_guard = self.rewrite_lock.lock();
        let record_ranges = encode_ranges(ranges);
        let Err(compaction_error) = compaction::compact_database(&self.results, &record_ranges) else {
            return Ok(());
        };
        // Without space for a copy of the remaining results, remove the records now and compact later.
        for chunk in record_ranges.chunks(RANGES_PER_COMMIT) {
            self.reserve.ensure_space(0, WritePriority::Normal)?;
            self.results.run_write(|file| file.commit_changes(chunk, Changes::new()))?;
        }
        self.results.run_write(|file| file.commit_counters(|counters| counters.is_erasure_due = true))?;
        Err(compaction_error)
    }

    fn replace_contents(&self, records: &mut dyn Iterator<Item = Result<RawRecord>>) -> Result<()> {
        let _rewrite_guard = self.rewrite_lock.lock();
        self.reserve.ensure_space(0, WritePriority::Urgent)?;
        let staging = StagingDirectory::create_directory(&self.main.directory)?;
        let main_file = RecordFile::create_file(&staging.get_path())?;
        let results_file = RecordFile::create_file(&staging.get_path().join(RESULTS_DIRECTORY))?;
        for record in records {
            let RawRecord { table, key, value } = record?;
            self.reserve.ensure_space(value.len() as u64, WritePriority::Urgent)?;
            let file = if table.starts_with(RESULTS_TABLE_PREFIX) { &results_file } else { &main_file };
            file.load_record(&layout::encode_record_key(&table, &key), Some(&value))?;
        }
        results_file.commit_counters(|_| ())?;
        self.results.close_database();
        self.main.replace_file(staging, main_file, |_, main_file| main_file.commit_counters(|_| ()))
    }

    fn check_free_space(&self, byte_count: u64) -> Result<()> {
        self.reserve.ensure_space(byte_count, WritePriority::Normal)
    }

    fn find_failure(&self) -> Option<String> {
        let space_failure = self.check_free_space(0).err().map(|error| error.to_string());
        space_failure.or_else(|| self.list_databases().into_iter().find_map(Database::get_write_failure))
    }

    fn run_maintenance(&self) -> Result<()> {
        let _rewrite_guard = self.rewrite_lock.lock();
        let maintain_database =
            |database: &Database| database.probe_after_failure().and(compaction::compact_if_needed(database));
        maintain_database(&self.results).and(maintain_database(&self.main)).and(self.reserve.refill_reserve())
    }

    /// No other process uses the store.
    fn try_lock(&self, _name: &str) -> Result<Option<EngineLockGuard>> {
        Ok(Some(Box::new(())))
    }
}

fn encode_ranges(ranges: &[TableRange]) -> Vec<KeyRange> {
    ranges.iter().map(|range| layout::encode_range(range.table, &range.keys)).collect()
}
