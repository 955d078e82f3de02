//! Size limits that apply to messages on every transport.

/// The largest message that mcphub reads, from a client or a server.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The most messages that a client may send in one JSON-RPC batch.
pub const MAX_BATCH_LENGTH: usize = 1000;

/// The deepest nesting of JSON arrays and objects that mcphub reads.
pub const MAX_DEPTH: usize = 512;
