//! The usage record of one call in progress.

use std::sync::Arc;
use std::time::Instant;

use super::state::ProxyState;
use crate::stats::{CallOutcome, CallSample, UsageKey};

/// Reports its call at most once. If it is dropped while started, it reports the call as cancelled.
pub(super) struct CallRecord {
    proxy: Arc<ProxyState>,
    started_call: Option<StartedCall>,
}

struct StartedCall {
    key: UsageKey,
    started_at: Instant,
    argument_bytes: usize,
    is_indirect: bool,
}

impl CallRecord {
    pub fn new(proxy: &Arc<ProxyState>) -> Self {
        Self { proxy: proxy.clone(), started_call: None }
    }

    /// Starts the latency measurement. `is_indirect` is true for a call through `call_tool`.
    pub fn start_call(&mut self, key: UsageKey, argument_bytes: usize, is_indirect: bool) {
        self.started_call =
            Some(StartedCall { key, started_at: Instant::now(), argument_bytes, is_indirect });
    }

    pub fn is_started(&self) -> bool {
        self.started_call.is_some()
    }

    /// Reports `sample`, completed with what this record has measured. Does nothing unless it is started.
    pub fn finish_call(&mut self, sample: CallSample) {
        if let Some(StartedCall { key, started_at, argument_bytes, is_indirect }) = self.started_call.take() {
            let now = Instant::now();
            let sample =
                CallSample { latency: now - started_at, bytes_in: argument_bytes, is_indirect, ..sample };
            self.proxy.stats.record_call(now, key, sample);
        }
    }

    pub fn discard_call(&mut self) {
        self.started_call = None;
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        self.finish_call(CallSample { outcome: CallOutcome::Cancelled, ..CallSample::default() });
    }
}
