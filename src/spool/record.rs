//! The metadata of a stored result.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{clock, digest, text};

/// Even an empty result counts as this large, so that `spool.max_size` bounds the number of results.
const MIN_CHARGED_BYTES: usize = 4 << 10;

/// Holds the start of the text.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a call id")]
pub struct InvalidCallId(String);

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    bincode::Encode,
    bincode::Decode,
)]
#[serde(into = "String", try_from = "String")]
pub struct CallId(pub(super) [u8; 8]);

#[derive(Debug, Clone, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct ResultOrigin {
    /// The identity that may read the result.
    pub owner: Arc<str>,
    pub agent: Arc<str>,
    pub server: String,
    pub tool: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
#[serde(rename_all = "lowercase")]
pub enum ResultState {
    /// The call is running, or its result is being written.
    Pending,
    Stored,
    Failed(String),
    /// The hub ended while the call was running.
    Unknown,
    /// Written only by version 0.1.0, while it removed the result's bytes.
    Erased,
}

#[derive(Debug, Clone, Serialize, Deserialize, bincode::Encode, bincode::Decode)]
pub struct ResultRecord {
    pub id: CallId,
    pub origin: ResultOrigin,
    /// The Unix time of its creation.
    pub millis: u64,
    pub state: ResultState,
    pub raw_bytes: usize,
    pub text_bytes: usize,
    /// Whether the text ends with the JSON of `structuredContent`.
    pub with_structured: bool,
}

impl ResultState {
    pub fn get_name(&self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Stored => "stored",
            Self::Failed(_) => "failed",
            Self::Unknown | Self::Erased => "unknown",
        }
    }
}

impl ResultRecord {
    pub fn new(id: CallId, origin: ResultOrigin, state: ResultState) -> Self {
        Self {
            id,
            origin,
            millis: clock::get_unix_millis(),
            state,
            raw_bytes: 0,
            text_bytes: 0,
            with_structured: false,
        }
    }

    /// The size that counts toward `spool.max_size`.
    pub(super) fn get_charged_bytes(&self) -> u64 {
        self.raw_bytes.max(MIN_CHARGED_BYTES) as u64
    }
}

impl CallId {
    pub fn generate_random() -> Self {
        Self(digest::generate_random_bytes())
    }
}

impl FromStr for CallId {
    type Err = InvalidCallId;

    fn from_str(source: &str) -> Result<Self, InvalidCallId> {
        match u64::from_str_radix(source.trim(), 16) {
            Ok(number) => Ok(Self(number.to_be_bytes())),
            Err(_) => Err(InvalidCallId(text::truncate_bytes(source, 40).to_string())),
        }
    }
}

impl TryFrom<String> for CallId {
    type Error = InvalidCallId;

    fn try_from(source: String) -> Result<Self, InvalidCallId> {
        source.parse()
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        digest::encode_hex(&id.0)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&digest::encode_hex(&self.0))
    }
}
