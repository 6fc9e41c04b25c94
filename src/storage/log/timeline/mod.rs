//! When each of a partition's records was appended, by the broker's clock: to within half a second
//! or 1/24 of its age, whichever is more.
//!
//! Records are grouped in buckets a second wide, and neighbours merge as they age, so the size grows
//! with the logarithm of the log's age.

mod bucket;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::bucket::Bucket;
use self::bucket::{Packed, unpack};
use crate::base::{Offset, Timestamp};

/// A bucket may always be this wide.
const WIDTH_MS: i64 = 1000;
/// Lag is promised to 5%. A midpoint is then off by 4.2%, which leaves some for the journal's dates.
const AGE_PER_WIDTH: i64 = 12;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    older: Packed,
    /// It is never merged or forgotten, so it always tells how far the log is dated.
    newest: Option<Bucket>,
}

/// The later part of a timeline, which replaces whatever a copy has from `from` on.
#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    from: Offset,
    buckets: Vec<u8>,
}

impl Timeline {
    /// The offset after the last record that it has dated.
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
        unpack(older).chain(self.newest).find(|it| offset < it.end).map(|it| it.midpoint())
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
            self.rewrite(|it| Some(Bucket { first: cap(it.first), last: cap(it.last), ..it }));
        }
        if let Some(previous) = self.newest.replace(bucket) {
            if self.older.is_full() {
                self.thin(bucket.first);
            }
            self.older.push(previous);
        }
    }

    /// Merges the older buckets as far as their ages at `now` allow. They only get older.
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
        self.rewrite(|bucket| Some(bucket).filter(|it| it.end > start || it.end == end));
    }

    /// Forgets the offsets from `end` on, which other records will take.
    pub fn cut_at(&mut self, end: Offset) {
        if end < self.end() {
            self.rewrite(|bucket| Some(Bucket { end: bucket.end.min(end), ..bucket }));
        }
    }

    /// Leaves the offsets from `end` on, which have no records, to be dated by one appended `now`.
    pub fn void_from(&mut self, end: Offset, now: Timestamp) {
        let is_recent = self.newest.is_some_and(|newest| now.since(newest.first) <= WIDTH_MS);
        if end < self.older.end || !is_recent {
            self.cut_at(end);
        }
    }

    /// Gives the offsets in `voids`, which are in order and have no records, the date of the record
    /// that follows them. Says whether that changed anything.
    pub fn skip(&mut self, voids: &[Range<Offset>]) -> bool {
        let (end, mut changed) = (self.end(), false);
        self.rewrite(|bucket| {
            let void = voids.get(voids.partition_point(|void| void.end < bucket.end));
            let void = void.filter(|void| void.start < bucket.end && bucket.end < end);
            changed |= void.is_some();
            Some(Bucket { end: void.map_or(bucket.end, |void| void.start), ..bucket })
        });
        changed
    }

    /// Buckets that `change` leaves without offsets go too.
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

    /// What a copy lacks if it has the offsets before `known_below`.
    pub fn excerpt(&self, known_below: Offset) -> Option<Excerpt> {
        let (mut buckets, mut from) = (self.buckets().peekable(), Offset(0));
        while let Some(known) = buckets.next_if(|it| it.end <= known_below) {
            from = known.end;
        }
        buckets.peek()?;
        Some(Excerpt { from, buckets: buckets.collect::<Packed>().bytes })
    }

    pub fn apply(&mut self, Excerpt { from, buckets }: Excerpt) {
        match from == self.older.end {
            // The usual case, which spares a fold of the checkpoint a rewrite for each record.
            true => self.newest = None,
            false => self.cut_at(from),
        }
        unpack(&buckets).for_each(|bucket| self.add(bucket));
    }
}
