//! When each of a partition's records was appended, by the broker's clock: to within half a second
//! or 1/24 of its age, whichever is more.
//!
//! Records are grouped in buckets a second wide, and neighbours merge as they age, so the size grows
//! with the logarithm of the log's age.

mod bucket;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::bucket::Bucket;
use self::bucket::{Packed, unpack};
use crate::base::{Offset, Timestamp};
use crate::storage::stored::TimelineExcerpt;

/// A bucket may span this much time, however young it is.
const WIDTH_MS: i64 = 1000;
/// A bucket may span a twelfth of its age. Its midpoint is then off by 4.2% at most. Lag is
/// promised to within 5%, and the rest is left for the coarser dates that recovery takes from the
/// journal.
const AGE_PER_WIDTH: i64 = 12;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    older: Packed,
    /// The last bucket. It is never merged or forgotten, so it always tells how far the log is
    /// dated.
    newest: Option<Bucket>,
}

impl Timeline {
    /// The offset after the last record that has a date.
    pub fn end(&self) -> Offset {
        self.newest.map_or(self.older.end, |newest| newest.end)
    }

    pub fn last_append(&self) -> Option<Timestamp> {
        self.newest.map(|newest| newest.last)
    }

    pub fn buckets(&self) -> impl Iterator<Item = Bucket> {
        unpack(&self.older.bytes).chain(self.newest)
    }

    /// About when the first record at or after `offset` was appended.
    pub fn appended_at(&self, offset: Offset) -> Option<Timestamp> {
        // Most consumers are in the newest bucket.
        let older = if offset < self.older.end { &self.older.bytes[..] } else { &[] };
        Some(unpack(older).chain(self.newest).find(|bucket| offset < bucket.end)?.midpoint())
    }

    /// Dates those of the records before the bucket's end that have no date yet.
    pub fn add(&mut self, bucket: Bucket) {
        if bucket.end <= self.end() {
            return;
        }
        if let Some(newest) = &mut self.newest {
            let last = newest.last.max(bucket.last);
            if newest.first <= bucket.first && last.since(newest.first) <= WIDTH_MS {
                (newest.end, newest.last) = (bucket.end, last);
                return;
            }
        }
        if bucket.first < self.last_append().unwrap_or(self.older.last) {
            // The clock has gone back. What came before this bucket cannot be younger than it.
            let cap = |time: Timestamp| time.min(bucket.first);
            self.rewrite(|old| Some(Bucket { first: cap(old.first), last: cap(old.last), ..old }));
        }
        if let Some(previous) = self.newest.replace(bucket) {
            if self.older.is_full() {
                self.thin(bucket.first);
            }
            self.older.push(previous);
        }
    }

    /// Merges neighbouring buckets as far as their ages at `now` allow. Since they only get older,
    /// a merge never has to be undone.
    fn thin(&mut self, now: Timestamp) {
        let mut thinned = Packed::default();
        let last = unpack(&self.older.bytes).reduce(|earlier, later| {
            let widest = WIDTH_MS.max(now.since(later.last) / AGE_PER_WIDTH);
            if later.last.since(earlier.first) <= widest {
                return Bucket { first: earlier.first, ..later };
            }
            thinned.push(earlier);
            later
        });
        last.into_iter().for_each(|last| thinned.push(last));
        thinned.fit();
        self.older = thinned;
    }

    pub fn forget_before(&mut self, start: Offset) {
        let end = self.end();
        self.rewrite(|bucket| (bucket.end > start || bucket.end == end).then_some(bucket));
    }

    /// Forgets the offsets from `end` on, which other records will take.
    pub fn cut_at(&mut self, end: Offset) {
        if end < self.end() {
            self.rewrite(|bucket| Some(Bucket { end: bucket.end.min(end), ..bucket }));
        }
    }

    /// Removes the dates of the offsets from `end` on, which hold only markers and aborted records.
    /// They then take the date of the record that is being appended `now`.
    pub fn undate_from(&mut self, end: Offset, now: Timestamp) {
        let is_recent = self.newest.is_some_and(|newest| now.since(newest.first) <= WIDTH_MS);
        if end < self.older.end || !is_recent {
            self.cut_at(end);
        }
    }

    /// Gives each of the `emptied` ranges, which are in order and have no records, the date of the
    /// record that follows it. Says whether that changed anything.
    pub fn skip(&mut self, emptied: &[Range<Offset>]) -> bool {
        let (end, mut changed) = (self.end(), false);
        self.rewrite(|bucket| {
            let range = emptied.get(emptied.partition_point(|range| range.end < bucket.end));
            let range = range.filter(|range| range.start < bucket.end && bucket.end < end);
            changed |= range.is_some();
            Some(Bucket { end: range.map_or(bucket.end, |range| range.start), ..bucket })
        });
        changed
    }

    /// Replaces each bucket by what `change` makes of it. One that is left without offsets is
    /// dropped.
    fn rewrite(&mut self, change: impl FnMut(Bucket) -> Option<Bucket>) {
        let mut rewritten = Self::default();
        for bucket in self.buckets().filter_map(change) {
            if bucket.end > rewritten.end()
                && let Some(previous) = rewritten.newest.replace(bucket)
            {
                rewritten.older.push(previous);
            }
        }
        rewritten.older.bytes.shrink_to_fit();
        *self = rewritten;
    }

    /// What a copy of this timeline lacks, if it has the dates of the offsets before `known_below`.
    pub fn excerpt(&self, known_below: Offset) -> Option<TimelineExcerpt> {
        let (mut buckets, mut from) = (self.buckets().peekable(), Offset(0));
        while let Some(known) = buckets.next_if(|bucket| bucket.end <= known_below) {
            from = known.end;
        }
        buckets.peek()?;
        Some(TimelineExcerpt { from, buckets: buckets.collect::<Packed>().bytes })
    }

    /// Brings a copy up to date with an [excerpt](Self::excerpt) of the original.
    pub fn apply(&mut self, TimelineExcerpt { from, buckets }: TimelineExcerpt) {
        if from == self.older.end {
            // This is the usual case. It spares loading a checkpoint a rewrite for each record.
            self.newest = None;
        } else {
            self.cut_at(from);
        }
        unpack(&buckets).for_each(|bucket| self.add(bucket));
    }
}
