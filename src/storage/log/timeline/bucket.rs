//! Runs of records that were appended at about the same time, packed into a few bytes each.
//!
//! ```text
//! bucket  three unsigned varints: its end less the previous bucket's, its first time less the
//!         previous bucket's last, and its last time less its first. The first counts from zero
//! ```

use crate::base::{Offset, Timestamp};

const MAX_PACKED_BYTES: usize = 30;

/// The records from the previous bucket's end to this one's, all appended in `first..=last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub end: Offset,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Bucket {
    pub fn at(end: Offset, time: Timestamp) -> Self {
        Self { end, first: time, last: time }
    }

    pub fn midpoint(&self) -> Timestamp {
        Timestamp(self.first.0.midpoint(self.last.0))
    }
}

/// Buckets in the order of both their offsets and their times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packed {
    pub bytes: Vec<u8>,
    /// The end and the last time of the final bucket. The next one is stored relative to them.
    pub end: Offset,
    pub last: Timestamp,
}

impl Packed {
    pub fn push(&mut self, Bucket { end, first, last }: Bucket) {
        let steps =
            [end - self.end, first.since(self.last), last.since(first)].map(i64::cast_unsigned);
        self.bytes = postcard::to_extend(&steps, std::mem::take(&mut self.bytes))
            .expect("postcard can encode any integer");
        self.end = end;
        self.last = last;
    }

    /// Whether the next push might have to allocate.
    pub fn is_full(&self) -> bool {
        self.bytes.capacity() - self.bytes.len() < MAX_PACKED_BYTES
    }

    /// Leaves room to grow by an eighth, and no more.
    pub fn fit(&mut self) {
        let room = self.bytes.len() / 8 + 2 * MAX_PACKED_BYTES;
        self.bytes.shrink_to(self.bytes.len() + room);
        self.bytes.reserve_exact(room);
    }
}

impl FromIterator<Bucket> for Packed {
    fn from_iter<I: IntoIterator<Item = Bucket>>(buckets: I) -> Self {
        let mut packed = Self::default();
        buckets.into_iter().for_each(|bucket| packed.push(bucket));
        packed
    }
}

pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = Bucket> {
    let mut previous = Bucket::default();
    std::iter::from_fn(move || {
        let steps: [u64; 3];
        (steps, bytes) = postcard::take_from_bytes(bytes).ok()?;
        let [records, silence, width] = steps.map(u64::cast_signed);
        let first = Timestamp(previous.last.0.saturating_add(silence));
        let last = Timestamp(first.0.saturating_add(width));
        previous = Bucket { end: previous.end + records, first, last };
        Some(previous)
    })
}
