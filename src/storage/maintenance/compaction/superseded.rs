//! The offsets of the records that later ones supersede.
//!
//! The survey finds them in the order of their keys, and the rewrite wants them in their own order.
//! So they are sorted as keys are, in runs. Neighbours are joined into ranges, each of which takes
//! about two bytes, and there are at most two ranges for each key that a table has held.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::memory::PassMemory;
use super::runs::{Corrupt, Merge, Piece, RunWriter};
use super::spill::Spill;
use super::target::{Lent, PassError};
use crate::base::Offset;

const MIN_RUN_RANGES: usize = 256;
/// How many ranges one job on the worker thread decodes.
const RANGES_PER_JOB: usize = 4096;

/// Turns ranges that come in any order into runs. A range's start is its key, and its length is its
/// number.
pub struct SupersededWriter {
    unsorted: Vec<Range<Offset>>,
    run_ranges: usize,
    writer: RunWriter,
    runs: Vec<Piece>,
}

impl SupersededWriter {
    pub fn new(memory: &PassMemory) -> Self {
        let fitting = memory.superseded_bytes() / size_of::<Range<Offset>>();
        Self {
            unsorted: Vec::new(),
            run_ranges: fitting.max(MIN_RUN_RANGES),
            writer: RunWriter::new(memory.block_bytes()),
            runs: Vec::new(),
        }
    }

    /// Adds a range, which overlaps no other.
    pub fn push(&mut self, range: Range<Offset>) {
        match self.unsorted.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.unsorted.push(range),
        }
        if self.unsorted.len() >= self.run_ranges {
            self.end_run();
        }
    }

    pub fn end_run(&mut self) {
        if self.unsorted.is_empty() {
            return;
        }
        self.unsorted.sort_unstable_by_key(|range| range.start);
        for neighbours in self.unsorted.chunk_by(|one, next| one.end == next.start) {
            let start = neighbours[0].start;
            self.writer.push(&start.0.to_be_bytes(), neighbours[neighbours.len() - 1].end - start);
        }
        self.unsorted.clear();
        self.runs.push(self.writer.take_piece(true));
    }

    /// The runs that have ended since the last call, for the caller to store.
    pub fn take_runs(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.runs)
    }
}

/// Gives the ranges back in order.
pub struct SupersededReader<'a> {
    spill: &'a Spill<'a>,
    merge: Lent<Merge>,
    ahead: VecDeque<Range<Offset>>,
}

impl<'a> SupersededReader<'a> {
    /// `merge` is of the runs in `spill`.
    pub fn new(spill: &'a Spill<'a>, merge: Lent<Merge>) -> Self {
        Self { spill, merge, ahead: VecDeque::new() }
    }

    /// The ranges that overlap `offsets`, which may not lie before those of an earlier call.
    pub async fn within(
        &mut self,
        offsets: Range<Offset>,
    ) -> Result<Arc<[Range<Offset>]>, PassError> {
        loop {
            self.ahead.drain(..self.ahead.partition_point(|range| range.end <= offsets.start));
            if self.merge.has_ended()
                || self.ahead.back().is_some_and(|last| last.end >= offsets.end)
            {
                let overlapping = self.ahead.iter().take_while(|range| range.start < offsets.end);
                return Ok(overlapping.cloned().collect());
            }
            self.spill.feed(&mut self.merge).await?;
            let ranges = self.merge.run(next_ranges).await;
            self.ahead.extend(ranges.map_err(|Corrupt| self.spill.corrupt())?);
        }
    }
}

fn next_ranges(merge: &mut Merge) -> Result<Vec<Range<Offset>>, Corrupt> {
    let mut ranges = Vec::new();
    merge.advance(|key, length| {
        let start = Offset(i64::from_be_bytes(key.try_into().expect("a range's key is an offset")));
        ranges.push(start..start + length);
        ranges.len() < RANGES_PER_JOB
    })?;
    Ok(ranges)
}
