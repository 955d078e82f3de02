//! One connection to a server, over stdio, Streamable HTTP or HTTP+SSE.

mod connection;
mod context;
mod demultiplexer;
mod http;
mod outgoing_request;
mod pending_request;
mod process_group;
mod server_request;
mod stdio;
mod work_dir;

pub use connection::Connection;
pub use context::TransportContext;
pub use demultiplexer::{CallerIds, Demultiplexer};
pub use outgoing_request::{OutgoingRequest, RequestCaller, send_request};
pub use pending_request::{PendingRequest, UpstreamEvent};
pub use process_group::kill_orphans;
pub use server_request::ServerRequest;
pub use work_dir::SHARED_WORK_DIR;
