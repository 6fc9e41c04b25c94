//! The aborted transactions of a segment that is being repaired.
//!
//! Its own `.txnindex` is the best witness, since it outlives a damaged marker. Failing that, they
//! are worked out from the batches.

use std::ops::Range;

use bytes::Bytes;

use super::partition_plan::{Job, PartitionPlan};
use super::segment_plan::{Reach, SegmentPlan, Source, Step};
use crate::base::{Offset, Timestamp};
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::names;
use crate::kafka::format::transaction::{Aborted, Decision, Identity, Marker};
use crate::storage::log::Transactions;
use crate::storage::segment::Segment;
use crate::storage::segment::salvage::Evidence;
use crate::storage::segment::scanner::Gaps;

pub enum Witness {
    Index(Bytes),
    Batches(Transactions),
}

impl Witness {
    pub async fn call(volume: &Volume, case: &PartitionPlan, job: &Job) -> Result<Self, DiskError> {
        if let Some(entries) = &job.aborted {
            return Ok(Self::Index(entries.clone()));
        }
        let (mut witness, Segment { open_from, base, .. }) =
            (Self::Batches(Transactions::default()), job.record);
        let mut earlier = case.partition.log.borrow().closed.clone();
        earlier.retain(|it| it.next > open_from && it.base < base);
        for segment in earlier {
            let evidence = Evidence {
                base: segment.base,
                recorded_end: Some((segment.size.into(), segment.next)),
                limit: segment.next,
                epochs: case.partition.epochs.clone(),
                gaps: if segment.has_gaps() { Gaps::Unknown } else { Gaps::None },
                index: None,
            };
            let path = case.partition.path(segment.base, names::LOG);
            let source =
                Source { path, evidence, reach: Reach::Closed, acknowledged: segment.next };
            let mut outline = SegmentPlan::of(volume, &source, &[]).await?;
            while let Some(step) = outline.next().await? {
                if let Step::Keep(batch) | Step::Mend(batch) = step {
                    witness.follow(&batch);
                }
            }
        }
        Ok(witness)
    }

    /// Gives the entry for the next batch, if that aborts a transaction.
    pub fn follow(&mut self, Batch { header, records }: &Batch) -> Option<Aborted> {
        match self {
            Self::Index(_) => self.first_in(header.base_offset..header.base_offset.next()),
            Self::Batches(open) => {
                open.record(header, Marker::of(header, records), Timestamp::NONE)
            }
        }
    }

    /// The transactions that are open, if nothing but the batches tells how they end.
    fn undecided(&self) -> Vec<Identity> {
        match self {
            Self::Index(_) => Vec::new(),
            Self::Batches(transactions) => producers_of(transactions),
        }
    }

    fn first_in(&self, offsets: Range<Offset>) -> Option<Aborted> {
        let Self::Index(entries) = self else { return None };
        Aborted::all_from(entries, offsets.start).next().filter(|it| it.marker < offsets.end)
    }
}

/// Decides what stands in the place of lost offsets, so that no aborted record comes back.
///
/// A transaction whose marker is lost would share the outcome of its producer's next. If the `.txnindex`
/// lists the marker, it is written anew. If nothing says whether a marker was among the lost offsets,
/// every transaction that is open there is aborted: in those offsets if there are enough of them, and
/// otherwise at its producer's next marker.
pub struct StandIns {
    /// The end of the segment by the checkpoint. The witness knows nothing of later offsets.
    recorded_end: Offset,
    /// The producers whose transactions have yet to be aborted.
    doomed: Vec<Identity>,
}

impl StandIns {
    pub fn new(recorded_end: Offset) -> Self {
        Self { recorded_end, doomed: Vec::new() }
    }

    /// `open` are the transactions at the recorded end, or as the batches since have left them.
    pub fn fill(
        &mut self,
        mut offsets: Range<Offset>,
        may_hold_marker: bool,
        (witness, open): (&Witness, &Transactions),
    ) -> Vec<Batch> {
        let mut batches = Vec::new();
        while let Some(Aborted { producer_id, marker, .. }) = witness.first_in(offsets.clone()) {
            batches.extend(empty(offsets.start..marker));
            batches.push(abort_marker(Identity { id: producer_id, epoch: 0 }, marker));
            offsets.start = marker.next();
        }
        if may_hold_marker && offsets.start < self.recorded_end {
            // One that is still open at the recorded end has not ended here.
            let stays_open =
                |it: &Identity| open.of(it.id).is_some_and(|it| it.first < offsets.start);
            self.doom(witness.undecided().into_iter().filter(|it| !stays_open(it)).collect());
        }
        if may_hold_marker && offsets.end > self.recorded_end {
            self.doom(producers_of(open));
        }
        // At the end of the offsets, where they are past the recorded end if any are.
        let room = offsets.end - offsets.start;
        if !may_hold_marker || self.doomed.len() as i64 > room {
            return batches.into_iter().chain(empty(offsets)).collect();
        }
        let markers_from = offsets.end + -(self.doomed.len() as i64);
        batches.extend(empty(offsets.start..markers_from));
        batches.extend(self.abort_doomed(markers_from));
        batches
    }

    /// Turns the marker of a doomed transaction into an abort.
    pub fn screen(&mut self, batch: Batch) -> Batch {
        let Some(marker) = Marker::of(&batch.header, &batch.records) else { return batch };
        let Some(at) = self.doomed.iter().position(|it| it.id == marker.producer.id) else {
            return batch;
        };
        self.doomed.remove(at);
        abort_marker(marker.producer, batch.header.base_offset)
    }

    /// The markers of the transactions that are still doomed, at the offsets from `first` on.
    pub fn abort_doomed(&mut self, first: Offset) -> Vec<Batch> {
        (0..)
            .zip(self.doomed.drain(..))
            .map(|(index, it)| abort_marker(it, first + index))
            .collect()
    }

    fn doom(&mut self, producers: Vec<Identity>) {
        self.doomed.extend(producers);
        self.doomed.sort_by_key(|it| it.id);
        self.doomed.dedup_by_key(|it| it.id);
    }
}

fn producers_of(transactions: &Transactions) -> Vec<Identity> {
    transactions.iter().map(|(id, open)| Identity { id, epoch: open.epoch }).collect()
}

fn empty(offsets: Range<Offset>) -> Option<Batch> {
    (!offsets.is_empty()).then(|| Batch::empty(offsets))
}

fn abort_marker(producer: Identity, offset: Offset) -> Batch {
    let marker = Marker { producer, decision: Decision::Abort, coordinator_epoch: 0 };
    let mut batch = marker.to_batch(Timestamp::NONE);
    batch.header.base_offset = offset;
    batch
}
