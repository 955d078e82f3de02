//! One prompt of one server.

use std::sync::OnceLock;

use super::names::{NamedDefinition, PublicName};
use super::review_text::format_reviewed_members;
use crate::digest::Digest;
use crate::protocol::Object;

/// The members that a model or a user reads, and that a review therefore covers.
const REVIEWED_MEMBERS: [&str; 3] = ["title", "description", "arguments"];

pub struct Prompt {
    /// The name that the server uses.
    pub name: String,
    pub public_name: PublicName,
    pub definition: Object,
    fingerprint: OnceLock<Digest>,
}

impl Prompt {
    pub(super) fn new(NamedDefinition { upstream_name, public_name, definition }: NamedDefinition) -> Self {
        Self { name: upstream_name, public_name, definition, fingerprint: OnceLock::new() }
    }

    pub(super) fn format_review_text(&self) -> String {
        format_reviewed_members(&self.definition, &REVIEWED_MEMBERS)
    }

    pub(super) fn get_fingerprint(&self) -> Digest {
        *self.fingerprint.get_or_init(|| Digest::from_bytes(self.format_review_text()))
    }
}
