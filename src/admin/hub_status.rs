//! The state of a running hub process.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// The `hub` member of `mcphub status --json`.
#[derive(Serialize, Deserialize)]
pub struct HubStatus {
    pub pid: u32,
    pub version: String,
    /// The address of the HTTP listener. A hub that was started on demand has none.
    #[serde(rename = "listen")]
    pub listen_address: Option<SocketAddr>,
    pub is_tls: bool,
    /// The label of each client that is attached to the control socket.
    #[serde(rename = "attached")]
    pub attached_clients: Vec<String>,
    #[serde(rename = "http_sessions")]
    pub http_session_count: usize,
    pub calls_in_flight: usize,
    /// Why the config file on disk was not applied.
    pub config_error: Option<String>,
    /// Why the store cannot be written.
    pub store_error: Option<String>,
}

impl HubStatus {
    /// The URL at which a client on this machine reaches the HTTP listener.
    pub fn get_url(&self) -> Option<String> {
        let mut address = self.listen_address?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let scheme = if self.is_tls { "https" } else { "http" };
        Some(format!("{scheme}://{address}/mcp"))
    }
}
