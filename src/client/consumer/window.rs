//! How much a consumer fetches at once, and how far it fetches ahead.
//!
//! A leader has one fetch in flight, so a distant one must be asked for much. With a near one, small
//! fetches are faster: their bytes stay in the processors' caches, and their memory is used again.
//! But a fetch costs the broker some work for each partition, so one of many partitions is large.

use std::time::Duration;

/// The first fetch has this size, so that the first record comes soon. Later ones may double.
const SMALLEST_BYTES: i32 = 1 << 20;
/// A fetch may grow by the smallest size for each such part of a round trip.
const STEP: Duration = Duration::from_micros(500);
/// It may also do so for each such number of partitions.
const PARTITIONS_PER_STEP: u128 = 4;
const MAX_STEPS: u128 = 8;

pub struct Window {
    next_bytes: i32,
    largest_bytes: i32,
}

impl Window {
    pub fn new() -> Self {
        Self { next_bytes: SMALLEST_BYTES, largest_bytes: SMALLEST_BYTES }
    }

    /// Makes room for a leader that takes this long to answer a small request.
    pub fn note_round_trip(&mut self, time: Duration) {
        self.allow(time.as_micros().div_ceil(STEP.as_micros()));
    }

    fn allow(&mut self, steps: u128) {
        self.largest_bytes = self.largest_bytes.max(SMALLEST_BYTES * steps.min(MAX_STEPS) as i32);
    }

    /// The `max_bytes` of the next fetch, which is of this many partitions.
    pub fn next_fetch_bytes(&mut self, partitions: usize) -> i32 {
        self.allow(partitions as u128 / PARTITIONS_PER_STEP);
        let bytes = self.next_bytes;
        self.next_bytes = (2 * bytes).min(self.largest_bytes);
        bytes
    }

    /// No call starts while the buffer has this much.
    pub fn buffer_bytes(&self) -> usize {
        2 * self.largest_bytes as usize
    }
}
