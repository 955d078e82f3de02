//! The tables that the stats writer fills, and this process's totals.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::history::UsageHistory;
use super::recent::RecentCalls;
use super::usage::{Usage, UsageKey};
use crate::clock;
use crate::store::audit::AuditLog;
use crate::store::{Result, Store};

pub struct StatsStore {
    pub(super) store: Store,
    pub history: UsageHistory,
    pub recent: RecentCalls,
    pub audit: AuditLog,
    /// By server, since this process started.
    running_totals: Mutex<HashMap<Arc<str>, Usage>>,
}

impl StatsStore {
    pub fn open_store(store: &Store) -> Self {
        Self {
            store: store.clone(),
            history: UsageHistory::open_tables(store),
            recent: RecentCalls::open_table(store),
            audit: AuditLog::open_log(store),
            running_totals: Mutex::default(),
        }
    }

    pub(super) fn get_running_total(&self, server: &str) -> Usage {
        self.running_totals.lock().get(server).cloned().unwrap_or_default()
    }

    pub(super) fn update_running_totals(&self, usage_by_key: &HashMap<UsageKey, Usage>) {
        let mut totals = self.running_totals.lock();
        for (key, usage) in usage_by_key.iter().filter(|(key, _)| !key.is_list()) {
            totals.entry(key.server.clone()).or_default().merge_usage(usage);
        }
    }

    /// Rolls up usage and removes old records. Each step runs even if an earlier one fails.
    pub(super) fn compact_tables(&self) -> Result<()> {
        let outcomes = [
            self.recent.remove_old_calls(),
            self.audit.remove_old_entries(),
            self.history.compact_history(clock::get_unix_seconds()),
        ];
        outcomes.into_iter().collect()
    }
}
