//! Converts one server entry between mcphub's format and a client's.

mod mask;
mod read;
mod server_entry;
mod write;

pub use mask::mask_entry;
pub use read::EntryReadError;
pub use server_entry::ServerEntry;
pub use write::EntryWriteError;
