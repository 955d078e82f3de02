//! Operator requests: a typed request and response for each operation, and the control socket's client.
//!
//! A command builds a request from [`operations`] and passes it to [`control::client::send_request`]. Its handler runs
//! in the hub or, if no hub is running, in the command's own process, directly on the store.

mod context;
pub mod control;
mod dispatch;
mod hub_status;
pub mod operations;
mod request;

pub use context::{ExecutionContext, RunningHub};
pub use control::messages::AttachRequest;
pub use dispatch::Operation;
pub use hub_status::HubStatus;
pub use request::AdminRequest;
