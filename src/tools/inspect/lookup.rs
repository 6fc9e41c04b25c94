//! Finds a record as a broker does: first its segment, then an index entry, and from that position
//! its batch.

use super::error::with_retries;
use super::{Entry, IndexReader, InspectError, Kind, LogReader, Segment, StoredBatch, Summary};
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::reader::RecordHead;

/// Asks for the first record at or after an offset or a time.
#[derive(Clone, Copy)]
pub enum Query {
    Offset(Offset),
    Time(Timestamp),
}

impl Query {
    fn may_be_in(self, header: &Header) -> bool {
        match self {
            Self::Offset(offset) => header.last_offset() >= offset,
            Self::Time(time) => header.max_timestamp >= time,
        }
    }

    pub fn is_met_by(self, head: &RecordHead<'_>) -> bool {
        match self {
            Self::Offset(offset) => head.offset >= offset,
            Self::Time(time) => head.timestamp >= time,
        }
    }
}

/// Each step by which a look-up has found its batch.
pub struct Trace {
    pub segment: Segment,
    /// The entry of the time index that gave the offset to look up.
    pub time_entry: Option<Entry>,
    /// The entry of the offset index at which the scan began. Without one, it began at position 0.
    pub index_entry: Option<Entry>,
    pub batches_skipped: u64,
    pub batch: StoredBatch,
    /// The segment's log, still open, so that the batch can be read even if the file is deleted.
    pub log: LogReader,
}

/// Searches `segments`, which are in order. Returns `None` if every record is before the one asked
/// for.
pub fn look_up(segments: &[Segment], query: Query) -> Result<Option<Trace>, InspectError> {
    let first = match query {
        Query::Offset(offset) => {
            segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
        }
        Query::Time(_) => 0,
    };
    // Compaction may have taken the rest of a segment's records, so the next is tried too.
    for segment in &segments[first..] {
        if let Some(trace) = with_retries(|| search(segment, query))? {
            return Ok(Some(trace));
        }
    }
    Ok(None)
}

fn search(segment: &Segment, query: Query) -> Result<Option<Trace>, InspectError> {
    let (time_entry, offset) = match query {
        Query::Offset(offset) => (None, Some(offset)),
        Query::Time(time) => {
            let (summary, read) = Summary::read(segment);
            // If there is damage, the search will meet whatever of it matters.
            if read.is_ok() && summary.max_timestamp < Some(time) {
                return Ok(None);
            }
            let is_early = |entry: &Entry| entry.timestamp <= Some(time);
            let entry = IndexReader::last_where(segment, Kind::TimeIndex, is_early)?;
            (entry, entry.map(|entry| entry.offset))
        }
    };
    let is_early = |entry: &Entry| Some(entry.offset) <= offset;
    let mut index_entry = IndexReader::last_where(segment, Kind::Index, is_early)?;
    let mut log = LogReader::open(segment)?;
    if index_entry.map(|entry| log.seek(&entry)).transpose()? == Some(false) {
        index_entry = None;
    }
    let mut batches_skipped = 0;
    while let Some(batch) = log.next()? {
        let header = &batch.header;
        if query.may_be_in(header) && log.records(&batch)?.any(|head| query.is_met_by(head)) {
            let segment = segment.clone();
            let trace = Trace { segment, time_entry, index_entry, batches_skipped, batch, log };
            return Ok(Some(trace));
        }
        batches_skipped += 1;
    }
    Ok(None)
}
