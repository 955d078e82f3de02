//! A *view* holds the servers, the tool index and the serialized lists of one *scope*, which is the set of servers and
//! tools that a caller may use. Callers with equal scopes share one view,
//! and views that expose the same definitions share one index.

mod cache;
mod handle;
pub mod handshake;
mod index;
mod meta_tools;
mod params;
pub mod roots;
mod scoped_catalog;
mod server_binding;
mod snapshot;
mod tool_list;
mod tool_lookup;
mod uri_table;
mod weak_cache;

pub use cache::ViewCache;
pub use handle::{ViewHandle, ViewWithHandle};
pub use index::{ToolEntry, ToolIndex};
pub use meta_tools::MetaTool;
pub use params::ViewParams;
pub use scoped_catalog::ScopedCatalog;
pub use server_binding::ServerBinding;
pub use snapshot::View;
pub use tool_list::{ListDigests, ListType, ToolList};
pub use tool_lookup::LookupError;
pub use uri_table::UriTable;
