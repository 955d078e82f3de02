//! Lets the instances of one launch share HTTP connections. Each still has its own MCP session.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio::sync::Mutex;

use super::endpoint::Endpoint;
use crate::digest::Digest;
use crate::launch::{LaunchConfig, RemoteSpec};
use crate::protocol::run_blocking;
use crate::upstream::error::UpstreamError;

/// The endpoints that are in use, by launch id.
#[derive(Default)]
pub struct EndpointCache(Mutex<HashMap<Digest, Weak<Endpoint>>>);

impl EndpointCache {
    /// `remote` is the target of `launch`.
    pub async fn get_endpoint(
        &self,
        launch: &LaunchConfig,
        remote: &RemoteSpec,
    ) -> Result<Arc<Endpoint>, UpstreamError> {
        let mut endpoints = self.0.lock().await;
        if let Some(endpoint) = endpoints.get(&launch.id).and_then(Weak::upgrade) {
            return Ok(endpoint);
        }
        let (remote, connect_timeout) = (remote.clone(), launch.connect_timeout);
        let endpoint = Arc::new(run_blocking(move || Endpoint::new(&remote, connect_timeout)).await?);
        endpoints.retain(|_, endpoint| endpoint.strong_count() > 0);
        endpoints.insert(launch.id, Arc::downgrade(&endpoint));
        Ok(endpoint)
    }
}
