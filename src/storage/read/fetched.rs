//! What a read asks for, and what it gets.

use bytes::Bytes;

use crate::base::Offset;
use crate::kafka::format::transaction::AbortedTxn;

/// How much a read may return.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    pub bytes: usize,
    /// The first batch comes whole even if it is larger, so that a consumer can get past it.
    pub at_least_one: bool,
}

impl ReadLimit {
    /// The limit in bytes, given that the first batch has this `size`.
    pub(super) fn for_first_batch(self, size: usize) -> usize {
        if self.at_least_one { self.bytes.max(size) } else { self.bytes }
    }
}

/// Whole, checked batches, in pieces that may break anywhere. There may be none even below the high
/// watermark, if the first is over the limit or memory for reads has run out for now.
#[derive(Debug, Default)]
pub struct Fetched {
    pub pieces: Vec<Bytes>,
    pub bytes: usize,
    pub records: u64,
    /// The offset to read from next.
    pub next: Offset,
    /// The aborted transactions that overlap the batches, if the reader asked for them.
    pub aborted: Vec<AbortedTxn>,
}
