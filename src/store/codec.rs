//! The bincode encoding of records. A record's field names are not stored, only their order and types.

use bincode::error::DecodeError;

/// Keeps a corrupted length from causing a huge allocation.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

/// A type that can be the value of a table.
pub trait Record: bincode::Encode + bincode::Decode<()> {}

impl<T: bincode::Encode + bincode::Decode<()>> Record for T {}

pub fn encode_value(value: impl bincode::Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, get_bincode_config()).expect("encoding into memory cannot fail")
}

pub fn decode_value<T: Record>(bytes: &[u8]) -> Result<T, DecodeError> {
    bincode::decode_from_slice(bytes, get_bincode_config()).map(|(value, _)| value)
}

/// Like [`decode_value`], for a type that borrows strings and byte slices from `bytes`.
pub fn decode_borrowed<'a, T: bincode::BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    bincode::borrow_decode_from_slice(bytes, get_bincode_config()).map(|(value, _)| value)
}

fn get_bincode_config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_RECORD_BYTES>()
}
