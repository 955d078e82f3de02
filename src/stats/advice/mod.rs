//! The config changes that a report suggests, each with the command that makes it.

mod inputs;
mod pins;
mod recommender;
mod unused_servers;

pub use super::report::Advice;
pub use recommender::Recommender;
