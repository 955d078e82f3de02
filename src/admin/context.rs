//! What a request handler can reach: the store, the config, and the hub if one is running.

use std::sync::Arc;

use super::hub_status::HubStatus;
use crate::config::{Config, Paths};
use crate::launch::LaunchEnvironment;
use crate::protocol::run_blocking;
use crate::session::{AppState, Stores};

/// The part of the hub process that handlers use. `daemon/` implements it.
pub trait RunningHub: Send + Sync {
    fn get_app_state(&self) -> &Arc<AppState>;

    fn get_status(&self) -> HubStatus;

    /// The environment in which servers are launched for HTTP callers, or `None` without an HTTP listener.
    fn get_http_launch_environment(&self) -> Option<Arc<LaunchEnvironment>>;
}

/// The process in which a handler runs.
pub enum ExecutionContext {
    Hub(Arc<dyn RunningHub>),
    /// No hub is running, so the command has opened the store itself.
    Standalone {
        paths: Paths,
        stores: Arc<Stores>,
    },
}

impl ExecutionContext {
    pub fn get_hub(&self) -> Option<&dyn RunningHub> {
        match self {
            Self::Hub(hub) => Some(hub.as_ref()),
            Self::Standalone { .. } => None,
        }
    }

    pub fn get_stores(&self) -> &Arc<Stores> {
        match self {
            Self::Hub(hub) => &hub.get_app_state().stores,
            Self::Standalone { stores, .. } => stores,
        }
    }

    /// The config that the hub has applied or, without a hub, the content of the config file.
    pub fn load_config(&self) -> anyhow::Result<Arc<Config>> {
        match self {
            Self::Hub(hub) => Ok(hub.get_app_state().get_config()),
            Self::Standalone { paths, .. } => Ok(Arc::new(Config::load_file(&paths.config)?)),
        }
    }

    /// Runs `task`, which may wait for the disk or the database, on the blocking thread pool.
    pub async fn run_on_stores<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Stores) -> T + Send + 'static,
    ) -> T {
        let stores = self.get_stores().clone();
        run_blocking(move || task(&stores)).await
    }
}
