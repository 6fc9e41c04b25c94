//! Decides, step by step, what a segment will hold once it is repaired: its intact batches, those
//! that the journal can add, and an empty batch for each run of offsets that is lost.
//!
//! Verifying adds the steps up, and repairing makes the same steps again and carries them out. So
//! no plan has to be kept in memory, and what is reported is what is done.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::Offset;
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::{self, Batch, HEADER_BYTES};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::storage::checkpoint::HeldEntry;
use crate::storage::segment::Segment;
use crate::storage::segment::salvage::{Salvage, Salvaged, SegmentFacts};
use crate::storage::segment::scanner::Gaps;
use crate::storage::segment::window::FileWindow;

/// A `.log` file, and what is known of it from elsewhere.
pub struct SegmentSource {
    pub path: String,
    pub facts: SegmentFacts,
    pub end_rule: EndRule,
    /// The log is known to have reached this offset.
    pub acknowledged: Offset,
}

impl SegmentSource {
    /// A closed segment, going by the checkpoint's record of it and by none of its indexes.
    pub fn recorded(path: String, segment: &Segment, epochs: &LeaderEpochs) -> Self {
        let mut facts = SegmentFacts::new(segment.base..segment.next, epochs);
        facts.recorded_end = Some((segment.size.into(), segment.next));
        facts.gaps = if segment.has_gaps() { Gaps::Unknown } else { Gaps::None };
        Self { path, facts, end_rule: EndRule::Closed, acknowledged: segment.next }
    }
}

/// Where the repaired segment ends. All but `Closed` are for the active segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndRule {
    /// At its limit, where the next segment begins.
    Closed,
    /// Where the checkpoint says that it was synced to. The rest of the file is not read.
    Synced,
    /// At the first missing offset that is not known to have been acknowledged, as in recovery.
    FirstGap,
    /// Nothing says where. Acknowledged records may lie past any gap, and past all that can be
    /// found, so every offset up to the limit counts as used.
    Unbounded,
}

pub enum Step {
    /// Keep a batch as the file has it.
    Keep(Batch),
    /// Keep a batch of the file's that has been put right.
    Mend(Batch),
    /// Add a batch from the journal.
    Replay(Batch),
    /// Leave these bytes of the file out. They are blank if they are only zeros or padding.
    Drop { bytes: Range<u64>, is_blank: bool },
    /// Cover offsets whose records are lost. A transaction's marker may have been among them.
    Fill { offsets: Range<Offset>, may_hold_marker: bool },
    /// Cover the offsets up to the limit, since any of them may have been used.
    Skip(Range<Offset>),
}

/// Yields the steps that make one repaired segment, in the order of its offsets.
pub struct SegmentPlan<'a> {
    source: &'a SegmentSource,
    pub salvage: Salvage<'a>,
    /// The journal's batches that have yet to be replayed or passed.
    journaled: VecDeque<Batch>,
    /// The steps that have been decided, and not yet yielded.
    steps: VecDeque<Step>,
    /// The offset after the steps decided so far.
    end: Offset,
    /// How much of the file is read.
    len: u64,
    /// Bytes have been dropped since the last batch that was kept.
    follows_damage: bool,
    /// The offsets missing below this are those of one damaged batch, which was not a marker.
    no_marker_below: Offset,
    is_done: bool,
}

impl<'a> SegmentPlan<'a> {
    /// `held` has the journal's entries for the partition.
    pub async fn of(
        volume: &Volume,
        source: &'a SegmentSource,
        mut held: &[HeldEntry],
    ) -> Result<Self, DiskError> {
        let facts = &source.facts;
        let window = FileWindow::open(volume, &source.path).await?;
        let mut len = window.len().unwrap_or(0);
        if let (EndRule::Synced, Some((synced, _))) = (source.end_rule, facts.recorded_end) {
            len = len.min(synced);
            held = &[];
        }
        let journaled = held.iter().flat_map(|HeldEntry { batches, .. }| {
            let records = |bytes: &[u8]| batches.slice_ref(&bytes[HEADER_BYTES..]);
            batch::split(batches)
                .map(move |(header, bytes)| Batch { header, records: records(bytes) })
        });
        Ok(Self {
            source,
            salvage: Salvage::new(window, facts, len),
            journaled: journaled.filter(|batch| facts.epochs.agrees_with(&batch.header)).collect(),
            steps: VecDeque::new(),
            end: facts.base,
            len,
            follows_damage: false,
            no_marker_below: facts.base,
            is_done: false,
        })
    }

