//! Remembers which server returned a URI that no catalog lists.

use foldhash::HashMap;

use crate::config::ServerName;

/// The cache holds between one and two times this many bytes.
const GENERATION_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct UriOwnerCache {
    recent: HashMap<String, ServerName>,
    older: HashMap<String, ServerName>,
    recent_bytes: usize,
}

impl UriOwnerCache {
    pub fn get_owner(&self, uri: &str) -> Option<ServerName> {
        self.recent.get(uri).or_else(|| self.older.get(uri)).cloned()
    }

    pub fn insert_owner(&mut self, uri: &str, server: &ServerName) {
        self.recent_bytes += uri.len() + ENTRY_OVERHEAD_BYTES;
        if self.recent_bytes > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent.insert(uri.into(), server.clone());
    }
}
