//! What a server returned from its handshake and its list methods, unparsed. This is the stored form of a catalog.

use crate::digest::Digest;
use crate::protocol::ProtocolGeneration;

/// The maximum number of entries that mcphub reads from one list of one server.
pub const MAX_LIST_ENTRIES: usize = 20_000;

/// `capabilities` is a JSON object, and each other byte vector a JSON array.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub struct Listing {
    /// The protocol generation that the server used, which the next start tries first.
    pub generation: ProtocolGeneration,
    pub capabilities: Vec<u8>,
    pub instructions: String,
    pub tools: Vec<u8>,
    /// Empty, and therefore not JSON, if `prompts/list` failed.
    pub prompts: Vec<u8>,
    pub resources: Vec<u8>,
    pub templates: Vec<u8>,
}

impl Listing {
    /// The key under which the listing is stored, so the hashed parts and their order must not change.
    pub fn compute_digest(&self, server: &str) -> Digest {
        Digest::from_parts([
            server.as_bytes(),
            &[self.generation as u8],
            &self.capabilities,
            self.instructions.as_bytes(),
            &self.tools,
            &self.prompts,
            &self.resources,
            &self.templates,
        ])
    }

    pub(super) fn get_size_bytes(&self) -> usize {
        let json_parts = [&self.capabilities, &self.tools, &self.prompts, &self.resources, &self.templates];
        self.instructions.len() + json_parts.into_iter().map(Vec::len).sum::<usize>()
    }
}
