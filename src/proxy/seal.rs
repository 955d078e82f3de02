//! Authenticates state that travels through a client, so that it cannot be forged or used by another caller.

use std::time::Duration;

use rmcp::model::{RequestStateCodec, SealOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;

pub struct Seal(RequestStateCodec);

impl Seal {
    pub fn new(key: [u8; 32]) -> Self {
        Self(RequestStateCodec::try_new(key).expect("a key of 32 bytes is long enough"))
    }

    /// The result opens only with the same `binding`. Without a `lifetime`, equal input gives equal output.
    pub(super) fn seal_value(
        &self,
        value: &impl Serialize,
        binding: &[&str],
        lifetime: Option<Duration>,
    ) -> String {
        let binding = Digest::from_parts(binding);
        let mut options = SealOptions::new().associated_data(binding.as_ref());
        if let Some(lifetime) = lifetime {
            options = options.ttl(lifetime);
        }
        self.0.seal_json_with(value, &options).expect("mcphub's own types serialize")
    }

    /// `None` if `sealed` is forged, has expired, or has another `binding`.
    pub(super) fn open_value<T: DeserializeOwned>(&self, sealed: &str, binding: &[&str]) -> Option<T> {
        self.0.open_json_with(sealed, Digest::from_parts(binding).as_ref()).ok()
    }
}
