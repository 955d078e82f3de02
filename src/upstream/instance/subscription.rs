//! A subscription to the updates of one resource or task on an instance.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::broadcast::{self, error::RecvError};

use super::state::Instance;
use crate::protocol::{Json, Notification, Object, ProtocolGeneration, RpcError};
use crate::upstream::error::UpstreamError;
use crate::upstream::transport::{OutgoingRequest, PendingRequest, RequestCaller};

const UPDATE_CHANNEL_CAPACITY: usize = 16;
const UNSUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub enum SubscriptionTopic {
    /// The resource's URI on the server.
    Resource(String),
    /// The task's id on the server.
    Task(String),
}

impl SubscriptionTopic {
    fn matches_notification(&self, notification: &Notification) -> bool {
        match self {
            Self::Resource(uri) => {
                let updated_uri = notification.params.get_str("uri");
                updated_uri.is_some_and(|updated_uri| is_within_resource(&updated_uri, uri))
            }
            Self::Task(task_id) => notification.params.get_str("taskId").as_deref() == Some(task_id),
        }
    }
}

/// Whether `uri` equals `resource_uri` or identifies a part of that resource.
fn is_within_resource(uri: &str, resource_uri: &str) -> bool {
    let Some(suffix) = uri.strip_prefix(resource_uri) else { return false };
    suffix.is_empty() || resource_uri.ends_with('/') || suffix.starts_with(['/', '#', '?'])
}

/// Dropping it unsubscribes, unless another subscription on a legacy instance has the same resource.
pub struct UpstreamSubscription {
    instance: Arc<Instance>,
    topic: SubscriptionTopic,
    updates: broadcast::Receiver<Notification>,
    /// In 2026-07-28, the open `subscriptions/listen` request that carries the updates.
    listen_request: Option<PendingRequest>,
}

impl UpstreamSubscription {
    /// The inner error is the server's JSON-RPC error.
    pub async fn start_subscription(
        instance: Arc<Instance>,
        topic: SubscriptionTopic,
        caller: RequestCaller<'_>,
    ) -> Result<Result<Self, RpcError>, UpstreamError> {
        let updates =
            instance.updates.get_or_init(|| broadcast::Sender::new(UPDATE_CHANNEL_CAPACITY)).subscribe();
        // Constructed first, so that `drop` decrements the subscriber count if the request fails.
        let mut subscription = Self { instance, topic, updates, listen_request: None };
        let instance = &subscription.instance;
        let filter = match &subscription.topic {
            SubscriptionTopic::Resource(uri) if instance.get_generation() == ProtocolGeneration::Legacy => {
                *instance.subscriber_counts.lock().entry(uri.clone()).or_default() += 1;
                let reply = send_uri_request(instance, "resources/subscribe", uri)?.wait_for_reply().await?;
                return Ok(reply.map(|_| subscription));
            }
            SubscriptionTopic::Resource(uri) => json!({"resourceSubscriptions": [uri]}),
            SubscriptionTopic::Task(task_id) => json!({"taskIds": [task_id]}),
        };
        let params = Object::from_value(&json!({"notifications": filter}));
        let request = OutgoingRequest::new_internal("subscriptions/listen", &params);
        let mut listen_request =
            instance.send_request(OutgoingRequest { caller: Some(caller), ..request })?;
        if let Err(error) = listen_request.wait_for_acknowledgement().await? {
            return Ok(Err(error));
        }
        subscription.listen_request = Some(listen_request);
        Ok(Ok(subscription))
    }

    /// Returns `None` when the instance has closed or the server has ended the subscription.
    pub async fn next_update(&mut self) -> Option<Notification> {
        let subscription_ended = async {
            match &mut self.listen_request {
                Some(listen_request) => drop(listen_request.wait_for_reply().await),
                None => self.instance.connection.demultiplexer.closed.cancelled().await,
            }
        };
        let matching_update = async {
            loop {
                match self.updates.recv().await {
                    Ok(update) if self.topic.matches_notification(&update) => return Some(update),
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        };
        tokio::select! {
            biased;
            update = matching_update => update,
            () = subscription_ended => None,
        }
    }
}

impl Drop for UpstreamSubscription {
    fn drop(&mut self) {
        let SubscriptionTopic::Resource(uri) = &self.topic else { return };
        let mut subscriber_counts = self.instance.subscriber_counts.lock();
        let Some(subscriber_count) = subscriber_counts.get_mut(uri) else { return };
        *subscriber_count -= 1;
        if *subscriber_count > 0 {
            return;
        }
        subscriber_counts.remove(uri);
        if let Ok(mut request) = send_uri_request(&self.instance, "resources/unsubscribe", uri) {
            tokio::spawn(
                async move { tokio::time::timeout(UNSUBSCRIBE_TIMEOUT, request.wait_for_reply()).await },
            );
        }
    }
}

fn send_uri_request(instance: &Instance, method: &str, uri: &str) -> Result<PendingRequest, UpstreamError> {
    let params = Object::from_members([("uri", &Json::from_value(uri))]);
    instance.send_request(OutgoingRequest::new_internal(method, &params))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_includes_its_parts_but_not_its_siblings() {
        for uri in ["file:///a", "file:///a/b", "file:///a#b", "file:///a?b"] {
            assert!(is_within_resource(uri, "file:///a"), "{uri}");
        }
        assert!(is_within_resource("file:///a/b", "file:///a/"));
        assert!(!is_within_resource("file:///ab", "file:///a"));
    }
}
