//! JSON-RPC framing and MCP protocol versions. Payloads stay in the bytes that they arrived in.

mod capabilities;
mod cursor;
mod error;
mod escape;
mod frame;
pub mod headers;
mod json;
mod limits;
mod lines;
mod log_level;
pub mod meta;
mod object;
mod parse;
mod queue;
pub mod result_metadata;
mod scan;
mod scheduling;
mod version;

pub use capabilities::Capabilities;
pub use cursor::{JsonChild, JsonChildren, JsonCursor, JsonType};
pub use error::RpcError;
pub use escape::{get_escaped_length, get_unescaped_length, split_escaped, unescape_string};
pub use frame::{Frame, Notification, Request, Response, RpcResult};
pub use json::Json;
pub use limits::{MAX_BATCH_LENGTH, MAX_DEPTH, MAX_MESSAGE_BYTES};
pub use lines::{Line, LineReader, replace_line_breaks, write_lines};
pub use log_level::LogLevel;
pub use object::Object;
pub use parse::MalformedMessage;
pub use queue::{BoundedQueue, SendQueue};
pub use scan::SyntaxError;
pub use scheduling::{run_blocking, run_blocking_if_large, yield_to_ready_tasks};
pub use version::{McpVersion, ProtocolGeneration};
