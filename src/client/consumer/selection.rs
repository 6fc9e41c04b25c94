//! Which of a partition's records a consumer reads.

use crate::base::{Offset, Timestamp};

/// Where to start in a partition that has no offset to resume from.
#[derive(Clone, Copy)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    Time(Timestamp),
}

/// A time from which on records are not wanted. Once the clock has reached it, each partition ends
/// where its log does then.
#[derive(Clone, Copy)]
pub enum Until {
    /// Leaves out every record outside the range, which begins at a [`Start::Time`]. Producers
    /// choose timestamps, so one in the range may follow any other, and no request can tell whether
    /// one does. A partition is therefore read to its end, or to its first record that is
    /// `grace_ms` or more past the range.
    Filter { time: Timestamp, grace_ms: Option<i64> },
    /// Ends each partition at its first record of this time or later. That leaves nothing out
    /// before the consumer's position, so a group can commit it.
    FirstRecord(Timestamp),
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub start: Start,
    /// Whether to read only what a partition holds at the time when it is assigned.
    pub stops_at_end: bool,
    pub until: Option<Until>,
    pub is_read_committed: bool,
    /// Whether each leader's partitions get their first turn from the highest down.
    pub is_highest_first: bool,
}

/// What becomes of a record.
pub enum Verdict {
    Visit,
    Skip,
    EndPartition,
}

impl Selection {
    pub fn until_time(&self) -> Option<Timestamp> {
        self.until.map(|(Until::Filter { time, .. } | Until::FirstRecord(time))| time)
    }

    #[inline]
    pub fn judge(&self, timestamp: Timestamp) -> Verdict {
        match (self.until, self.start) {
            (Some(Until::FirstRecord(until)), _) if timestamp >= until => Verdict::EndPartition,
            (Some(Until::Filter { time, grace_ms }), _) if timestamp >= time => {
                let is_past_grace = grace_ms.is_some_and(|grace| timestamp.since(time) >= grace);
                if is_past_grace { Verdict::EndPartition } else { Verdict::Skip }
            }
            (Some(Until::Filter { .. }), Start::Time(from)) if timestamp < from => Verdict::Skip,
            _ => Verdict::Visit,
        }
    }
}
