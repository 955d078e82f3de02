//! A started instance, and what callers can do with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::background::UpdateChannel;
use super::handshake::HandshakeResult;
use super::lists::{ListKind, fetch_list_with_timeout};
use super::start_params::StartParams;
use crate::catalog::{Catalog, InstanceCatalog};
use crate::launch::LaunchConfig;
use crate::protocol::{Json, LogLevel, Notification, Object, ProtocolGeneration, RpcError};
use crate::upstream::error::{DeliveryStatus, UpstreamError};
use crate::upstream::resources::ServerResources;
use crate::upstream::sharing::SharingScope;
use crate::upstream::transport::{Connection, OutgoingRequest, PendingRequest, send_request};

const SET_LOG_LEVEL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Instance {
    pub(super) resources: Arc<ServerResources>,
    pub(super) start_params: StartParams,
    pub(super) connection: Arc<Connection>,
    pub(super) handshake: HandshakeResult,
    pub(super) catalog: ArcSwap<Catalog>,
    /// Set while the owner's views use this instance's catalog instead of the saved one.
    instance_catalog: Mutex<Option<InstanceCatalog>>,
    /// The connection's `list_change_count` when the last refresh of `catalog` began.
    pub(super) refreshed_change_count: watch::Sender<u64>,
    /// Set while the last refresh has failed, so that `catalog` may lack an announced change.
    pub(super) has_refresh_failed: AtomicBool,
    /// Ends the minimum interval between two refreshes.
    pub(super) refresh_requested: Arc<Notify>,
    pub(super) updates: UpdateChannel,
    /// The number of subscriptions to each resource URI.
    pub(super) subscriber_counts: Mutex<HashMap<String, usize>>,
    log_level: Mutex<Option<LogLevel>>,
}

impl Instance {
    /// `catalog` reflects the first `change_count` list changes of `connection`.
    pub(super) fn new(
        resources: Arc<ServerResources>,
        start_params: StartParams,
        connection: Arc<Connection>,
        handshake: HandshakeResult,
        updates: UpdateChannel,
        catalog: Arc<Catalog>,
        change_count: u64,
    ) -> Self {
        Self {
            resources,
            start_params,
            connection,
            handshake,
            catalog: ArcSwap::new(catalog),
            instance_catalog: Mutex::default(),
            refreshed_change_count: watch::Sender::new(change_count),
            has_refresh_failed: AtomicBool::new(false),
            refresh_requested: Arc::default(),
            updates,
            subscriber_counts: Mutex::default(),
            log_level: Mutex::default(),
        }
    }

    pub fn get_generation(&self) -> ProtocolGeneration {
        self.handshake.generation
    }

    /// Whether it may keep state between calls.
    pub fn is_stateful(&self) -> bool {
        self.get_launch().is_stateful(self.get_generation())
    }

    pub fn get_catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    pub fn send_request(&self, request: OutgoingRequest) -> Result<PendingRequest, UpstreamError> {
        send_request(&self.connection, self.get_generation(), request)
    }

    /// Masks secrets in `message` and `data`, since a server may quote the credentials that it received.
    pub fn mask_error(&self, mut error: RpcError) -> RpcError {
        let members = error.to_object();
        for key in ["message", "data"] {
            let Some(value) = members.get_member(key) else { continue };
            let masked_text = self.get_launch().mask.mask_text(&value.to_string());
            let masked_value = Json::parse_bytes(masked_text).unwrap_or_else(|_| Json::from_value("***"));
            error = error.with_member(key, &masked_value);
        }
        error
    }

    /// Waits until the catalog reflects every change that the server has announced so far.
    pub async fn wait_for_catalog(&self) {
        let demultiplexer = &self.connection.demultiplexer;
        let announced_count = *demultiplexer.list_change_count.borrow();
        if *self.refreshed_change_count.borrow() >= announced_count {
            return;
        }
        let mut refreshed_count = self.refreshed_change_count.subscribe();
        self.refresh_requested.notify_one();
        let refresh_finished = refreshed_count.wait_for(|count| *count >= announced_count);
        // Boxed to keep the future of every call small.
        Box::pin(demultiplexer.closed.run_until_cancelled(refresh_finished)).await;
    }

