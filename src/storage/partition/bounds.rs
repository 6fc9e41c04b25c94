//! The offsets that a consumer can read.

use crate::base::Offset;
use crate::base::metrics::{Count, PartitionStats};
use crate::storage::log::Log;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// From here to `start`, only markers and aborted records are known to have been deleted.
    pub deleted_end: Offset,
    pub start: Offset,
    /// No transaction that is still open has records before this.
    pub last_stable: Offset,
    /// From here to the high watermark there are only markers and aborted records.
    pub records_end: Offset,
    pub high_watermark: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Bounds {
    pub(super) fn of(log: &Log) -> Self {
        let high_watermark = log.marks.visible.offset;
        let records_end = log.transactions.records_end().min(high_watermark);
        let Log { deleted_end, start, .. } = *log;
        Self { deleted_end, start, last_stable: log.last_stable(), records_end, high_watermark }
    }

    /// As the partition's shard last published them.
    pub fn published_in(stats: &PartitionStats) -> Self {
        let offset = |count: &Count| Offset(count.get() as i64);
        Self {
            deleted_end: offset(&stats.deleted_end),
            start: offset(&stats.log_start),
            last_stable: offset(&stats.last_stable),
            records_end: offset(&stats.records_end),
            high_watermark: offset(&stats.high_watermark),
        }
    }

    pub fn end_for(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::ReadCommitted => self.last_stable,
        }
    }
}

pub(super) fn publish_bounds(log: &Log, stats: &PartitionStats) {
    let Bounds { deleted_end, start, last_stable, records_end, high_watermark } = Bounds::of(log);
    stats.high_watermark.set(high_watermark.0 as u64);
    stats.records_end.set(records_end.0 as u64);
    stats.last_stable.set(last_stable.0 as u64);
    stats.log_start.set(start.0 as u64);
    stats.deleted_end.set(deleted_end.0 as u64);
    stats.open_since.set(log.transactions.open_since().map_or(0, |time| time.0 as u64));
}
