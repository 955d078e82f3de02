//! What the method handlers keep for one client.

use std::sync::Arc;

use foldhash::HashMap;
use tokio_util::task::AbortOnDropHandle;

use super::in_flight::InFlightRequests;
use super::sent_lists::SentListDigests;

#[derive(Default)]
pub(super) struct ClientState {
    pub in_flight: InFlightRequests,
    /// By URI: the tasks that forward the updates for `resources/subscribe`.
    pub subscriptions: HashMap<String, AbortOnDropHandle<()>>,
    /// Only for a client that uses the handshake.
    pub sent_lists: Option<Arc<SentListDigests>>,
    /// The task that notifies such a client of changed lists.
    pub list_watcher: Option<AbortOnDropHandle<()>>,
    /// A client holds one tool list at a time, so only its first counts in usage reports.
    pub has_listed_tools: bool,
}
