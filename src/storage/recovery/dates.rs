//! Bringing a partition's timeline from its checkpoint up to the end of its recovered log.
//!
//! It goes by the journal's entries alone, so it does not matter whether their batches are replayed
//! or were found in the segment.

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch;
use crate::storage::journal::{DATE_EVERY_MS, Entry};
use crate::storage::log::{Bucket, Log, Timeline};

/// A checkpoint without a timeline still has the times of each segment's first and last append.
pub fn begin(log: &mut Log) {
    for segment in log.closed.iter().chain([&log.active.segment]) {
        if segment.next > segment.base {
            let (first, last) = (segment.first_append, segment.last_append);
            log.timeline.add(Bucket { end: segment.next, first, last });
        }
    }
}

pub fn note_entry(log: &mut Log, entry: &Entry) {
    let (timeline, segment) = (&mut log.timeline, &mut log.active.segment);
    if (segment.base..segment.next).contains(&entry.offset) {
        segment.note_append(entry.time);
    }
    note_undated(timeline, entry.offset, entry.time);
    let last = batch::split(&entry.batches).last().map(|(header, _)| header.last_offset());
    timeline.add(Bucket::at(last.unwrap_or(entry.offset).next(), entry.time));
}

/// Both the checkpoint and the journal may have dated records that did not survive.
pub fn finish(log: &mut Log, now: Timestamp) {
    let end = log.end().offset;
    note_undated(&mut log.timeline, end, now);
    log.timeline.cut_at(end);
}

/// A commit goes without an entry only if it comes soon after one that had one.
fn note_undated(timeline: &mut Timeline, end: Offset, no_later_than: Timestamp) {
    let first = timeline.last_append().unwrap_or(no_later_than);
    let last = no_later_than.clamp(first, Timestamp(first.0 + DATE_EVERY_MS));
    timeline.add(Bucket { end, first, last });
}
