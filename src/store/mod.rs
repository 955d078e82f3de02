//! Typed tables, in sled for one process or in PostgreSQL for several replicas.

pub mod audit;
pub mod backup;
pub mod blobs;
mod codec;
mod engine;
mod error;
mod handle;
pub mod key_encoding;
mod location;
mod locks;
pub mod logins;
pub mod migrations;
mod postgres;
pub mod restore;
mod revocation_journal;
mod schema;
mod sled;
mod table;
pub mod tables;
pub mod tokens;

pub use codec::Record;
pub use engine::{ALL_KEYS, KeyRange, StoreAccess, TableRange, WriteBatch, WritePriority, get_prefix_range};
pub use error::{Result, StoreError};
pub use handle::Store;
pub use location::{LocationError, StoreLocation};
pub use locks::LockGuard;
pub use postgres::Heartbeat;
pub use schema::TableSchema;
pub use table::{Table, TableBatch};
