//! Which neighbouring segments become one.
//!
//! A segment that changes is rewritten anyway, so it joins any that it fits with. One that does not
//! change is copied only if it is small, or if the result may be twice its size. So merging copies a
//! byte only a few times in its life: a clean segment of 900 MB is not copied to take in 5 MB.

use crate::base::config::LogConfig;
use crate::storage::segment::{IndexKind, MAX_ABORTED_BYTES, Segment};

/// Bounds how long one swap is in the making, and so how long retention can be kept waiting.
pub const MAX_INPUTS: usize = 256;
/// Copying this much costs about what the syncs of a swap do.
const SMALL_BYTES: u64 = 1 << 20;

/// Whether `next` would fit in one segment with `so_far`, even if it loses no records.
pub fn fits(config: &LogConfig, so_far: &Segment, next: &Segment) -> bool {
    let index_fits = |kind: IndexKind, most: usize| {
        so_far.indexes[kind].bytes + next.indexes[kind].bytes <= most as u64
    };
    // Merging must not keep old records past their retention.
    let span = next.last_append.since(so_far.first_append);
    u64::from(so_far.size) + u64::from(next.size) <= config.segment_bytes as u64
        && next.next - so_far.base <= i32::MAX.into()
        && IndexKind::ALWAYS.into_iter().all(|kind| index_fits(kind, config.segment_index_bytes))
        && index_fits(IndexKind::Aborted, MAX_ABORTED_BYTES)
        && config.retention_ms.is_none_or(|retention| span <= retention)
}

/// Whether an unchanged `segment` is worth copying to an output that has `bytes_before` already,
/// and that the `later` segments may join.
pub fn is_worth_copying<'a>(
    config: &LogConfig,
    bytes_before: u64,
    segment: &Segment,
    later: impl Iterator<Item = &'a Segment>,
) -> bool {
    let size = u64::from(segment.size);
    let mut total = bytes_before + size;
    for next in later.take(MAX_INPUTS) {
        if total + u64::from(next.size) > config.segment_bytes as u64 {
            break;
        }
        total += u64::from(next.size);
    }
    size <= SMALL_BYTES || total >= 2 * size
}
