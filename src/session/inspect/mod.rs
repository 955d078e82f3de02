//! What an operator can ask about a caller's view. It is the same view that the caller gets.

mod explanation;
mod inspector;

pub use explanation::{AccessCheck, AccessExplanation, TargetKind};
pub use inspector::{Inspector, ProbeResult, ToolAccessReport};
