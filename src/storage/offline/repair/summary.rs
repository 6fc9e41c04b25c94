//! Runs through a [`SegmentPlan`] without writing anything, to learn what is wrong with the segment
//! and what repairing it would cost.

use std::ops::Range;

use super::segment_plan::{EndRule, SegmentPlan, SegmentSource, Step};
use super::{Loss, Progress};
use crate::base::{Offset, Timestamp};
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::check::Flaw;
use crate::kafka::format::readability::{Readability, ReadabilityCheck};
use crate::storage::checkpoint::HeldEntry;

#[derive(Default)]
pub struct PlanSummary {
    /// The position of the first flaw, and a description of it.
    pub first_flaw: Option<(u64, &'static str)>,
    /// The position at which offsets are first missing.
    pub first_gap: Option<u64>,
    /// Whether the `.log` must be written anew. If not, only the indexes are.
    pub changes_log: bool,
    pub losses: Vec<Loss>,
    /// The number of intact batches in the file.
    pub batches: u64,
    /// The largest timestamp of its batches, or 0 if they have none.
    pub max_timestamp: Timestamp,
    /// The offset at which the repaired segment ends.
    pub end: Offset,
    /// The position at which the last dropped bytes end. Padding does not count.
    pub dropped_to: u64,
    /// How much of the file the steps so far have covered.
    position: u64,
    /// The bytes dropped since the last loss. The next loss accounts for them.
    dropped_bytes: u64,
}

impl PlanSummary {
    /// `held` has the journal's entries for the partition.
    pub async fn of(
        volume: &Volume,
        source: &SegmentSource,
        held: &[HeldEntry],
        progress: &dyn Progress,
    ) -> Result<Self, DiskError> {
        let mut plan = SegmentPlan::of(volume, source, held).await?;
        let mut summary = Self::default();
        let mut readability = ReadabilityCheck::default();
        while let Some(step) = plan.next().await? {
            let before = summary.position;
            summary.add(source, step, &mut readability);
            progress.advance(summary.position - before);
        }
        if summary.dropped_bytes > 0 {
            summary.lose(source, plan.end()..plan.end());
        }
        summary.changes_log |= plan.salvage.window.len().is_none();
        Ok(Self { end: plan.end(), ..summary })
    }

    fn add(&mut self, source: &SegmentSource, step: Step, readability: &mut ReadabilityCheck) {
        self.changes_log |= !matches!(step, Step::Keep(_));
        if matches!(step, Step::Mend(_)) {
            self.note_flaw("a batch has the wrong offset, length, leader epoch or magic byte");
        }
        if let Step::Keep(batch) | Step::Mend(batch) | Step::Replay(batch) = &step {
            self.max_timestamp = self.max_timestamp.max(batch.header.max_timestamp);
        }
        match step {
            Step::Keep(batch) | Step::Mend(batch) => {
                self.check_readable(source, &batch, readability.of(&batch));
                self.position += batch.size() as u64;
                self.batches += 1;
            }
            Step::Replay(batch) => self.check_readable(source, &batch, readability.of(&batch)),
            Step::Drop { bytes, is_blank } => {
                // Padding is normal only past the synced part of the active segment.
                if !is_blank || source.end_rule != EndRule::FirstGap {
                    self.note_flaw(Flaw::Checksum.text());
                }
                self.position = bytes.end;
                if !is_blank {
                    self.dropped_bytes += bytes.end - bytes.start;
                    self.dropped_to = bytes.end;
                }
            }
            Step::Fill { offsets, may_hold_marker } => {
                self.note_flaw("offsets are missing");
                self.first_gap.get_or_insert(self.position.saturating_sub(self.dropped_bytes));
                self.lose(source, offsets).aborts_open_transactions = may_hold_marker;
            }
            Step::Skip(offsets) => {
                let loss = self.lose(source, offsets);
                loss.is_precaution = true;
                loss.aborts_open_transactions = true;
            }
        }
    }

    /// A batch that matches its checksum may still stop every consumer that comes to it.
    fn check_readable(&mut self, source: &SegmentSource, batch: &Batch, found: Readability) {
        match found {
            Readability::Readable => return,
            Readability::Repackable(_) => {}
            Readability::Unreadable => {
                self.dropped_bytes += batch.size() as u64;
                self.lose(source, batch.header.offsets());
            }
        }
        self.changes_log = true;
        self.note_flaw("consumers cannot decode a batch's records");
    }

    fn note_flaw(&mut self, problem: &'static str) {
        self.first_flaw.get_or_insert((self.position, problem));
    }

    fn lose(&mut self, source: &SegmentSource, offsets: Range<Offset>) -> &mut Loss {
        let partition = source.path.split('/').next().unwrap_or_default().into();
        let bytes = std::mem::take(&mut self.dropped_bytes);
        self.losses.push(Loss { partition, offsets, bytes, ..Loss::default() });
        self.losses.last_mut().expect("it has just been pushed")
    }
}
