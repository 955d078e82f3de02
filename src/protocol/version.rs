//! The MCP protocol versions that mcphub supports.

use rmcp::model::ProtocolVersion;
use serde::{Deserialize, Serialize};

/// How a client states its protocol version and capabilities.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, bincode::Encode, bincode::Decode,
)]
#[serde(rename_all = "lowercase")]
pub enum ProtocolGeneration {
    /// Once, in the `initialize` handshake: every version up to 2025-11-25.
    Legacy,
    /// In the `_meta` of every request: version 2026-07-28.
    Modern,
}

/// A supported protocol version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct McpVersion(&'static ProtocolVersion);

impl McpVersion {
    /// The latest version of [`ProtocolGeneration::Modern`].
    pub const MODERN: Self = Self(&ProtocolVersion::V_2026_07_28);
    /// The latest version of [`ProtocolGeneration::Legacy`].
    pub const LEGACY: Self = Self(&ProtocolVersion::V_2025_11_25);
    /// The last version that allows JSON-RPC batches.
    pub const BATCHING: Self = Self(&ProtocolVersion::V_2025_03_26);
    /// From newest to oldest.
    pub const ALL: [Self; 5] = [
        Self::MODERN,
        Self::LEGACY,
        Self(&ProtocolVersion::V_2025_06_18),
        Self::BATCHING,
        Self(&ProtocolVersion::V_2024_11_05),
    ];

    /// Returns `None` if `text` is not a supported version.
    pub fn parse_version(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        self.0.as_str()
    }

    pub fn to_rmcp_version(self) -> ProtocolVersion {
        self.0.clone()
    }

    pub fn get_generation(self) -> ProtocolGeneration {
        if self == Self::MODERN { ProtocolGeneration::Modern } else { ProtocolGeneration::Legacy }
    }

    pub fn supports_batches(self) -> bool {
        // Versions are ISO 8601 dates, so they sort as text.
        self.as_str() <= Self::BATCHING.as_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_each_supported_version() {
        for (text, generation, supports_batches) in [
            ("2026-07-28", ProtocolGeneration::Modern, false),
            ("2025-11-25", ProtocolGeneration::Legacy, false),
            ("2025-06-18", ProtocolGeneration::Legacy, false),
            ("2025-03-26", ProtocolGeneration::Legacy, true),
            ("2024-11-05", ProtocolGeneration::Legacy, true),
        ] {
            let version = McpVersion::parse_version(text).unwrap();
            assert_eq!(
                (version.get_generation(), version.supports_batches()),
                (generation, supports_batches)
            );
        }
        assert_eq!(McpVersion::parse_version("2027-01-01"), None);
    }
}
