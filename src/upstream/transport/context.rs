//! What all connections to one server share.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::http::EndpointCache;
use crate::logs::LogFile;

pub struct TransportContext {
    pub log: Arc<LogFile>,
    /// Contains the working directories of the processes that have no `cwd`.
    pub work_root: PathBuf,
    /// Contains a file for each running process group.
    pub pid_directory: PathBuf,
    /// The tasks that stop processes and end HTTP sessions, which the hub's shutdown waits for.
    pub cleanup_tasks: TaskTracker,
    pub endpoints: EndpointCache,
}
