//! The levels and partitions of the usage table, and its keys.
//!
//! A key is a level (one byte), a partition (one byte), a [`BatchId`] and a sequence number (four bytes). A marker
//! has no sequence number.

use std::ops::Range;

use crate::clock::{DAY, HOUR, MINUTE, Seconds};
use crate::digest::{Digest, generate_random_bytes};
use crate::store::{KeyRange, get_prefix_range};

pub struct Level {
    pub period_length: Seconds,
    pub retention: Seconds,
}

/// Level 0 holds the batches as they were written, until they are rolled up.
pub const LEVELS: [Level; 4] = [
    Level { period_length: 1, retention: 0 },
    Level { period_length: MINUTE, retention: 2 * HOUR },
    Level { period_length: HOUR, retention: 8 * DAY },
    Level { period_length: DAY, retention: 400 * DAY },
];

/// Has an empty record for each batch that has not been rolled up into the next level.
pub const MARKER_PARTITION: u8 = 0;
pub const BY_TOOL_PARTITION: u8 = 1;
pub const BY_AGENT_PARTITION: u8 = 2;
/// Ungrouped rows, distributed by the hash of the agent's name.
pub const UNGROUPED_PARTITIONS: Range<u8> = 64..128;
/// The only partition of level 0.
pub const LEVEL_0_PARTITION: u8 = UNGROUPED_PARTITIONS.start;

/// The start of a batch's period, and random bytes.
#[derive(Clone, Copy)]
pub struct BatchId([[u8; 8]; 2]);

impl BatchId {
    pub fn generate_for(period_start: Seconds) -> Self {
        Self([period_start.to_be_bytes(), generate_random_bytes()])
    }

    /// The start of the keys of this batch in `partition` of `level`.
    pub(super) fn encode_key_prefix(self, level: usize, partition: u8) -> Vec<u8> {
        encode_key(level, partition, self.0.as_flattened())
    }
}

/// The partition that has a record for each batch of `level` that has not been rolled up. Level 0 needs no
/// markers, because a rollup removes its batches.
pub fn get_pending_partition(level: usize) -> u8 {
    if level == 0 { LEVEL_0_PARTITION } else { MARKER_PARTITION }
}

pub fn get_agent_partition(agent: &str) -> u8 {
    UNGROUPED_PARTITIONS.start + Digest::from_bytes(agent).0[0] % UNGROUPED_PARTITIONS.len() as u8
}

/// The keys of the batches whose period starts in `period_starts`.
pub fn get_period_range(level: usize, partition: u8, period_starts: Range<Seconds>) -> KeyRange {
    let encode_bound = |time: Seconds| encode_key(level, partition, &time.to_be_bytes());
    encode_bound(period_starts.start)..encode_bound(period_starts.end)
}

/// The keys in `partition` of the batch that `marker_key` marks.
pub fn get_batch_range(marker_key: &[u8], partition: u8) -> KeyRange {
    get_prefix_range(&encode_key(marker_key[0].into(), partition, &marker_key[2..]))
}

pub fn decode_period_start(key: &[u8]) -> Seconds {
    key[2..].first_chunk().map_or(0, |bytes| Seconds::from_be_bytes(*bytes))
}

fn encode_key(level: usize, partition: u8, suffix: &[u8]) -> Vec<u8> {
    [&[level as u8, partition], suffix].concat()
}
