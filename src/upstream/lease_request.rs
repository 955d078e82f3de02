//! A caller's request for an instance.

use std::sync::Arc;

use super::sharing::{CallerInfo, SharingScope};
use super::transport::ServerRequest;
use crate::config::Share;
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::protocol::{Capabilities, Notification, ProtocolGeneration};

/// The callbacks through which an instance reaches a client outside any call.
pub trait ClientHandle: Send + Sync {
    fn get_caller_info(&self) -> CallerInfo;
    /// A name for the client's identity that is stable across restarts of the hub.
    fn get_identity_key(&self) -> &str;
    /// Called when the client's private instance has a catalog of its own.
    fn mark_instance_catalog(&self);
    /// Returns false if the client has no open stream for notifications.
    fn forward_notification(&self, notification: &Notification) -> bool;
    fn forward_server_request(self: Arc<Self>, request: ServerRequest);
}

pub struct LeaseRequest {
    pub launch: Arc<LaunchConfig>,
    pub client: Arc<dyn ClientHandle>,
    pub capabilities: Capabilities,
    /// The server's protocol generation, if it is known.
    pub generation: Option<ProtocolGeneration>,
    pub purpose: LeasePurpose,
    /// The launch id of the stateful instance that `client` called last.
    pub previous_launch_id: Option<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LeasePurpose {
    /// Waits up to `connect_timeout` for an instance to start.
    Call,
    /// Waits up to `LISTING_TIMEOUT` for the catalog, and not at all if the last start failed.
    FetchCatalog,
    /// Fails unless an instance is already running.
    UseRunning,
}

impl LeaseRequest {
    /// The client capabilities to send in `initialize` to an instance with this `scope`.
    pub(super) fn get_upstream_capabilities(&self, scope: &SharingScope) -> Capabilities {
        if *scope != SharingScope::All {
            return self.capabilities.clone();
        }
        // On a shared channel, a server request cannot be attributed to the call that caused it.
        if self.launch.has_shared_channel() || self.launch.share != Some(Share::All) {
            return Capabilities::NONE;
        }
        // A shared instance would apply one caller's roots to all callers.
        if self.capabilities.supports_method("roots") {
            return self.capabilities.without_capability("roots");
        }
        self.capabilities.clone()
    }
}
