//! mcphub, an MCP gateway. `docs/architecture.md` follows one call through these modules.

#![forbid(unsafe_code)]

pub mod actor;
pub mod admin;
pub mod catalog;
pub mod cli;
pub mod client_config;
pub mod clock;
pub mod config;
pub mod daemon;
pub mod digest;
pub mod http_client;
pub mod inbound;
pub mod launch;
pub mod logs;
pub mod os;
pub mod policy;
pub mod protocol;
pub mod proxy;
pub mod query_pool;
pub mod session;
pub mod spool;
pub mod stats;
pub mod stdio_proxy;
pub mod store;
pub mod text;
pub mod tls;
pub mod upstream;
pub mod view;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
