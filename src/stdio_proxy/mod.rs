//! `mcphub mcp serve`: forwards messages between an MCP client's stdio and the hub's Unix socket, and
//! reconnects if the hub exits. Every stdio client runs one, so it uses two threads and no async runtime.

mod forwarder;
mod hub_connection;
mod output;
mod replay;

pub use forwarder::run_stdio_proxy;
