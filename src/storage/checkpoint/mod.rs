//! What a shard records of its partitions, so that recovery reads only what came after.

pub mod checkpointer;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::journal::{Entry, JournalFiles, JournalFindings, JournalTail};
use super::log::{Excerpt, Progress, Timeline};
use super::segment::{Digests, Segment};
use super::state_log::StateMachine;
use crate::base::{Offset, PartitionId, Timestamp};

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "each is encoded or applied as soon as it is made")]
pub enum Record {
    /// Every frame before this is covered by the other records.
    Journal(JournalTail),
    /// The active segment is synced this far. A later record may move that back.
    Progress(PartitionId, Progress),
    Closed(PartitionId, Segment),
    Held(PartitionId, Held),
    /// The journal has a file with this number, so its absence is a loss.
    JournalFile(u64),
    /// The indexes of the closed segment with this base have been rebuilt.
    Reindexed(PartitionId, Offset, Digests),
    /// The log starts here or later, and segments that end by then are waste.
    Start(PartitionId, Offset),
    /// Compaction has passed all before this.
    CleanBelow(PartitionId, Offset),
    /// The segments with these offsets give way to the `Closed` ones that follow in this commit.
    SwapBegun(PartitionId, Range<Offset>),
    SwapDone(PartitionId),
    Removed(PartitionId),
    /// When its latest records were appended. This may run ahead of what is synced.
    Timeline(PartitionId, Excerpt),
    /// It holds until the next `Progress`.
    Ending(PartitionId, Ending),
    /// The length of each of the journal's files, so a shorter one is a loss too.
    JournalFileBytes(u64),
    /// The log reached this far, by a journal that is no longer read.
    Acknowledged(PartitionId, Offset),
}

/// What may lie past a log's recorded end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Acknowledged records, in the segment or the journal.
    #[default]
    Open,
    /// Nothing: the daemon was stopped.
    Exact,
    /// Acknowledged records that damage to the journal has taken. Their offsets must not be reused.
    Lost,
    /// This is a backup, and a later one that was not finished may have added to the file.
    Copied,
}

impl Ending {
    /// Whether the log ends where it is recorded to.
    pub fn is_known(self) -> bool {
        matches!(self, Self::Exact | Self::Copied)
    }
}

/// A journal entry for a partition that could not be recovered, kept until it can be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub time: Timestamp,
    pub offset: Offset,
    pub batches: Bytes,
}

