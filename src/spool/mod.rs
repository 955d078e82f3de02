//! Stores large and detached results, pages and queries them, and lets only their owner read them.

mod actor;
mod content;
mod grep;
mod handle;
mod index;
mod json_path;
mod json_values;
mod outline;
pub mod page;
mod pattern;
mod record;
mod result_store;
mod selection;
mod text_index;

pub use actor::{ScopeCheck, SpoolActor, SpoolMessage};
pub use content::ResultContent;
pub use handle::{Spool, SpoolError};
pub use outline::format_outline;
pub use record::{CallId, InvalidCallId, ResultOrigin, ResultRecord, ResultState};
pub use result_store::ResultStore;
pub use selection::Selection;
