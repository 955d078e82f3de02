//! `subscriptions/listen`, `resources/subscribe` and `resources/unsubscribe`.

use futures_util::future::join_all;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{Notification, Object, RpcError, RpcResult, meta};
use crate::proxy::{
    self, Call, CallError, CallTarget, InvocationMode, RequestContext, Subscription, TargetKind, uris,
};
use crate::session::list_changes::watch_lists;
use crate::session::method_context::{MethodContext, get_required_string};
use crate::session::notifications::{NotificationSender, create_retry_delays};
use crate::session::sent_lists::SentListDigests;
use crate::upstream::SubscriptionTopic;
use crate::view::ListType;

/// For one `subscriptions/listen` request, or for one client's `resources/subscribe` requests.
const MAX_TOPICS: usize = 1024;
const RESOURCES_KEY: &str = "resourceSubscriptions";
const TASKS_KEY: &str = "taskIds";
const RETRY_BACKOFF_FACTOR: f32 = 2.0;

/// Lasts until the client cancels it. A topic that cannot be subscribed to is left out of the acknowledgement.
pub async fn listen_for_changes(context: &MethodContext<'_>) -> RpcResult {
    let request = context.request;
    let filter = context.params.get_object("notifications").unwrap_or_default();
    let list_types: Vec<ListType> = ListType::ALL
        .into_iter()
        .filter(|list_type| filter.get_bool(&format_filter_key(*list_type)) == Some(true))
        .collect();
    let topics = parse_topics(&filter)?;
    let digests = proxy::fetch_complete_view(request).await?.get_tool_list(request.generation).digests;
    let outcomes = join_all(
        topics
            .into_iter()
            .map(|topic| SubscriptionForwarder::start_forwarding(request, context.method, topic)),
    )
    .await;
    let forwarders: Vec<SubscriptionForwarder> = outcomes.into_iter().flatten().collect();

    let sender = NotificationSender { request, subscription_id: Some(context.id) };
    sender
        .send_notification(meta::SUBSCRIPTION_ACKNOWLEDGED, build_acknowledgement(&list_types, &forwarders));
    let sent_lists = SentListDigests::from_digests(digests);
    tokio::join!(
        watch_lists(context.app, sender, &sent_lists, &list_types),
        join_all(forwarders.into_iter().map(|forwarder| forwarder.run_until_dropped(sender)))
    );
    Ok(Object::from_members([(
        "_meta",
        Object::from_members([(meta::SUBSCRIPTION_ID, context.id)]).as_json(),
    )]))
}

pub async fn subscribe_to_resource(context: &MethodContext<'_>) -> RpcResult {
    let uri = get_required_string(context.params, "uri")?.into_owned();
    if context.client_state.lock().subscriptions.contains_key(&uri) {
        return Ok(Object::default());
    }
    check_topic_count(context.client_state.lock().subscriptions.len() + 1)?;
    let forwarder = SubscriptionForwarder::start_forwarding(
        context.request,
        context.method,
        SubscriptionTopic::Resource(uri.clone()),
    )
    .await
    .map_err(|error| error.into_rpc_error(context.request.generation))?;
    let request = context.request.to_detached();
    let task = tokio::spawn(async move {
        forwarder.run_until_dropped(NotificationSender { request: &request, subscription_id: None }).await;
    });
    context.client_state.lock().subscriptions.insert(uri, AbortOnDropHandle::new(task));
    Ok(Object::default())
}

pub fn unsubscribe_from_resource(context: &MethodContext) -> RpcResult {
    let uri = get_required_string(context.params, "uri")?;
    context.client_state.lock().subscriptions.remove(&*uri);
    Ok(Object::default())
}

fn format_filter_key(list_type: ListType) -> String {
    format!("{}ListChanged", list_type.get_name())
}

fn parse_topics(filter: &Object) -> Result<Vec<SubscriptionTopic>, RpcError> {
    let list_names = |key| filter.iter_items(key).filter_map(|name| name.as_str().map(String::from));
    let resources = list_names(RESOURCES_KEY).map(SubscriptionTopic::Resource);
    let tasks = list_names(TASKS_KEY).map(SubscriptionTopic::Task);
    let topics: Vec<_> = resources.chain(tasks).take(MAX_TOPICS + 1).collect();
    check_topic_count(topics.len()).map(|()| topics)
}

