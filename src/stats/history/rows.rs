//! The records of the usage table, each of which is a list of rows.

use crate::stats::usage::{EncodedUsage, Usage, UsageKey};
use crate::store::TableBatch;

/// With larger values, sled's memory and disk use keep growing.
const TARGET_RECORD_BYTES: usize = 4 << 10;
/// An estimate for a row's key and counts.
const ROW_OVERHEAD_BYTES: usize = 64;

pub type UsageRow = (UsageKey, EncodedUsage<Vec<u8>>);

pub fn encode_row((key, usage): (&UsageKey, &Usage)) -> UsageRow {
    (key.clone(), usage.encode_usage())
}

/// Adds `rows` to `batch`, as records whose keys are `key_prefix` and a sequence number.
pub fn stage_rows(
    batch: &mut TableBatch<Vec<UsageRow>>,
    key_prefix: &[u8],
    rows: impl IntoIterator<Item = UsageRow>,
) {
    let mut rows = rows.into_iter().peekable();
    let mut sequence_number = 0u32;
    while rows.peek().is_some() {
        let (mut record, mut record_bytes) = (Vec::new(), 0);
        while let Some((key, usage)) = rows.next_if(|_| record_bytes < TARGET_RECORD_BYTES) {
            record_bytes += ROW_OVERHEAD_BYTES + 2 * usage.latencies.get_entry_count();
            record.push((key, usage));
        }
        sequence_number += 1;
        batch.put_record([key_prefix, &sequence_number.to_be_bytes()].concat(), &record);
    }
}
