//! The one access decision. Listing, search, calls, stored results, resources, prompts and
//! `mcphub access explain` all use [`decide_access`]. This module does no I/O.
//!
//! A caller's [`Grant`] names what it is bound to. [`Scope::resolve_grant`] looks those names up in the config, and
//! [`decide_access`] evaluates the resulting [`Scope`] against one [`AccessTarget`].

mod decision;
mod evaluate;
mod grant;
mod identity;
mod presentation;
mod scope;
mod target;

pub use decision::{AccessDecision, PolicyCheck};
pub use evaluate::{decide_access, get_classified_tier};
pub use grant::Grant;
pub use identity::Identity;
pub use presentation::Presentation;
pub use scope::Scope;
pub use target::{AccessTarget, PromptAttributes, ToolAttributes};
