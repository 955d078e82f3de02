//! The storage engine on sled, for one process.

pub(super) mod commit_counter;
mod compaction;
mod database;
mod engine;
pub(super) mod layout;
mod record_file;
mod reserve;
pub(super) mod sled_io;
mod staging;

pub use engine::SledEngine;
