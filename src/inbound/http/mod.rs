//! The Streamable HTTP listener. A request passes through `connection`, `router` and `mcp`, in that order.

mod auth;
mod certificate;
mod connection;
mod connection_limit;
mod endpoint;
mod error;
mod event_stream;
mod in_flight;
mod listener;
mod mcp;
mod mcp_headers;
mod metrics;
mod origin;
mod request_body;
mod response;
mod router;
mod session_store;
mod sessions;

pub use certificate::TlsCertificate;
pub use connection::bind_listener;
pub use listener::HttpListener;
