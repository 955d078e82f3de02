//! The state that the hub's loops and control connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config_watcher::{ConfigWatcher, ReloadMode};
use super::control_limit::ControlLimiter;
use crate::admin::{HubStatus, RunningHub};
use crate::config::Paths;
use crate::inbound::http::HttpListener;
use crate::launch::LaunchEnvironment;
use crate::session::{AppState, Client};

pub(super) struct Hub {
    pub paths: Paths,
    pub app_state: Arc<AppState>,
    /// `None` in a hub that was started on demand.
    pub http_listener: Option<Arc<HttpListener>>,
    pub config_watcher: Mutex<ConfigWatcher>,
    /// The MCP clients that are connected to the control socket.
    pub attached_clients: Mutex<Vec<Arc<Client>>>,
    /// One task for each connection to the control socket, whether of an MCP client or of a command.
    pub control_connections: TaskTracker,
    pub control_limiter: ControlLimiter,
    pub http_connections: TaskTracker,
    /// Set when another version of mcphub has connected. The hub then exits as soon as it is idle.
    pub is_outdated: AtomicBool,
    /// Cancelled to begin the shutdown.
    pub stop_signal: CancellationToken,
    /// Cancelled during the shutdown, after the calls have drained, to close all client connections.
    pub close_signal: CancellationToken,
}

impl Hub {
    /// Applies the config file if it has changed and is valid.
    pub fn reload_config(&self, mode: ReloadMode) {
        // The lock is held until the config is applied, so that no concurrent caller proceeds with the old one.
        let mut watcher = self.config_watcher.lock();
        let Some(config) = watcher.poll_config(mode) else { return };
        let old_config = self.app_state.get_config();
        let has_listener_changed = config.listen != old_config.listen || config.tls != old_config.tls;
        if self.http_listener.is_some() && has_listener_changed {
            tracing::warn!("`listen` and `tls` take effect when `mcphub serve` is started again");
        }
        if config.store != old_config.store {
            tracing::warn!("`store` takes effect after `mcphub stop`");
        }
        self.app_state.apply_config(config);
        tracing::info!("the config was reloaded");
    }

    pub fn get_config_error(&self) -> Option<String> {
        self.config_watcher.lock().get_reload_error()
    }

    pub fn list_attached_labels(&self) -> Vec<String> {
        self.attached_clients.lock().iter().map(|client| client.get_label().to_string()).collect()
    }
}

impl RunningHub for Hub {
    fn get_app_state(&self) -> &Arc<AppState> {
        &self.app_state
    }

    fn get_status(&self) -> HubStatus {
        let listener = self.http_listener.as_deref();
        HubStatus {
            pid: std::process::id(),
            version: crate::VERSION.into(),
            listen_address: listener.map(|listener| listener.address),
            is_tls: listener.is_some_and(HttpListener::is_tls),
            attached_clients: self.list_attached_labels(),
            http_session_count: listener.map_or(0, HttpListener::get_session_count),
            calls_in_flight: self.app_state.call_tracker.len(),
            config_error: self.get_config_error(),
            store_error: self.app_state.stores.store.find_failure(),
        }
    }

    fn get_http_launch_environment(&self) -> Option<Arc<LaunchEnvironment>> {
        self.http_listener.as_ref().map(|listener| listener.launch_environment.clone())
    }
}
