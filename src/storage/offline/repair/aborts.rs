//! Keeps the outcomes of transactions through a repair, so that no aborted record comes back.
//!
//! A transaction whose marker is lost would share the outcome of its producer's next. If the
//! segment's `.txnindex` lists the marker, it is written anew. If nothing says whether a marker was
//! among the lost offsets, every transaction that is open there is aborted: in those offsets if
//! there are enough of them, and otherwise at its producer's next marker.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::partition_plan::SegmentJob;
use super::segment_plan::{SegmentPlan, SegmentSource, Step};
use crate::base::{Offset, Timestamp};
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::names;
use crate::kafka::format::transaction::{AbortedTxn, Decision, Marker, ProducerIdentity};
use crate::storage::Partition;
use crate::storage::log::Transactions;

/// Follows the transactions of one segment as it is rewritten, and makes the batches that stand in
/// for its lost offsets.
pub struct AbortTracker {
    /// The segment's `.txnindex`, unless that is lost. It is the best record of the aborted
    /// transactions, since it outlives a damaged marker.
    index: Option<Bytes>,
    /// The open transactions as the batches show them. They are followed only without an index.
    open: Transactions,
    /// Where the checkpoint has the segment end. `index` and `open` know nothing of later offsets.
    recorded_end: Offset,
    /// The epoch of each producer whose transaction has yet to be aborted, by producer id.
    to_abort: BTreeMap<i64, i16>,
}

impl AbortTracker {
    /// Without an index, this reads the earlier segments in which an open transaction may begin.
    pub async fn new(
        volume: &Volume,
        partition: &Partition,
        SegmentJob { recorded, aborted, .. }: &SegmentJob,
    ) -> Result<Self, DiskError> {
        let mut tracker = Self {
            index: aborted.clone(),
            open: Transactions::default(),
            recorded_end: recorded.next,
            to_abort: BTreeMap::new(),
        };
        let mut earlier = if aborted.is_none() { partition.log().closed.clone() } else { vec![] };
        earlier.retain(|segment| segment.next > recorded.open_from && segment.base < recorded.base);
        for segment in &earlier {
            let path = partition.path(segment.base, names::LOG);
            let source = SegmentSource::recorded(path, segment, &partition.epochs);
            let mut plan = SegmentPlan::of(volume, &source, &[]).await?;
            while let Some(step) = plan.next().await? {
                if let Step::Keep(batch) | Step::Mend(batch) = step {
                    tracker.follow(&batch);
                }
            }
        }
        Ok(tracker)
    }

    /// Takes the next batch. Returns its entry for the `.txnindex`, if it aborts a transaction.
    pub fn follow(&mut self, Batch { header, records }: &Batch) -> Option<AbortedTxn> {
        match self.index {
            Some(_) => self.first_indexed(header.base_offset..header.base_offset.next()),
            None => self.open.record(header, Marker::of(header, records), Timestamp::NONE),
        }
    }

    /// The index's first entry whose marker is among `offsets`.
    fn first_indexed(&self, offsets: Range<Offset>) -> Option<AbortedTxn> {
        let first = AbortedTxn::all_from(self.index.as_ref()?, offsets.start).next();
        first.filter(|aborted| aborted.marker_offset < offsets.end)
    }

    /// Returns the batches that cover lost `offsets`: empty ones, and abort markers. `latest` has
    /// the transactions that are open at the checkpoint, or after the batches that have followed
    /// it.
    pub fn fill(
        &mut self,
        mut offsets: Range<Offset>,
        may_hold_marker: bool,
        latest: &Transactions,
    ) -> Vec<Batch> {
        let mut batches = Vec::new();
        while let Some(AbortedTxn { producer_id, marker_offset: marker, .. }) =
            self.first_indexed(offsets.clone())
        {
            batches.extend(empty(offsets.start..marker));
            batches.push(abort_marker(ProducerIdentity { id: producer_id, epoch: 0 }, marker));
            offsets.start = marker.next();
        }
        if may_hold_marker && offsets.start < self.recorded_end {
            // A transaction that is still open at the checkpoint has not ended here.
            let stays_open = |id| latest.of(id).is_some_and(|open| open.first < offsets.start);
            for (id, open) in self.open.iter().filter(|(id, _)| !stays_open(*id)) {
                self.to_abort.entry(id).or_insert(open.epoch);
            }
        }
        if may_hold_marker && offsets.end > self.recorded_end {
            for (id, open) in latest.iter() {
                self.to_abort.entry(id).or_insert(open.epoch);
            }
        }
        // The markers go last, where they are past the recorded end if any of the offsets are.
        let markers_from = offsets.end + -(self.to_abort.len() as i64);
        if may_hold_marker && markers_from >= offsets.start {
            batches.extend(empty(offsets.start..markers_from));
            batches.extend(self.abort_all(markers_from));
        } else {
            batches.extend(empty(offsets));
        }
        batches
    }

    /// Turns `batch` into an abort if it is the marker of a transaction that is to be aborted.
    /// Returns any other as it is.
    pub fn override_marker(&mut self, batch: Batch) -> Batch {
        match Marker::of(&batch.header, &batch.records) {
            Some(Marker { producer, .. }) if self.to_abort.remove(&producer.id).is_some() => {
                abort_marker(producer, batch.header.base_offset)
            }
            _ => batch,
        }
    }

    /// Returns a marker for each transaction that has yet to be aborted, at offsets from `first`
    /// on.
    pub fn abort_all(&mut self, first: Offset) -> Vec<Batch> {
        let marker =
            |((id, epoch), index)| abort_marker(ProducerIdentity { id, epoch }, first + index);
        std::mem::take(&mut self.to_abort).into_iter().zip(0..).map(marker).collect()
    }
}

fn empty(offsets: Range<Offset>) -> Option<Batch> {
    (!offsets.is_empty()).then(|| Batch::empty(offsets))
}

fn abort_marker(producer: ProducerIdentity, offset: Offset) -> Batch {
    let marker = Marker { producer, decision: Decision::Abort, coordinator_epoch: 0 };
    let mut batch = marker.to_batch(Timestamp::NONE);
    batch.header.base_offset = offset;
    batch
}
