//! What servers offer: their definitions under public names, the cached copies, review, and search.
//!
//! A server returns a [`Listing`], which is parsed into a [`Catalog`]. The [`CatalogStore`] caches the catalogs of
//! all servers and knows which definitions an operator has approved.

mod approved;
mod cache_entry;
mod capabilities;
mod definition;
mod listing;
mod names;
mod prompt;
mod review;
mod review_text;
pub mod search;
mod server_catalog;
mod signature;
mod store;
mod tables;
mod tool;
mod validation;

pub use cache_entry::{CachedCatalog, CatalogKey, InstanceCatalog};
pub use capabilities::CapabilityCheck;
pub use definition::{Definition, DefinitionKind};
pub use listing::{Listing, MAX_LIST_ENTRIES};
pub use names::PublicName;
pub use prompt::Prompt;
pub use review::PendingToolChange;
pub use server_catalog::Catalog;
pub use store::CatalogStore;
pub use tables::SaveMode;
pub use tool::Tool;
