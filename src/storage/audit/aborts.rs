//! The aborted transactions of a segment that is being repaired.
//!
//! Its own `.txnindex` is the best witness, since it outlives a damaged marker. Failing that, they
//! are worked out from the batches.

use std::ops::Range;

use bytes::Bytes;

use super::case::{Case, Job};
use super::outline::{Outline, Reach, Source, Step};
use super::salvage::Evidence;
use crate::disk::{DiskError, Volume};
use crate::format::batch::Batch;
use crate::format::transaction::{Aborted, Decision, Identity, Marker};
use crate::format::{Offset, Timestamp, names};
use crate::storage::log::{Segment, Transactions};
use crate::storage::scanner::Gaps;

pub enum Witness {
    Index(Bytes),
    Batches(Transactions),
}

impl Witness {
    pub async fn call(volume: &Volume, case: &Case, job: &Job) -> Result<Self, DiskError> {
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
            let source = Source { path, evidence, reach: Reach::Closed };
            let mut outline = Outline::of(volume, &source, &[]).await?;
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

    /// The first abort marker among offsets that are lost. Without it, consumers would take the
    /// producer's next transaction for aborted too.
    pub fn lost_marker(&self, offsets: Range<Offset>) -> Option<Batch> {
        let Aborted { producer_id: id, marker: offset, .. } = self.first_in(offsets)?;
        let (producer, decision) = (Identity { id, epoch: 0 }, Decision::Abort);
        let mut batch =
            Marker { producer, decision, coordinator_epoch: 0 }.to_batch(Timestamp::NONE);
        batch.header.base_offset = offset;
        Some(batch)
    }

    fn first_in(&self, offsets: Range<Offset>) -> Option<Aborted> {
        let Self::Index(entries) = self else { return None };
        Aborted::all_from(entries, offsets.start).next().filter(|it| it.marker < offsets.end)
    }
}
