//! The hub: the one process that owns a config's store and upstream servers.
//!
//! `startup.rs` builds the process, runs its loops, and calls `shutdown.rs` when one of them returns.

mod config_watcher;
mod control_limit;
mod control_server;
mod hub;
mod logging;
mod maintenance;
mod mode;
mod replica_sync;
mod shutdown;
mod startup;
mod store_maintenance;

pub use mode::{DaemonMode, LogFormat, ServeOptions};
pub use startup::run_daemon;
