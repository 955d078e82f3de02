//! The storage engine on PostgreSQL, which replicas share.

mod advisory_lock;
mod connector;
mod engine;
mod heartbeat;
mod pool;
mod runtime;
mod statements;

pub use engine::PostgresEngine;
pub use heartbeat::Heartbeat;
