//! The state of each list as a client last received it.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::digest::Digest;
use crate::view::{ListDigests, ListType};

#[derive(Default)]
pub(super) struct SentListDigests {
    /// By `ListType`. `None` for a list that the client has not received.
    pub digests: Mutex<[Option<Digest>; 3]>,
    /// Notified when a list was sent from a view that was outdated already.
    pub sent_outdated_list: Notify,
}

impl SentListDigests {
    pub fn from_digests(digests: ListDigests) -> Self {
        Self { digests: digests.map(Some).into(), sent_outdated_list: Notify::new() }
    }

    pub fn set_digest(&self, list_type: ListType, digests: &ListDigests) {
        self.digests.lock()[list_type as usize] = Some(digests[list_type as usize]);
    }
}
