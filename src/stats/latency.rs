//! Latencies in HDR histograms, and their compact stored form. All values are in microseconds.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use hdrhistogram::Histogram;

/// Keeps every percentile within 1%. It determines `BUCKET_STARTS`, so it is part of the stored format.
const SIGNIFICANT_DIGITS: u8 = 2;
/// About 50 days. A longer latency is recorded as this.
const MAX_MICROS: u64 = (1 << 42) - 1;
/// This many buffered entries take 16 KB, about as much as a histogram.
const MAX_BUFFERED_ENTRIES: usize = 1024;

/// The lowest value of each bucket. The stored form identifies a bucket by its index here.
static BUCKET_STARTS: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let histogram = create_histogram();
    let starts = std::iter::successors(Some(0), |micros| Some(histogram.next_non_equivalent(*micros)));
    starts.take_while(|micros| *micros <= MAX_MICROS).collect()
});

/// An HDR histogram that is allocated only when it has enough entries. There is one for each agent and tool, and
/// most of them hold a few calls.
#[derive(Debug, Clone)]
pub enum LatencyHistogram {
    /// Values and their counts, not yet recorded in a histogram.
    Buffered(Vec<(u64, u64)>),
    Allocated(Box<Histogram<u64>>),
}

/// The stored form, at about two bytes for each bucket that is not empty. `Bytes` is `Vec<u8>`, or `&[u8]` for a
/// reader that borrows from the record.
#[derive(bincode::Encode, bincode::Decode)]
pub struct EncodedHistogram<Bytes> {
    last_bucket_index: u16,
    /// For each bucket, the distance from the previous bucket's index, and the count. A pair with count 0 only
    /// advances the index.
    pairs: Bytes,
    /// The index and count of each bucket whose count does not fit in a byte.
    large_counts: Vec<(u16, u64)>,
}

impl Default for LatencyHistogram {
    fn default() -> Self {
        Self::Buffered(Vec::new())
    }
}

impl LatencyHistogram {
    pub fn record_latency(&mut self, latency: Duration) {
        self.record_value(latency.as_micros().min(MAX_MICROS.into()) as u64, 1);
    }

    pub fn merge_histogram(&mut self, other: &Self) {
        match other {
            Self::Buffered(entries) => {
                for &(micros, count) in entries {
                    self.record_value(micros, count);
                }
            }
            Self::Allocated(histogram) => {
                self.allocate_histogram().add(&**histogram).expect("the histogram resizes itself");
            }
        }
    }

    pub fn merge_encoded(&mut self, encoded: &EncodedHistogram<impl AsRef<[u8]>>) {
        match self {
            Self::Buffered(entries) if entries.len() + encoded.get_entry_count() <= MAX_BUFFERED_ENTRIES => {
                encoded.visit_buckets(|micros, count| entries.push((micros, count)));
            }
            _ => {
                let histogram = self.allocate_histogram();
                encoded.visit_buckets(|micros, count| record_in_histogram(histogram, micros, count));
            }
        }
    }

    /// The latency at each of `quantiles`, in milliseconds: the median of its bucket, or 0 without any call.
    pub fn get_quantiles_ms<const N: usize>(&self, quantiles: [f64; N]) -> [f64; N] {
        let histogram = self.to_histogram();
        quantiles.map(|quantile| {
            histogram.median_equivalent(histogram.value_at_quantile(quantile)) as f64 / 1000.0
        })
    }

    /// The median value and the count of each bucket that is not empty.
    pub fn list_buckets(&self) -> Vec<(u64, u64)> {
        let histogram = self.to_histogram();
        let buckets = histogram.iter_recorded();
        buckets
            .map(|bucket| (histogram.median_equivalent(bucket.value_iterated_to()), bucket.count_at_value()))
            .collect()
    }

    pub fn encode_histogram(&self) -> EncodedHistogram<Vec<u8>> {
        let mut entries = match self {
            Self::Buffered(entries) => entries.clone(),
            Self::Allocated(_) => self.list_buckets(),
        };
        entries.sort_unstable();
        let indexed_entries =
            Vec::from_iter(entries.into_iter().map(|(micros, count)| (get_bucket_index(micros), count)));
        let mut encoded =
            EncodedHistogram { last_bucket_index: 0, pairs: Vec::new(), large_counts: Vec::new() };
        for bucket_entries in indexed_entries.chunk_by(|left, right| left.0 == right.0) {
            encoded.append_bucket(bucket_entries[0].0, bucket_entries.iter().map(|(_, count)| count).sum());
        }
        encoded
    }

    fn record_value(&mut self, micros: u64, count: u64) {
        match self {
            Self::Buffered(entries) if entries.len() < MAX_BUFFERED_ENTRIES => entries.push((micros, count)),
            _ => record_in_histogram(self.allocate_histogram(), micros, count),
        }
    }

