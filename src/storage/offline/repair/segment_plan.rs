//! What a segment will hold once it is repaired: its good batches, those that the journal can add,
//! and an empty batch for each run of offsets that is lost. The audit counts the steps, and the
//! repair takes them.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::Offset;
use crate::disk::{DiskError, Volume};
use crate::kafka::format::batch::{self, Batch, HEADER_BYTES};
use crate::storage::checkpoint::Held;
use crate::storage::segment::salvage::{Evidence, Piece, Salvage};
use crate::storage::segment::scanner::Gaps;
use crate::storage::segment::window::Window;

pub struct Source {
    pub path: String,
    pub evidence: Evidence,
    pub reach: Reach,
    /// The log is known to have reached this offset.
    pub acknowledged: Offset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It ends at its limit.
    Closed,
    /// The active segment, as far as it was synced.
    Synced,
    /// All of that, up to the first gap past the synced part, as recovery would have it.
    Whole,
    /// The same, but acknowledged records may lie past any gap, and past what can be found.
    Unbounded,
}

pub enum Step {
    /// As the file has it.
    Keep(Batch),
    Mend(Batch),
    Replay(Batch),
    Drop {
        bytes: Range<u64>,
        is_blank: bool,
    },
    Fill {
        offsets: Range<Offset>,
        may_hold_marker: bool,
    },
    /// As `Fill`, up to the limit.
    Skip(Range<Offset>),
}

pub struct SegmentPlan<'a> {
    source: &'a Source,
    pub salvage: Salvage<'a>,
    held: VecDeque<Batch>,
    steps: VecDeque<Step>,
    /// The offset after the steps so far.
    pub next: Offset,
    len: u64,
    follows_junk: bool,
    /// The offsets that are missing before this are those of one damaged batch, which was no marker.
    no_marker_below: Offset,
    is_done: bool,
}

impl<'a> SegmentPlan<'a> {
    pub async fn of(volume: &Volume, source: &'a Source, held: &[Held]) -> Result<Self, DiskError> {
        let window = Window::open(volume, &source.path).await?;
        let (len, held) = match (source.reach, source.evidence.recorded_end) {
            (Reach::Synced, Some((synced, _))) => (window.len().unwrap_or(0).min(synced), &[][..]),
            _ => (window.len().unwrap_or(0), held),
        };
        let held = held.iter().flat_map(|Held { batches, .. }| {
            let records = |bytes: &[u8]| batches.slice_ref(&bytes[HEADER_BYTES..]);
            batch::split(batches)
                .map(move |(header, bytes)| Batch { header, records: records(bytes) })
        });
        Ok(Self {
            source,
            salvage: Salvage::new(window, &source.evidence, len),
            // One of another epoch was left out by a recovery, and its offset is no longer its own.
            held: held
                .filter(|it| {
                    it.header.leader_epoch == source.evidence.epochs.at(it.header.base_offset)
                })
                .collect(),
            steps: VecDeque::new(),
            next: source.evidence.base,
            len,
            follows_junk: false,
            no_marker_below: source.evidence.base,
            is_done: false,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Step>, DiskError> {
        while self.steps.is_empty() && !self.is_done {
            match self.salvage.next().await? {
                None => self.finish(),
                Some(Piece::Junk(bytes)) => {
                    if !self.follows_junk && !self.salvage.may_hold_marker(&bytes).await? {
                        self.no_marker_below = self.salvage.next_offset();
                    }
                    self.drop_bytes(bytes).await?
                }
                Some(Piece::Batch { at, batch, .. })
                    if self.follows_junk && !self.bridge(batch.header.base_offset) =>
                {
                    self.drop_bytes(at..self.len).await?;
                    self.finish();
                }
                Some(Piece::Batch { batch, is_mended, .. }) => {
                    (self.next, self.follows_junk) = (batch.header.last_offset().next(), false);
                    self.steps.push_back(if is_mended {
                        Step::Mend(batch)
                    } else {
                        Step::Keep(batch)
                    });
                }
            }
        }
        Ok(self.steps.pop_front())
    }

    async fn drop_bytes(&mut self, bytes: Range<u64>) -> Result<(), DiskError> {
        let is_blank = self.salvage.window.is_blank(bytes.clone()).await?;
        self.steps.push_back(Step::Drop { bytes, is_blank });
        self.follows_junk = true;
        Ok(())
    }

    fn finish(&mut self) {
        let Source { evidence, reach, .. } = self.source;
        let is_whole = !self.follows_junk
            && self.salvage.window.len() >= Some(evidence.recorded_end.map_or(0, |(end, _)| end));
        // Compaction may have left nothing of the last offsets.
        self.next = match evidence.gaps {
            Gaps::Listed { .. } if is_whole => self.salvage.next_offset().max(self.next),
            Gaps::Unknown if is_whole && *reach == Reach::Closed => evidence.limit,
            _ => self.next,
        };
        self.bridge(self.known_end().max(self.next));
        if matches!(reach, Reach::Whole | Reach::Unbounded) {
            self.replay_before(evidence.limit);
        }
        if *reach == Reach::Unbounded && self.next < evidence.limit {
            self.steps.push_back(Step::Skip(self.next..evidence.limit));
            self.next = evidence.limit;
        }
        self.is_done = true;
    }

    /// Every offset before this was acknowledged, or may have been.
    fn known_end(&self) -> Offset {
        let Source { evidence, reach, acknowledged, .. } = self.source;
        let recorded = evidence.recorded_end.map_or(evidence.base, |(_, offset)| offset);
        match reach {
            Reach::Closed => evidence.limit,
            Reach::Synced => recorded,
            Reach::Whole | Reach::Unbounded => recorded.max(*acknowledged).min(evidence.limit),
        }
    }

    /// Goes on to `offset`, unless what lies before it is a write that was never acknowledged.
    fn bridge(&mut self, offset: Offset) -> bool {
        self.replay_before(offset);
        self.fill_to(offset)
    }

    fn replay_before(&mut self, offset: Offset) {
        while let Some(batch) = self.held.pop_front_if(|it| it.header.last_offset() < offset) {
            if batch.header.base_offset >= self.next && self.fill_to(batch.header.base_offset) {
                self.next = batch.header.last_offset().next();
                self.steps.push_back(Step::Replay(batch));
            }
        }
    }

    fn fill_to(&mut self, offset: Offset) -> bool {
        if offset > self.next
            && (offset <= self.known_end() || self.source.reach == Reach::Unbounded)
        {
            let may_hold_marker = offset > self.no_marker_below;
            self.steps.push_back(Step::Fill { offsets: self.next..offset, may_hold_marker });
            self.next = offset;
        }
        self.next == offset
    }
}
