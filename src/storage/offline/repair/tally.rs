//! What the steps of an outline come to.

use std::ops::Range;

use super::segment_plan::{Reach, SegmentPlan, Source, Step};
use super::{Loss, Progress};
use crate::base::Offset;
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::readability::{Readability, ReadabilityCheck};
use crate::storage::checkpoint::Held;

#[derive(Default)]
pub struct Tally {
    /// With its position.
    pub first_flaw: Option<(u64, &'static str)>,
    /// The position at which offsets are first missing.
    pub first_gap: Option<u64>,
    pub changes_log: bool,
    pub losses: Vec<Loss>,
    pub batches: u64,
    pub end: Offset,
    /// Where the last bytes that are dropped end, unless they are zeros.
    pub dropped_to: u64,
    position: u64,
    /// Since the last loss.
    dropped_bytes: u64,
    readability: ReadabilityCheck,
}

impl Tally {
    pub async fn of(
        volume: &Volume,
        (source, held): (&Source, &[Held]),
        progress: &dyn Progress,
    ) -> Result<Self, DiskError> {
        let (mut outline, mut tally) =
            (SegmentPlan::of(volume, source, held).await?, Self::default());
        while let Some(step) = outline.next().await? {
            let before = tally.position;
            tally.add(source, step);
            progress.advance(tally.position - before);
        }
        if tally.dropped_bytes > 0 {
            tally.lose(source, outline.next..outline.next);
        }
        tally.changes_log |= outline.salvage.window.len().is_none();
        Ok(Self { end: outline.next, ..tally })
    }

    fn add(&mut self, source: &Source, step: Step) {
        self.changes_log |= !matches!(step, Step::Keep(_));
        let flaw = match &step {
            Step::Keep(_) | Step::Replay(_) | Step::Skip(_) => None,
            Step::Drop { is_blank: true, .. } if source.reach == Reach::Whole => None,
            Step::Drop { .. } => Some("a batch does not match its checksum"),
            Step::Mend(_) => {
                Some("a batch has the wrong offset, length, leader epoch or magic byte")
            }
            Step::Fill { .. } => Some("offsets are missing"),
        };
        self.first_flaw = self.first_flaw.or(flaw.map(|flaw| (self.position, flaw)));
        match step {
            Step::Keep(batch) | Step::Mend(batch) => {
                self.check_readable(source, &batch);
                self.position += batch.size() as u64;
                self.batches += 1;
            }
            Step::Replay(batch) => self.check_readable(source, &batch),
            Step::Drop { bytes, is_blank } => {
                self.position = bytes.end;
                if !is_blank {
                    self.dropped_bytes += bytes.end - bytes.start;
                    self.dropped_to = bytes.end;
                }
            }
            Step::Fill { offsets, may_hold_marker } => {
                self.first_gap.get_or_insert(self.position - self.dropped_bytes.min(self.position));
                self.lose(source, offsets).aborts_open_transactions = may_hold_marker;
            }
            Step::Skip(offsets) => {
                let loss = self.lose(source, offsets);
                (loss.is_precaution, loss.aborts_open_transactions) = (true, true);
            }
        }
    }

    /// A batch that matches its checksum may still stop every consumer that comes to it.
    fn check_readable(&mut self, source: &Source, batch: &Batch) {
        match self.readability.of(batch) {
            Readability::Readable => return,
            Readability::Repackable(_) => {}
            Readability::Unreadable => {
                self.dropped_bytes += batch.size() as u64;
                self.lose(source, batch.header.offsets());
            }
        }
        self.changes_log = true;
        self.first_flaw.get_or_insert((self.position, "consumers cannot decode a batch's records"));
    }

    fn lose(&mut self, source: &Source, offsets: Range<Offset>) -> &mut Loss {
        let partition = source.path.split('/').next().unwrap_or_default().into();
        let bytes = std::mem::take(&mut self.dropped_bytes);
        let (is_precaution, aborts_open_transactions) = (false, false);
        self.losses.push(Loss {
            partition,
            offsets,
            bytes,
            is_precaution,
            aborts_open_transactions,
        });
        self.losses.last_mut().expect("it has just been pushed")
    }
}
