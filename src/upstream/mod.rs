//! Runs and connects to MCP servers.
//!
//! Each server has one actor, which owns a pool of instances and grants leases on them. Requests and
//! replies pass between a lease's holder and the instance directly, and never through the actor.
//!
//! Imports point down this list:
//!
//! - `registry`, `handle`, `actor`: the actors and their messages.
//! - `pool`: which instance a caller gets, and when instances start and stop.
//! - `instance`: one running server, with its handshake, catalog and subscriptions.
//! - `transport`: one connection over stdio, Streamable HTTP or HTTP+SSE.
//!
//! `oauth` implements the accounts that `launch` declares.

mod actor;
mod error;
mod handle;
mod instance;
mod lease_request;
pub mod oauth;
mod pool;
mod registry;
mod resources;
mod sharing;
mod status;
mod transport;

pub use actor::UpstreamMessage;
pub use error::{DeliveryStatus, UpstreamError};
pub use handle::{MAX_CALLS_PER_SERVER, Upstream};
pub use instance::{Instance, ListKind, SubscriptionTopic, UpstreamSubscription};
pub use lease_request::{ClientHandle, LeasePurpose, LeaseRequest};
pub use pool::{LISTING_TIMEOUT, Lease, WeakLease};
pub use registry::UpstreamRegistry;
pub use resources::ResourcesChanged;
pub use sharing::{CallerInfo, ConnectionKind, SharingScope};
pub use status::UpstreamStatus;
pub use transport::{
    CallerIds, OutgoingRequest, PendingRequest, RequestCaller, ServerRequest, UpstreamEvent,
};
