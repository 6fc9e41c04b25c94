//! What a checkpoint file's records add up to.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::record::{CheckpointRecord as Record, Ending, HeldEntry};
use crate::base::{Offset, PartitionId};
use crate::storage::journal::{JournalFiles, JournalFindings, JournalPosition};
use crate::storage::log::LogState;
use crate::storage::state_log::StateMachine;

#[derive(Clone, Default)]
pub struct Checkpoint {
    /// Where recovery starts to read the journal.
    pub journal: JournalPosition,
    pub journal_files: JournalFiles,
    pub partitions: BTreeMap<PartitionId, SavedPartition>,
}

/// One partition as a checkpoint has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedPartition {
    pub log: LogState,
    /// The offsets of a swap that was begun. Their files may still have `.cleaned` names.
    pub swapping: Option<Range<Offset>>,
    pub held: Vec<HeldEntry>,
    pub ending: Ending,
    /// The log is known to have reached this offset, even if its files no longer do.
    pub acknowledged: Offset,
}

impl SavedPartition {
    /// How far the log is known to reach, if that is past its recorded end.
    pub fn unrecorded_end(&self) -> Option<Offset> {
        Some(self.acknowledged).filter(|end| *end > self.log.end().offset)
    }

    /// Takes in what the whole journal has shown of this partition, whose id is `id`.
    pub fn note_findings(&mut self, id: PartitionId, findings: &JournalFindings) {
        self.acknowledged = self.acknowledged.max(findings.acknowledged(id));
        if findings.journal_hole(id).is_some() {
            self.ending = Ending::Lost;
        }
    }

    /// The fewest records that say this of the partition `id`.
    fn records(&self, id: PartitionId) -> impl Iterator<Item = Record> + use<> {
        let Self { log, swapping, held, ending, .. } = self;
        let mut records = vec![Record::Active(id, log.head.active_to_stored())];
        records.extend(self.unrecorded_end().map(|end| Record::Acknowledged(id, end)));
        records.extend((log.start.0 > 0).then_some(Record::Start(id, log.start)));
        records.extend((log.clean_below.0 > 0).then_some(Record::CleanBelow(id, log.clean_below)));
        records.extend(log.timeline.excerpt(Offset(0)).map(|all| Record::Timeline(id, all)));
        records.extend(swapping.clone().map(|offsets| Record::SwapBegun(id, offsets)));
        records.extend(log.closed.iter().map(|closed| Record::Closed(id, (*closed).into())));
        records.extend(held.iter().map(|entry| Record::Held(id, entry.clone())));
        records.extend((*ending != Ending::Open).then_some(Record::Ending(id, *ending)));
        let changes = log.head.all_as_changes();
        records.into_iter().chain(changes.map(move |all| Record::Changes(id, (&all).into())))
    }
}

impl Checkpoint {
    /// The records of a checkpoint of these partitions, whose journal has no files yet. Each is
    /// made only when it is asked for.
    pub fn records_of(
        journal: JournalPosition,
        partitions: impl IntoIterator<Item = (PartitionId, impl Borrow<SavedPartition>)>,
    ) -> impl Iterator<Item = Record> {
        let records = partitions.into_iter().flat_map(|(id, saved)| saved.borrow().records(id));
        [Record::Journal(journal)].into_iter().chain(records)
    }

    /// Empty findings, for the partitions that may have batches in the journal.
    pub fn journal_findings(&self) -> JournalFindings {
        let open = self.partitions.iter().filter(|(_, saved)| saved.ending == Ending::Open);
        JournalFindings::new(open.map(|(id, _)| *id))
    }

    /// Changes a partition, if it exists. A record may follow its partition's removal, and must not
    /// bring it back.
    fn change(&mut self, id: PartitionId, change: impl FnOnce(&mut SavedPartition)) {
        if let Some(saved) = self.partitions.get_mut(&id) {
            change(saved);
        }
    }
}

impl StateMachine for Checkpoint {
    type Record = Record;

    const MOST_PARTS: u64 = 8;

    fn key_of(record: &Record) -> u64 {
        record.partition().map_or(0, |id| FxBuildHasher.hash_one(id))
    }

    fn is_sound(record: &Record) -> bool {
        !matches!(record, Record::Changes(_, packed) if packed.unpack().is_none())
    }

    fn memory_bytes(&self) -> usize {
        let bytes = |SavedPartition { log, .. }: &SavedPartition| {
            size_of::<SavedPartition>() + size_of_val(&log.closed[..]) + log.head.footprint().bytes
        };
        self.partitions.values().map(bytes).sum()
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Journal(position) => self.journal = position,
            Record::JournalFile(number) => drop(self.journal_files.numbers.insert(number)),
            Record::JournalFileBytes(bytes) => self.journal_files.bytes = bytes,
            Record::Head(id, head) => {
                let saved = self.partitions.entry(id).or_default();
                saved.log.head = head.into();
                saved.ending = Ending::Open;
            }
            Record::Active(id, active) => {
                let saved = self.partitions.entry(id).or_default();
                saved.log.head.restore_active(active);
                saved.ending = Ending::Open;
            }
            Record::Changes(id, packed) => self.change(id, |saved| {
                saved.log.head.restore_changes(packed.unpack().expect("the record is sound"));
            }),
            Record::Ending(id, ending) => self.change(id, |saved| saved.ending = ending),
            Record::Acknowledged(id, end) => self.change(id, |saved| saved.acknowledged = end),
            Record::Removed(id) => drop(self.partitions.remove(&id)),
            Record::Held(id, entry) => self.change(id, |saved| saved.held.push(entry)),
            Record::CleanBelow(id, end) => self.change(id, |saved| saved.log.clean_below = end),
            Record::Timeline(id, part) => self.change(id, |saved| saved.log.timeline.apply(part)),
            Record::Closed(id, segment) => self.change(id, |SavedPartition { log, .. }| {
                if segment.next > log.start {
                    let index = log.closed.partition_point(|other| other.base < segment.base);
                    log.closed.insert(index, segment.into());
                }
            }),
            Record::Reindexed(id, base, indexes) => self.change(id, |saved| {
                // During a swap, the record speaks of the segment that is on its way out.
                if saved.swapping.as_ref().is_none_or(|offsets| !offsets.contains(&base)) {
                    let closed = &mut saved.log.closed;
                    if let Ok(index) = closed.binary_search_by_key(&base, |segment| segment.base) {
                        closed[index].indexes = indexes;
                    }
                }
            }),
            Record::Start(id, start) => self.change(id, |SavedPartition { log, .. }| {
                log.start = start.max(log.start);
                log.timeline.forget_before(start);
                log.closed.drain(..log.closed.partition_point(|segment| segment.next <= start));
            }),
            Record::SwapBegun(id, offsets) => self.change(id, |saved| {
                let closed = &mut saved.log.closed;
                let first = closed.partition_point(|segment| segment.base < offsets.start);
                let count = closed[first..].partition_point(|segment| segment.base < offsets.end);
                closed.drain(first..first + count);
                saved.swapping = Some(offsets);
            }),
            Record::SwapDone(id) => self.change(id, |saved| saved.swapping = None),
        }
    }

    fn into_records(self) -> impl IntoIterator<Item = Record> {
        let JournalFiles { numbers, bytes } = self.journal_files;
        let files = numbers.into_iter().map(Record::JournalFile);
        let files = files.chain([Record::JournalFileBytes(bytes)]);
        files.chain(Self::records_of(self.journal, self.partitions))
    }
}
