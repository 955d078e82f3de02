//! Notifies a client when its tools, prompts or resources change.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::app_state::AppState;
use super::client_state::ClientState;
use super::notifications::{NotificationSender, create_retry_delays};
use super::sent_lists::SentListDigests;
use crate::protocol::Object;
use crate::proxy::{self, ClientConnection, RequestContext};
use crate::upstream::{ClientHandle, ResourcesChanged};
use crate::view::{ListType, View};

/// It is low, so that a server which becomes available is found soon.
const RETRY_BACKOFF_FACTOR: f32 = 1.3;

/// Starts notifying a client that uses the handshake, once it has both done the handshake and opened its stream.
pub(super) fn start_list_watcher(
    app: &Arc<AppState>,
    connection: &Arc<ClientConnection>,
    client_state: &Mutex<ClientState>,
) {
    let (Some((_, capabilities)), Some(queue)) =
        (connection.get_handshake(), connection.get_notification_queue())
    else {
        return;
    };
    let mut state = client_state.lock();
    let (app, sent_lists) = (app.clone(), state.sent_lists.get_or_insert_default().clone());
    let request = RequestContext::new_background(connection, capabilities, queue);
    state.list_watcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
        let sender = NotificationSender { request: &request, subscription_id: None };
        watch_lists(&app, sender, &sent_lists, &ListType::ALL).await;
    })));
}

/// Sends a notification whenever one of `list_types` differs from `sent_lists`, and keeps trying the servers whose
/// catalog is missing. Returns when the client has stopped listening.
pub(super) async fn watch_lists(
    app: &AppState,
    sender: NotificationSender<'_>,
    sent_lists: &SentListDigests,
    list_types: &[ListType],
) {
    let request = sender.request;
    let mut view_changes = app.stores.catalogs.subscribe_to_changes();
    let mut resource_changes = app.upstreams.subscribe_to_resource_changes();
    let notify_change = |list_type: ListType| {
        if list_types.contains(&list_type) {
            sender.send_notification(
                &format!("notifications/{}/list_changed", list_type.get_name()),
                Object::default(),
            );
        }
    };
    let mut get_next_delay = create_retry_delays(RETRY_BACKOFF_FACTOR);
    let mut retry_delay = get_next_delay();
    while !request.send_queue.is_closed() {
        let Ok(view) = proxy::fetch_missing_catalogs(request, Duration::ZERO, |_, _| false).await else {
            sleep(retry_delay).await;
            continue;
        };
        // An outdated view must not overwrite the digest of a list that has just been sent. Its change is handled next.
        if view.is_current() {
            update_digests(request, &view, sent_lists).into_iter().for_each(notify_change);
        }
        tokio::select! {
            _ = view_changes.changed() => {}
            () = sent_lists.sent_outdated_list.notified() => {}
            () = sleep(retry_delay), if view.has_uncached_servers() => retry_delay = get_next_delay(),
            change = resource_changes.recv() => {
                if change.is_ok_and(|change| is_visible_change(request, &view, &change)) {
                    notify_change(ListType::Resources);
                }
            }
        }
    }
}

/// Makes `sent_lists` match `view`, and returns the lists that differed.
fn update_digests(request: &RequestContext, view: &View, sent_lists: &SentListDigests) -> Vec<ListType> {
    let current_digests = view.get_tool_list(request.generation).digests;
    let mut changed_lists = Vec::new();
    let mut sent_digests = sent_lists.digests.lock();
    for list_type in ListType::ALL {
        let (sent_digest, current_digest) =
            (&mut sent_digests[list_type as usize], current_digests[list_type as usize]);
        // A client that has not listed yet need not learn that the first catalogs have arrived.
        if sent_digest.is_none() && view.has_uncached_servers() {
            continue;
        }
        if sent_digest
            .replace(current_digest)
            .is_some_and(|previous_digest| previous_digest != current_digest)
        {
            changed_lists.push(list_type);
        }
    }
    changed_lists
}

/// Whether `change` concerns an instance whose resources the client sees.
fn is_visible_change(request: &RequestContext, view: &View, change: &ResourcesChanged) -> bool {
    change.scope.includes_caller(request.client.get_caller_info())
        && view.list_content_servers().any(|binding| binding.get_launch_id() == Some(change.launch_id))
}
