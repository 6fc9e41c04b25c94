//! Working out when the recovered records were appended. A segment file does not say.
//!
//! The dates come from the journal's entries, whether their batches are replayed or were found in the
//! segment. They feed the log's timeline, and the times by which the segment rolls and expires.

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch;
use crate::storage::journal::{DATE_EVERY_MS, Entry};
use crate::storage::log::{Bucket, Log};
use crate::storage::segment::Segment;

/// Dates whatever the checkpoint's timeline lacks, from each segment's first and last append.
pub fn begin(log: &mut Log) {
    let undated =
        log.segments_from(log.timeline.end()).filter(|segment| segment.next > segment.base);
    for Segment { next, first_append, last_append, .. } in Vec::from_iter(undated.copied()) {
        log.date_records(Bucket { end: next, first: first_append, last: last_append });
    }
}

/// Dates the direct commits that came before `entry`, and had no entry of their own.
pub fn note_commits_before(log: &mut Log, entry: &Entry) {
    date_undated(log, entry.offset, entry.time);
}

/// Dates the records up to the end of `entry`.
pub fn note_entry(log: &mut Log, entry: &Entry) {
    if (log.active().base..log.active().next).contains(&entry.offset) {
        log.date_active_segment(entry.time);
    }
    note_commits_before(log, entry);
    let last = batch::split(&entry.batches).last().map(|(header, _)| header.last_offset());
    log.date_records(Bucket::at(last.unwrap_or(entry.offset).next(), entry.time));
}

/// Makes the dates end where the recovered log does. It ended at `recorded_end` in the checkpoint.
pub fn finish(log: &mut Log, recorded_end: Offset, now: Timestamp) {
    date_undated(log, log.end().offset, now);
    log.undate_past_end();
    if log.end().offset > recorded_end {
        // The crash may have taken the entry that dated the last records, and they must not expire
        // early.
        log.date_active_segment(now);
    }
}

/// A commit goes without an entry only if it comes within a second of one that had one.
fn date_undated(log: &mut Log, end: Offset, no_later_than: Timestamp) {
    let first = log.timeline.last_append().unwrap_or(no_later_than);
    let last = no_later_than.clamp(first, Timestamp(first.0 + DATE_EVERY_MS));
    log.date_records(Bucket { end, first, last });
}