impl Held {
    /// A copy, which does not keep the rest of the journal's file in memory.
    pub fn of(entry: &Entry) -> Self {
        Self { time: entry.time, offset: entry.offset, batches: entry.batches.to_vec().into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub closed: Vec<Segment>,
    pub progress: Progress,
    pub start: Offset,
    pub clean_below: Offset,
    pub timeline: Timeline,
    /// The offsets whose files may still have their `.cleaned` names.
    pub swapping: Option<Range<Offset>>,
    pub held: Vec<Held>,
    pub ending: Ending,
    /// The log is known to have reached this offset, even if its files no longer do.
    pub acknowledged: Offset,
}

impl Saved {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.closed.iter().chain([&self.progress.active.segment])
    }

    /// How far the log is known to reach, if that is past its recorded end.
    pub fn unrecorded_end(&self) -> Option<Offset> {
        Some(self.acknowledged).filter(|end| *end > self.progress.active.segment.next)
    }

    /// Takes in what the journal has shown of the partition `id`.
    pub fn note_findings(&mut self, id: PartitionId, findings: &JournalFindings) {
        self.acknowledged = self.acknowledged.max(findings.acknowledged(id));
        if findings.doubt(id).is_some() {
            self.ending = Ending::Lost;
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments().map(|segment| u64::from(segment.size)).sum()
    }
}

#[derive(Clone, Default)]
pub struct Checkpoint {
    pub journal: JournalTail,
    pub journal_files: JournalFiles,
    pub partitions: BTreeMap<PartitionId, Saved>,
}

impl Checkpoint {
    /// Before the journal is read.
    pub fn journal_findings(&self) -> JournalFindings {
        let open = self.partitions.iter().filter(|(_, saved)| saved.ending == Ending::Open);
        JournalFindings::new(open.map(|(id, _)| *id))
    }

    /// A record may trail its partition's removal, and must not bring it back.
    fn change(&mut self, id: PartitionId, change: impl FnOnce(&mut Saved)) {
        if let Some(saved) = self.partitions.get_mut(&id) {
            change(saved);
        }
    }
}

impl StateMachine for Checkpoint {
    type Record = Record;

    fn apply(&mut self, record: Record) {
        match record {
            Record::Journal(tail) => self.journal = tail,
            Record::JournalFile(number) => drop(self.journal_files.numbers.insert(number)),
            Record::JournalFileBytes(bytes) => self.journal_files.bytes = bytes,
            Record::Progress(id, it) => {
                let saved = self.partitions.entry(id).or_default();
                (saved.progress, saved.ending) = (it, Ending::Open);
            }
            Record::Ending(id, ending) => self.change(id, |it| it.ending = ending),
            Record::Acknowledged(id, offset) => self.change(id, |it| it.acknowledged = offset),
            Record::Removed(id) => drop(self.partitions.remove(&id)),
            Record::Held(id, entry) => self.change(id, |it| it.held.push(entry)),
            Record::CleanBelow(id, offset) => self.change(id, |it| it.clean_below = offset),
            Record::Timeline(id, excerpt) => self.change(id, |it| it.timeline.apply(excerpt)),
            Record::SwapDone(id) => self.change(id, |it| it.swapping = None),
            Record::Closed(id, segment) => self.change(id, |Saved { closed, start, .. }| {
                if segment.next > *start {
                    closed.insert(closed.partition_point(|it| it.base < segment.base), segment);
                }
            }),
            Record::Reindexed(id, base, indexes) => self.change(id, |saved| {
                // During a swap, it speaks of the segment that is on its way out.
                if saved.swapping.as_ref().is_none_or(|offsets| !offsets.contains(&base)) {
                    let segments = saved.closed.iter_mut().filter(|it| it.base == base);
                    segments.for_each(|segment| segment.indexes = indexes);
                }
            }),
            Record::Start(id, offset) => {
                self.change(id, |Saved { closed, start, timeline, .. }| {
                    *start = offset.max(*start);
                    timeline.forget_before(offset);
                    closed.drain(..closed.partition_point(|segment| segment.next <= offset));
                })
            }
            Record::SwapBegun(id, offsets) => self.change(id, |saved| {
                saved.closed.retain(|segment| !offsets.contains(&segment.base));
                saved.swapping = Some(offsets);
            }),
        }
    }

    fn into_records(self) -> Vec<Record> {
        let JournalFiles { numbers, bytes } = self.journal_files;
        let mut records = vec![Record::Journal(self.journal), Record::JournalFileBytes(bytes)];
        records.extend(numbers.into_iter().map(Record::JournalFile));
        for (id, saved) in self.partitions {
            let nonzero = |offset: Offset| Some(offset).filter(|offset| offset.0 > 0);
            let acknowledged = saved.unrecorded_end().map(|it| Record::Acknowledged(id, it));
            records.push(Record::Progress(id, saved.progress));
            records.extend(acknowledged);
            records.extend(nonzero(saved.start).map(|it| Record::Start(id, it)));
            records.extend(nonzero(saved.clean_below).map(|it| Record::CleanBelow(id, it)));
            records.extend(saved.timeline.excerpt(Offset(0)).map(|it| Record::Timeline(id, it)));
            records.extend(saved.swapping.map(|offsets| Record::SwapBegun(id, offsets)));
            records.extend(saved.closed.into_iter().map(|segment| Record::Closed(id, segment)));
            records.extend(saved.held.into_iter().map(|entry| Record::Held(id, entry)));
            records
                .extend((saved.ending != Ending::Open).then_some(Record::Ending(id, saved.ending)));
        }
        records
    }
}