    fn allocate_histogram(&mut self) -> &mut Histogram<u64> {
        if let Self::Buffered(_) = self {
            *self = Self::Allocated(Box::new(self.to_histogram().into_owned()));
        }
        let Self::Allocated(histogram) = self else { unreachable!("the histogram was just allocated") };
        histogram
    }

    fn to_histogram(&self) -> Cow<'_, Histogram<u64>> {
        match self {
            Self::Allocated(histogram) => Cow::Borrowed(histogram),
            Self::Buffered(entries) => {
                let mut histogram = create_histogram();
                for &(micros, count) in entries {
                    record_in_histogram(&mut histogram, micros, count);
                }
                Cow::Owned(histogram)
            }
        }
    }
}

impl EncodedHistogram<Vec<u8>> {
    /// `index` must not be below that of the previous bucket.
    fn append_bucket(&mut self, index: u16, count: u64) {
        let mut distance = index - self.last_bucket_index;
        while distance > u8::MAX.into() {
            self.pairs.extend([u8::MAX, 0]);
            distance -= u16::from(u8::MAX);
        }
        let small_count = u8::try_from(count).unwrap_or(0);
        self.pairs.extend([distance as u8, small_count]);
        if small_count == 0 {
            self.large_counts.push((index, count));
        }
        self.last_bucket_index = index;
    }
}

impl<Bytes: AsRef<[u8]>> EncodedHistogram<Bytes> {
    /// At least the number of buckets that are not empty.
    pub fn get_entry_count(&self) -> usize {
        self.pairs.as_ref().len() / 2
    }

    /// Calls `visit` with the lowest value and the count of each bucket that is not empty.
    fn visit_buckets(&self, mut visit: impl FnMut(u64, u64)) {
        let bucket_starts = &BUCKET_STARTS[..];
        let get_start = |index: usize| bucket_starts.get(index).copied().unwrap_or(MAX_MICROS);
        let mut index = 0;
        for &[distance, count] in self.pairs.as_ref().as_chunks().0 {
            index += usize::from(distance);
            if count > 0 {
                visit(get_start(index), count.into());
            }
        }
        for &(index, count) in &self.large_counts {
            visit(get_start(index.into()), count);
        }
    }
}

fn create_histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid")
}

fn record_in_histogram(histogram: &mut Histogram<u64>, micros: u64, count: u64) {
    histogram.record_n(micros, count).expect("the histogram resizes itself");
}

fn get_bucket_index(micros: u64) -> u16 {
    (BUCKET_STARTS.partition_point(|start| *start <= micros) - 1) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_all(values: impl IntoIterator<Item = u64>) -> LatencyHistogram {
        let mut histogram = LatencyHistogram::default();
        for micros in values {
            histogram.record_latency(Duration::from_micros(micros));
        }
        histogram
    }

    #[test]
    fn stored_form_matches_version_1() {
        // Bucket 506 covers 1000 to 1003. The second case exceeds the buffer.
        for repeat_count in [300, 2000] {
            let values = [0, 1000, 1003].into_iter().chain(std::iter::repeat_n(1004, repeat_count));
            let encoded = record_all(values).encode_histogram();
            assert_eq!(encoded.pairs, [0, 1, 255, 0, 251, 2, 1, 0]);
            assert_eq!(
                (encoded.last_bucket_index, encoded.large_counts),
                (507, vec![(507, repeat_count as u64)])
            );
        }
    }

    #[test]
    fn histogram_is_allocated_only_beyond_the_buffer() {
        let entry_count = MAX_BUFFERED_ENTRIES as u64;
        assert!(matches!(record_all(0..entry_count), LatencyHistogram::Buffered(_)));
        assert!(matches!(record_all(0..=entry_count), LatencyHistogram::Allocated(_)));
    }

    #[test]
    fn merging_and_storing_equal_recording_in_one_histogram() {
        for [left_count, right_count] in [[3, 5], [3, 5000], [5000, 3], [900, 900], [5000, 9000]] {
            let left_values = (0..left_count).map(|index| index * 7);
            let right_values = (0..right_count).map(|index| index * index);
            let expected = record_all(left_values.clone().chain(right_values.clone())).list_buckets();
            assert_eq!(expected.iter().map(|(_, count)| count).sum::<u64>(), left_count + right_count);

            let (mut merged, right) = (record_all(left_values), record_all(right_values));
            let mut merged_from_store = merged.clone();
            merged.merge_histogram(&right);
            merged_from_store.merge_encoded(&right.encode_histogram());
            assert_eq!(merged.list_buckets(), expected);
            assert_eq!(merged_from_store.list_buckets(), expected);
        }
    }

    #[test]
    fn quantiles_are_bucket_medians() {
        assert_eq!(record_all(1..=100).get_quantiles_ms([0.5, 0.95, 0.99]), [0.05, 0.095, 0.099]);
        assert_eq!(record_all([1000]).get_quantiles_ms([0.5]), [1.002]);
        assert_eq!(record_all([]).get_quantiles_ms([0.5]), [0.0]);
    }
}
