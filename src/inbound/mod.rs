//! The hub's listeners: the Unix socket that stdio proxies connect to, and HTTP.

pub mod http;
mod message;
pub mod unix_socket;
