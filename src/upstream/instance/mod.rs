//! One running copy of a server: a process, or a session with a remote server.

mod background;
mod capability_check;
mod handshake;
mod lists;
mod probe;
mod refresh;
mod saved_catalog;
mod start;
mod start_params;
mod state;
mod subscription;

pub use lists::ListKind;
pub use start::start_instance;
pub use start_params::{Initiator, StartParams};
pub use state::Instance;
pub use subscription::{SubscriptionTopic, UpstreamSubscription};
