//! How the hub process was started.

use std::net::SocketAddr;

#[derive(Clone, Copy)]
pub enum DaemonMode {
    /// Started by a stdio proxy or a command. It has no HTTP listener, and exits after being idle for `linger`.
    OnDemand,
    /// Started by `mcphub serve`.
    Serve(ServeOptions),
}

#[derive(Clone, Copy)]
pub struct ServeOptions {
    /// Overrides `listen` in the config.
    pub listen_address: Option<SocketAddr>,
    /// Requires a token even if the config has `require_mcp_auth: false`.
    pub force_auth: bool,
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
