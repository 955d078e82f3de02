//! The upstream actors of a hub, by server name.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::task::TaskTracker;

use super::actor::{UpstreamActor, UpstreamMessage};
use super::handle::Upstream;
use super::resources::{ResourcesChanged, ServerResources};
use super::transport::{TransportContext, kill_orphans};
use crate::actor::Supervisor;
use crate::catalog::CatalogStore;
use crate::config::{Config, Paths, ServerName};
use crate::launch::LaunchConfig;
use crate::logs::LogFile;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const RESOURCE_CHANGE_CAPACITY: usize = 64;

pub struct UpstreamRegistry {
    upstreams: Mutex<HashMap<ServerName, Upstream>>,
    catalogs: Arc<CatalogStore>,
    /// The tasks that stop processes and end HTTP sessions, which shutdown waits for.
    cleanup_tasks: TaskTracker,
    resource_changes: broadcast::Sender<ResourcesChanged>,
    supervisor: Supervisor,
    paths: Paths,
}

impl UpstreamRegistry {
    /// Also kills the processes that a crashed hub left running.
    pub fn new(paths: &Paths, catalogs: Arc<CatalogStore>, supervisor: Supervisor) -> Self {
        kill_orphans(&get_pid_directory(paths));
        Self {
            upstreams: Mutex::default(),
            catalogs,
            cleanup_tasks: TaskTracker::new(),
            resource_changes: broadcast::Sender::new(RESOURCE_CHANGE_CAPACITY),
            supervisor,
            paths: paths.clone(),
        }
    }

    /// Spawns the server's actor on first use. No instance starts until a lease is requested.
    pub fn get_upstream(&self, server: &ServerName) -> Upstream {
        self.upstreams.lock().entry(server.clone()).or_insert_with(|| self.spawn_upstream(server)).clone()
    }

    pub fn subscribe_to_resource_changes(&self) -> broadcast::Receiver<ResourcesChanged> {
        self.resource_changes.subscribe()
    }

    /// Retires the instances whose settings differ from those in `config`.
    pub fn apply_config(&self, config: &Config) {
        for (name, upstream) in self.upstreams.lock().iter() {
            let server = config.servers.get(name).filter(|server| server.enabled);
            let config_digest = server.map(|server| LaunchConfig::hash_server_config(server));
            upstream.cast_message(UpstreamMessage::Reconfigure(config_digest));
        }
    }

    pub fn broadcast_message(&self, build_message: impl Fn() -> UpstreamMessage) {
        for upstream in self.upstreams.lock().values() {
            upstream.cast_message(build_message());
        }
    }

    /// Returns when every process has exited, or after `SHUTDOWN_TIMEOUT`.
    pub async fn stop_all(&self) {
        self.broadcast_message(|| UpstreamMessage::StopAll);
        // An actor handles its messages in order, so a status reply shows that it has handled `StopAll`.
        let upstreams: Vec<_> = self.upstreams.lock().values().cloned().collect();
        futures_util::future::join_all(upstreams.iter().map(|upstream| upstream.get_status(None))).await;
        self.cleanup_tasks.close();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.cleanup_tasks.wait()).await;
    }

    fn spawn_upstream(&self, server: &ServerName) -> Upstream {
        let resources = ServerResources {
            server: server.clone(),
            catalogs: self.catalogs.clone(),
            resource_changes: self.resource_changes.clone(),
            transport: TransportContext {
                log: Arc::new(LogFile::new(
                    &self.paths.get_log_directory(),
                    Some(&server.get_public_prefix()),
                )),
                work_root: self.paths.state.join("work").join(&*server.get_public_prefix()),
                pid_directory: get_pid_directory(&self.paths),
                cleanup_tasks: self.cleanup_tasks.clone(),
                endpoints: Default::default(),
            },
        };
        Upstream::new(self.supervisor.spawn_actor(UpstreamActor { resources: Arc::new(resources) }))
    }
}

fn get_pid_directory(paths: &Paths) -> PathBuf {
    paths.get_run_directory().join("children")
}
