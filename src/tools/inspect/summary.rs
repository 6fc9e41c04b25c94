//! Sums up a segment from its indexes and the two ends of its log, so that a large one is not read
//! whole.

use super::error::with_retries;
use super::{Entry, IndexReader, InspectError, Kind, LogReader, Segment};
use crate::base::{Offset, Timestamp};

/// A figure is `None` if the segment is empty, the file is missing or damage hides it.
#[derive(Default)]
pub struct Summary {
    /// The size of the log, without padding.
    pub log_bytes: Option<u64>,
    pub first_offset: Option<Offset>,
    pub last_offset: Option<Offset>,
    /// The largest timestamp in the first batch, from which `segment.ms` counts.
    pub first_timestamp: Option<Timestamp>,
    pub max_timestamp: Option<Timestamp>,
    pub index_entries: Option<u64>,
    pub time_index_entries: Option<u64>,
    pub gaps_entries: Option<u64>,
}

impl Summary {
    /// Returns as much as could be read, and the error that stopped the rest.
    pub fn read(segment: &Segment) -> (Self, Result<(), InspectError>) {
        let mut summary = Self::default();
        let result = with_retries(|| {
            summary = Self::default();
            summary.fill(segment)
        });
        (summary, result)
    }

    fn fill(&mut self, segment: &Segment) -> Result<(), InspectError> {
        self.log_bytes = segment.path(Kind::Log).metadata().ok().map(|file| file.len());
        // The indexes are read first, so that a growing log holds all that they point at.
        let last_time = count(segment, Kind::TimeIndex, &mut self.time_index_entries)?;
        let mut start = count(segment, Kind::Index, &mut self.index_entries)?;
        count(segment, Kind::Gaps, &mut self.gaps_entries)?;
        // Only a sealed time index ends with the largest timestamp. Others may lag by any amount.
        if !segment.state.is_sealed() || last_time.is_none() {
            let is_covered =
                |entry: &Entry| Some(entry.offset) <= last_time.map(|time| time.offset);
            start = IndexReader::last_where(segment, Kind::Index, is_covered)?;
        }

        let mut log = LogReader::open(segment)?;
        let Some(first) = log.next()? else {
            self.log_bytes = Some(0);
            return Ok(());
        };
        self.log_bytes = Some(log.file_bytes());
        self.first_offset = Some(first.header.base_offset);
        self.first_timestamp = Some(first.header.max_timestamp);
        start.map(|entry| log.seek(&entry)).transpose()?;
        let mut last = first;
        let mut max = last_time.and_then(|entry| entry.timestamp).max(self.first_timestamp);
        while let Some(batch) = log.next()? {
            last = batch;
            max = max.max(Some(batch.header.max_timestamp));
        }
        self.log_bytes = Some(last.end());
        self.max_timestamp = max;
        self.last_offset = Some(last.header.last_offset());
        Ok(())
    }
}

/// Counts an index's entries into `entries`, if the index exists, and returns the last.
fn count(
    segment: &Segment,
    kind: Kind,
    entries: &mut Option<u64>,
) -> Result<Option<Entry>, InspectError> {
    let last = IndexReader::last_where(segment, kind, |_| true)?;
    let is_there = || segment.path(kind).exists() && !segment.is_outdated(kind);
    *entries = last.map(|entry| entry.number + 1).or_else(|| is_there().then_some(0));
    Ok(last)
}
