//! The control socket, through which commands and stdio proxies reach the hub: its messages and its client. All
//! functions of the client block. The server is `daemon/control_server.rs`.

pub mod autostart;
pub mod client;
mod connection;
pub mod messages;
