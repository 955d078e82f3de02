//! Reads and edits the config files of MCP clients, for `init --from-agents`, `sync`, `offload` and `connect`.
//!
//! `clients.rs` describes each client's file as data. A [`sync::SyncTarget`] builds a [`SyncPlan`] of changes to
//! one [`ClientFile`], and the [`SyncJournal`] writes them and records how to undo them.

mod backup;
mod clients;
mod declaration;
mod entry;
mod file;
mod format;
pub mod import;
mod journal;
mod plan;
pub mod subagent;
pub mod sync;

pub use backup::is_trackable_by_git;
pub use declaration::{NonPortableEntry, ServerDeclaration};
pub use entry::{EntryReadError, EntryWriteError, ServerEntry, mask_entry};
pub use file::{ClientFile, EntryChange, GATEWAY_ENTRY_NAME};
pub use format::ClientConfigFormat;
pub use journal::{ProfileBinding, RollbackResult, SyncJournal};
pub use plan::SyncPlan;
