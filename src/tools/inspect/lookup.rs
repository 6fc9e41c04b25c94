//! Finds a record as a broker does: segment, index entry, position, batch.

use super::error::settled;
use super::{Entry, IndexReader, InspectError, Kind, LogReader, Segment, StoredBatch, Summary};
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;

/// The first record at or after this is wanted.
#[derive(Clone, Copy)]
pub enum Goal {
    Offset(Offset),
    Time(Timestamp),
}

impl Goal {
    fn may_be_in(self, header: &Header) -> bool {
        match self {
            Self::Offset(offset) => header.last_offset() >= offset,
            Self::Time(time) => header.max_timestamp >= time,
        }
    }

    pub fn is_met_by(self, header: &Header, record: &Record<'_>) -> bool {
        match self {
            Self::Offset(offset) => header.offset_of(record) >= offset,
            Self::Time(time) => header.timestamp_of(record) >= time,
        }
    }
}

pub struct Route {
    pub segment: Segment,
    pub time_entry: Option<Entry>,
    /// Without one, the scan starts at position 0.
    pub index_entry: Option<Entry>,
    pub batches_skipped: u64,
    pub batch: StoredBatch,
    /// Still open, so that the batch's records outlast the file's name.
    pub log: LogReader,
}

/// `None` if every record is before the goal.
pub fn look_up(segments: &[Segment], goal: Goal) -> Result<Option<Route>, InspectError> {
    let first = match goal {
        Goal::Offset(offset) => segments.partition_point(|it| it.base <= offset).saturating_sub(1),
        Goal::Time(_) => 0,
    };
    // Compaction may have taken the rest of a segment's records, so the next is tried too.
    for segment in &segments[first..] {
        if let Some(route) = settled(|| search(segment, goal))? {
            return Ok(Some(route));
        }
    }
    Ok(None)
}

fn search(segment: &Segment, goal: Goal) -> Result<Option<Route>, InspectError> {
    let (time_entry, offset) = match goal {
        Goal::Offset(offset) => (None, Some(offset)),
        Goal::Time(time) => {
            let (summary, read) = Summary::read(segment);
            // If there is damage, the search will meet whatever of it matters.
            if read.is_ok() && summary.max_timestamp < Some(time) {
                return Ok(None);
            }
            let is_early = |it: &Entry| it.timestamp <= Some(time);
            let entry = IndexReader::last_where(segment, Kind::TimeIndex, is_early)?;
            (entry, entry.map(|it| it.offset))
        }
    };
    let is_early = |it: &Entry| Some(it.offset) <= offset;
    let mut index_entry = IndexReader::last_where(segment, Kind::Index, is_early)?;
    let mut log = LogReader::open(segment)?;
    if index_entry.map(|entry| log.seek(&entry)).transpose()? == Some(false) {
        index_entry = None;
    }
    let mut batches_skipped = 0;
    while let Some(batch) = log.next()? {
        let header = &batch.header;
        if goal.may_be_in(header) && log.records(&batch)?.any(|it| goal.is_met_by(header, &it)) {
            let segment = segment.clone();
            return Ok(Some(Route {
                segment,
                time_entry,
                index_entry,
                batches_skipped,
                batch,
                log,
            }));
        }
        batches_skipped += 1;
    }
    Ok(None)
}