fn check_topic_count(topic_count: usize) -> Result<(), RpcError> {
    if topic_count > MAX_TOPICS {
        return Err(RpcError::invalid_params(format!(
            "a client may follow at most {MAX_TOPICS} resources and tasks"
        )));
    }
    Ok(())
}

fn build_acknowledgement(list_types: &[ListType], forwarders: &[SubscriptionForwarder]) -> Object {
    let mut granted = json!({});
    for list_type in list_types {
        granted[format_filter_key(*list_type)] = true.into();
    }
    let (mut uris, mut task_ids) = (Vec::new(), Vec::new());
    for forwarder in forwarders {
        match &forwarder.topic {
            SubscriptionTopic::Resource(uri) => uris.push(uri),
            SubscriptionTopic::Task(id) => task_ids.push(id),
        }
    }
    for (key, names) in [(RESOURCES_KEY, uris), (TASKS_KEY, task_ids)] {
        if !names.is_empty() {
            granted[key] = json!(names);
        }
    }
    Object::from_value(&json!({"notifications": granted}))
}

/// Forwards the updates of one topic to one client, across restarts of the server, while the topic is in scope.
struct SubscriptionForwarder {
    /// The method by which the client subscribed.
    method: String,
    /// As the client names it.
    topic: SubscriptionTopic,
    subscription: Subscription,
}

impl SubscriptionForwarder {
    async fn start_forwarding(
        request: &RequestContext,
        method: &str,
        topic: SubscriptionTopic,
    ) -> Result<Self, CallError> {
        let params = Object::default();
        let call =
            Call::new(method, &params, get_call_target(&topic)).with_mode(InvocationMode::Subscription);
        let subscription = proxy::open_subscription(request, &call).await?;
        Ok(Self { method: method.into(), topic, subscription })
    }

    async fn run_until_dropped(self, sender: NotificationSender<'_>) {
        let (method, topic) = (self.method.clone(), self.topic.clone());
        let mut get_next_delay = create_retry_delays(RETRY_BACKOFF_FACTOR);
        let mut forwarder = Ok(self);
        loop {
            if let Ok(forwarder) = forwarder {
                forwarder.forward_updates(sender).await;
            }
            tokio::time::sleep(get_next_delay()).await;
            forwarder = Self::start_forwarding(sender.request, &method, topic.clone()).await;
        }
    }

    /// Returns when the instance has ended, or when the topic no longer resolves to that instance.
    async fn forward_updates(mut self, sender: NotificationSender<'_>) {
        let request = sender.request;
        let mut view_changes = request.get_proxy().catalogs.subscribe_to_changes();
        loop {
            let update = tokio::select! {
                update = self.subscription.updates.next_update() => match update {
                    Some(update) => Some(update),
                    None => return,
                },
                _ = view_changes.changed() => None,
            };
            let Ok(view) = request.get_view().await else { return };
            let Ok(target) = proxy::find_content_target(request, &view, get_call_target(&self.topic)) else {
                return;
            };
            if view.servers[&target.server].get_launch_id() != self.subscription.launch_id {
                return;
            }
            let Some(Notification { method, params }) = update else { continue };
            let params = match (&self.topic, &target.kind) {
                (SubscriptionTopic::Task(sealed_id), TargetKind::Task { tool, .. }) => {
                    proxy::build_task_status(request, &view, tool, sealed_id, params).await
                }
                _ => uris::rewrite_member(request, &view, &target.server, &params, "uri").unwrap_or(params),
            };
            sender.send_notification(&method, params);
        }
    }
}

fn get_call_target(topic: &SubscriptionTopic) -> CallTarget<'_> {
    match topic {
        SubscriptionTopic::Resource(uri) => CallTarget::Resource(uri),
        SubscriptionTopic::Task(sealed_id) => CallTarget::Task(sealed_id),
    }
}
