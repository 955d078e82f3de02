//! The two HTTP transports: Streamable HTTP, and the older HTTP+SSE.

mod endpoint;
mod endpoint_cache;
mod error_response;
mod messages;
mod sse;
mod streamable;

pub use endpoint_cache::EndpointCache;
pub use sse::connect_sse;
pub use streamable::{HttpSession, ResponseStream};