    /// The catalog with every announced change, for a decision that must not use an outdated one.
    /// A refresh that has failed is retried first.
    pub async fn get_current_catalog(&self) -> Result<Arc<Catalog>, UpstreamError> {
        if self.has_refresh_failed.load(SeqCst) {
            self.invalidate_catalog();
        }
        self.wait_for_catalog().await;
        // A request to a closed instance fails when it is sent, and is then retried on a new instance.
        if self.has_refresh_failed.load(SeqCst) && !self.is_closed() {
            return Err(UpstreamError::not_sent(
                "may have changed, and its catalog cannot be read; retry later, or see `mcphub logs`",
            ));
        }
        Ok(self.get_catalog())
    }

    /// Before 2026-07-28 a server has one log level, which is set to the most verbose one requested.
    pub async fn lower_log_level(&self, level: LogLevel) {
        let has_log_level = self.get_generation() == ProtocolGeneration::Legacy
            && self.handshake.capabilities.contains_key("logging");
        if !has_log_level || self.log_level.lock().is_some_and(|current_level| current_level <= level) {
            return;
        }
        let params = Object::from_members([("level", &Json::from_value(&level))]);
        if let Ok(mut request) = self.send_request(OutgoingRequest::new_internal("logging/setLevel", &params))
        {
            let _ = tokio::time::timeout(SET_LOG_LEVEL_TIMEOUT, request.wait_for_reply()).await;
            *self.log_level.lock() = Some(level);
        }
    }

    /// Reads a list from the server, bypassing the catalog. On `None`, the server's log has the error.
    pub async fn fetch_list(&self, kind: ListKind) -> Option<Vec<Json>> {
        let timeout = self.get_launch().connect_timeout;
        fetch_list_with_timeout(&self.connection, self.get_generation(), kind, timeout).await
    }

    /// Makes the owner's views use this instance's catalog. Returns false if the instance has no owner.
    pub(super) fn register_instance_catalog(&self) -> bool {
        let scope = self.start_params.get_sharing_scope(self.get_generation());
        let Some(owner_id) = scope.get_owner_id() else { return false };
        let instance_catalog = InstanceCatalog {
            client_id: owner_id,
            launch_digest: self.get_launch().id,
            server: self.resources.server.clone(),
            catalog: self.get_catalog(),
        };
        self.resources.catalogs.insert_instance_catalog(instance_catalog.clone());
        *self.instance_catalog.lock() = Some(instance_catalog);
        if let (SharingScope::Client(_), Some(client)) = (scope, self.start_params.get_client()) {
            client.mark_instance_catalog();
        }
        true
    }
}

/// The methods that the pool uses.
impl Instance {
    pub(in crate::upstream) fn get_launch(&self) -> &LaunchConfig {
        &self.start_params.launch
    }

    pub(in crate::upstream) fn get_capability_flags(&self) -> u8 {
        self.start_params.get_capability_flags(self.get_generation())
    }

    /// Makes the refresh task read the lists again.
    pub(in crate::upstream) fn invalidate_catalog(&self) {
        self.connection.demultiplexer.record_list_change();
    }

    /// Does nothing unless the server was sent the `roots` capability in `initialize`.
    pub(in crate::upstream) fn notify_roots_changed(&self) {
        if self.get_generation() == ProtocolGeneration::Legacy
            && self.start_params.capabilities.supports_method("roots/list")
        {
            let notification = Notification::new("notifications/roots/list_changed", Object::default());
            self.connection.send_in_background(notification.to_bytes());
        }
    }

    /// Why the connection closed, unless it is open or its HTTP session merely expired.
    pub(in crate::upstream) fn get_crash_error(&self) -> Option<UpstreamError> {
        let close_error = self.connection.demultiplexer.get_close_error();
        close_error.filter(|error| error.delivery != DeliveryStatus::InstanceClosed)
    }

    pub(in crate::upstream) fn is_closed(&self) -> bool {
        self.connection.demultiplexer.closed.is_cancelled()
    }

    pub(in crate::upstream) fn close_connection(&self) {
        self.connection.close_connection();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(instance_catalog) = self.instance_catalog.get_mut().take() {
            self.resources.catalogs.remove_instance_catalog(instance_catalog);
        }
    }
}
