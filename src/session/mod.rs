//! The MCP server that clients talk to: a session actor for each identity, and the handlers of methods and meta-tools.
//!
//! A message goes from `client.rs` to its handler in `methods/`. What must reach a server goes on through `proxy/`.

mod actor;
mod actor_handle;
mod app_state;
mod client;
mod client_state;
mod identity_session;
mod in_flight;
pub mod inspect;
mod list_changes;
mod meta_tools;
mod method_context;
mod methods;
mod notifications;
mod rate_limiter;
mod sent_lists;
mod stores;
mod trace;
mod trace_client;

pub use app_state::AppState;
pub use client::{Client, ClientResponse};
pub use identity_session::Session;
pub use stores::Stores;
pub use trace::Tracer;
