//! A client's running requests, indexed by id for cancellation.

use std::collections::BTreeMap;

use futures_util::future::AbortHandle;

use crate::protocol::Json;

/// Orders requests by id and then by arrival, since a client may use one id twice.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestKey {
    canonical_id: Json,
    sequence_number: u64,
}

#[derive(Default)]
pub(super) struct InFlightRequests {
    abort_handles: BTreeMap<RequestKey, AbortHandle>,
    last_sequence_number: u64,
}

impl InFlightRequests {
    pub fn insert_request(&mut self, id: &Json, handle: AbortHandle) -> RequestKey {
        self.last_sequence_number += 1;
        let key =
            RequestKey { canonical_id: id.to_canonical_id(), sequence_number: self.last_sequence_number };
        self.abort_handles.insert(key.clone(), handle);
        key
    }

    pub fn remove_request(&mut self, key: &RequestKey) -> Option<AbortHandle> {
        let handle = self.abort_handles.remove(key);
        if self.abort_handles.is_empty() {
            // Frees the root node, which every idle session would otherwise retain.
            self.abort_handles.clear();
        }
        handle
    }

    /// Aborts the oldest request with this `id`, in logarithmic time.
    pub fn cancel_request(&mut self, id: &Json) {
        let lower_bound = RequestKey { canonical_id: id.to_canonical_id(), sequence_number: 0 };
        if let Some((key, _)) = self.abort_handles.range(&lower_bound..).next()
            && key.canonical_id == lower_bound.canonical_id
            && let Some(handle) = self.remove_request(&key.clone())
        {
            handle.abort();
        }
    }

    pub fn cancel_all(&self) {
        self.abort_handles.values().for_each(AbortHandle::abort);
    }

    pub fn is_empty(&self) -> bool {
        self.abort_handles.is_empty()
    }
}