    /// The offset at which the repaired segment ends, once every step has been yielded.
    pub fn end(&self) -> Offset {
        assert!(self.is_done);
        self.end
    }

    pub async fn next(&mut self) -> Result<Option<Step>, DiskError> {
        while self.steps.is_empty() && !self.is_done {
            match self.salvage.next().await? {
                None => self.finish(),
                Some(Salvaged::Damaged(bytes)) => {
                    if !self.follows_damage && !self.salvage.may_hold_marker(&bytes).await? {
                        self.no_marker_below = self.salvage.next_offset();
                    }
                    self.drop_bytes(bytes).await?
                }
                Some(Salvaged::Batch { at, batch, .. })
                    if self.follows_damage && !self.advance_to(batch.header.base_offset) =>
                {
                    self.drop_bytes(at..self.len).await?;
                    self.finish();
                }
                Some(Salvaged::Batch { batch, is_mended, .. }) => {
                    self.end = batch.header.last_offset().next();
                    self.follows_damage = false;
                    let step = if is_mended { Step::Mend(batch) } else { Step::Keep(batch) };
                    self.steps.push_back(step);
                }
            }
        }
        Ok(self.steps.pop_front())
    }

    async fn drop_bytes(&mut self, bytes: Range<u64>) -> Result<(), DiskError> {
        let is_blank = self.salvage.window.is_blank(bytes.clone()).await?;
        self.steps.push_back(Step::Drop { bytes, is_blank });
        self.follows_damage = true;
        Ok(())
    }

    /// Decides the steps that follow the last usable batch of the file.
    fn finish(&mut self) {
        let SegmentSource { facts, end_rule, .. } = self.source;
        let recorded_len = facts.recorded_end.map_or(0, |(len, _)| len);
        let is_whole = !self.follows_damage && self.salvage.window.len() >= Some(recorded_len);
        // Compaction may have left nothing of the last offsets, and that is no loss.
        self.end = match facts.gaps {
            Gaps::Listed { .. } if is_whole => self.salvage.next_offset().max(self.end),
            Gaps::Unknown if is_whole && *end_rule == EndRule::Closed => facts.limit,
            _ => self.end,
        };
        self.advance_to(self.known_end().max(self.end));
        if matches!(end_rule, EndRule::FirstGap | EndRule::Unbounded) {
            self.replay_before(facts.limit);
        }
        if *end_rule == EndRule::Unbounded && self.end < facts.limit {
            self.steps.push_back(Step::Skip(self.end..facts.limit));
            self.end = facts.limit;
        }
        self.is_done = true;
    }

    /// Every offset before this was acknowledged, or may have been.
    fn known_end(&self) -> Offset {
        let SegmentSource { facts, end_rule, acknowledged, .. } = self.source;
        let recorded = facts.recorded_end.map_or(facts.base, |(_, offset)| offset);
        match end_rule {
            EndRule::Closed => facts.limit,
            EndRule::Synced => recorded,
            EndRule::FirstGap | EndRule::Unbounded => recorded.max(*acknowledged).min(facts.limit),
        }
    }

    /// Covers the offsets up to `offset`, from the journal where it can. Returns `false` if some
    /// are missing that were never acknowledged: the log then ends there.
    fn advance_to(&mut self, offset: Offset) -> bool {
        self.replay_before(offset);
        self.fill_to(offset)
    }

    /// Adds the journal's batches that end before `offset`, and that the file has not supplied.
    fn replay_before(&mut self, offset: Offset) {
        let is_before = |batch: &mut Batch| batch.header.last_offset() < offset;
        while let Some(batch) = self.journaled.pop_front_if(is_before) {
            if self.fill_to(batch.header.base_offset) {
                self.end = batch.header.last_offset().next();
                self.steps.push_back(Step::Replay(batch));
            }
        }
    }

    /// Counts the offsets up to `offset` as lost, if they may have been acknowledged. Returns
    /// whether the steps now end exactly at `offset`.
    fn fill_to(&mut self, offset: Offset) -> bool {
        let were_used = offset <= self.known_end() || self.source.end_rule == EndRule::Unbounded;
        if offset > self.end && were_used {
            let may_hold_marker = offset > self.no_marker_below;
            self.steps.push_back(Step::Fill { offsets: self.end..offset, may_hold_marker });
            self.end = offset;
        }
        self.end == offset
    }
}
