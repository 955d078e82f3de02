//! Sends change notifications to a client, in either protocol generation.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::protocol::{Json, Notification, Object, meta};
use crate::proxy::RequestContext;
use crate::upstream::ClientHandle;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct NotificationSender<'a> {
    pub request: &'a RequestContext,
    /// The id of the client's `subscriptions/listen` request. `None` for a client that uses the handshake.
    pub subscription_id: Option<&'a Json>,
}

impl NotificationSender<'_> {
    pub fn send_notification(&self, method: &str, params: Object) {
        let params_meta = params
            .get_object("_meta")
            .unwrap_or_default()
            .with_changes(&[(meta::SUBSCRIPTION_ID, self.subscription_id)]);
        let params =
            params.with_changes(&[("_meta", (!params_meta.is_empty()).then(|| params_meta.as_json()))]);
        let notification = Notification::new(method, params);
        if self.subscription_id.is_none() {
            self.request.client.forward_notification(&notification);
            return;
        }
        // A server can send these at any rate, so a client that is far behind does not get them.
        let is_droppable = method.starts_with("notifications/resources/") || method == "notifications/tasks";
        if !(is_droppable && self.request.send_queue.is_backed_up()) {
            self.request.send_queue.send_message(notification.to_bytes());
        }
    }
}

/// The delays between attempts to reach a server on behalf of a listening client. Each is `factor` times the last.
pub(super) fn create_retry_delays(factor: f32) -> impl FnMut() -> Duration {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(MIN_RETRY_DELAY)
        .with_max_delay(MAX_RETRY_DELAY)
        .with_factor(factor);
    let mut delays = backoff.without_max_times().build();
    move || delays.next().unwrap_or(MAX_RETRY_DELAY)
}
