//! How tables of records map onto the single tree of a sled database (store format 2).
//!
//! sled writes a node of more than 128 KiB as a separate file, and deadlocks if that write fails. A node has
//! at most about 20 entries (320 in an index node), so bounding keys and values here keeps every node in the
//! log.
//!
//! | sled key | sled value |
//! |---|---|
//! | `0x00` | The database's counters |
//! | table name, `0x00`, key (a "record key") | `0x00` and the value, or `0x01` and its length in four bytes |
//! | `0xFF`, record key, chunk index in four bytes | One chunk of a value that is not inline |

use crate::digest::Digest;
use crate::store::engine::{KeyRange, KeyValue};

pub const COUNTERS_KEY: &[u8] = &[0];
const OVERFLOW_PREFIX: u8 = 0xFF;
const INLINE_TAG: u8 = 0;
const OVERFLOW_TAG: u8 = 1;
/// The largest inline value, and the size of a chunk. It fits a 4 KiB chunk of a result with its header.
const MAX_VALUE_BYTES: usize = 4608;
/// It fits the longest token name. Longer keys exist only in tables that are never scanned by range.
const MAX_KEY_BYTES: usize = 320;

/// The value that sled holds under a record key.
pub enum Head<'a> {
    Inline(&'a [u8]),
    Overflow { length: usize },
}

impl<'a> Head<'a> {
    pub fn parse_head(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_first()? {
            (&INLINE_TAG, value) => Some(Self::Inline(value)),
            (&OVERFLOW_TAG, length) => {
                Some(Self::Overflow { length: u32::from_be_bytes(length.try_into().ok()?) as usize })
            }
            _ => None,
        }
    }

    pub fn get_value_length(&self) -> usize {
        match self {
            Self::Inline(value) => value.len(),
            Self::Overflow { length } => *length,
        }
    }

    /// The sled keys of the value's chunks, in order.
    pub fn list_chunk_keys(&self, record_key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let chunk_count = match self {
            Self::Inline(_) => 0,
            Self::Overflow { length } => length.div_ceil(MAX_VALUE_BYTES),
        };
        (0..chunk_count as u32)
            .map(move |index| [&[OVERFLOW_PREFIX], record_key, &index.to_be_bytes()].concat())
    }
}

/// The sled entries that hold one record.
pub fn encode_record(record_key: &[u8], value: &[u8]) -> Vec<KeyValue> {
    if value.len() <= MAX_VALUE_BYTES {
        return vec![(record_key.to_vec(), [&[INLINE_TAG], value].concat())];
    }
    let head = Head::Overflow { length: value.len() };
    let chunks = head.list_chunk_keys(record_key).zip(value.chunks(MAX_VALUE_BYTES).map(<[u8]>::to_vec));
    let head_bytes = [&[OVERFLOW_TAG], &(value.len() as u32).to_be_bytes()[..]].concat();
    chunks.chain([(record_key.to_vec(), head_bytes)]).collect()
}

/// A `key` of more than `MAX_KEY_BYTES` ends in its hash instead of its tail.
pub fn encode_record_key(table: &str, key: &[u8]) -> Vec<u8> {
    if key.len() <= MAX_KEY_BYTES {
        return join_table_and_key(table, key);
    }
    let digest = Digest::from_bytes(key);
    join_table_and_key(table, &[&key[..MAX_KEY_BYTES - digest.0.len()], &digest.0].concat())
}

/// Returns the table name and the key.
pub fn split_record_key(record_key: &[u8]) -> (&[u8], &[u8]) {
    let separator = memchr::memchr(0, record_key).expect("a record key has a separator");
    (&record_key[..separator], &record_key[separator + 1..])
}

/// The record keys of `keys` in `table`. The result always has an upper bound.
pub fn encode_range(table: &str, keys: &KeyRange) -> KeyRange {
    let end = match keys.end.is_empty() {
        true => [table.as_bytes(), &[1]].concat(),
        false => join_table_and_key(table, &keys.end),
    };
    join_table_and_key(table, &keys.start)..end
}

/// The record keys of all tables.
pub fn get_full_range() -> KeyRange {
    vec![1]..vec![OVERFLOW_PREFIX]
}

fn join_table_and_key(table: &str, key: &[u8]) -> Vec<u8> {
    [table.as_bytes(), &[0], key].concat()
}
