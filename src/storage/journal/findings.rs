//! What a past run's journal shows of how far each partition was acknowledged, even where it has
//! holes.
//!
//! A hole casts doubt on every partition, since any of them may have had batches in it. A later
//! entry or confirmation lifts that doubt by saying where the partition's log had got to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::confirmation::{Confirmation, Confirmed};
use super::frame::Entry;
use crate::base::{Offset, PartitionId};
use crate::storage::StorageError;

/// The next thing that a reader finds in the journal.
pub enum JournalItem {
    Entries(Vec<Entry>),
    Confirmation(Confirmation),
    Hole(Hole),
}

/// One frame or more that is damaged, though a later frame vouches that it was complete.
pub struct Hole {
    pub frames: Range<u64>,
    pub damage: StorageError,
    /// The one partition that has lost an entry, if that is known. The frame's other entries are
    /// then the next item.
    pub only_partition: Option<PartitionId>,
}

pub struct JournalFindings {
    partitions: BTreeMap<PartitionId, Finding>,
    has_had_hole: bool,
}

#[derive(Default)]
struct Finding {
    acknowledged: Offset,
    /// Lost frames that may have held the partition's last records, and the damage that took them.
    hole: Option<(Range<u64>, StorageError)>,
}

impl JournalFindings {
    /// Follows these partitions, whose logs may go on past their checkpoint.
    pub fn new(partitions: impl Iterator<Item = PartitionId>) -> Self {
        let partitions = partitions.map(|id| (id, Finding::default())).collect();
        Self { partitions, has_had_hole: false }
    }

    /// Takes in an item. It must be given all that the reader finds, in order.
    pub fn note(&mut self, item: &JournalItem) {
        match item {
            JournalItem::Hole(Hole { frames, damage, only_partition }) => {
                self.has_had_hole = true;
                let may_have_lost =
                    |id: &PartitionId| only_partition.is_none_or(|only| only == *id);
                for (_, finding) in self.partitions.iter_mut().filter(|(id, _)| may_have_lost(id)) {
                    finding.hole.get_or_insert((frames.clone(), damage.clone())).0.end = frames.end;
                }
            }
            JournalItem::Entries(entries) => {
                for entry in entries {
                    // Whatever the hole held of this partition lies before its next entry.
                    if let Some(finding) = self.partitions.get_mut(&entry.partition)
                        && finding.hole.take().is_some()
                    {
                        finding.acknowledged = finding.acknowledged.max(entry.offset);
                    }
                }
            }
            JournalItem::Confirmation(confirmation) => self.confirm(confirmation),
        }
    }

    fn confirm(&mut self, Confirmation { frames, partitions }: &Confirmation) {
        let mut undecided = BTreeSet::new();
        for &Confirmed { partition, durable, has_more } in partitions {
            if let Some(finding) = self.partitions.get_mut(&partition) {
                finding.acknowledged = finding.acknowledged.max(durable);
                undecided.extend(has_more.then_some(partition));
            }
        }
        if !self.has_had_hole {
            return;
        }
        for (id, finding) in &mut self.partitions {
            finding.hole.take_if(|(lost, _)| {
                frames.start <= lost.start && lost.end <= frames.end && !undecided.contains(id)
            });
        }
    }

    /// The offsets before this must not be cut from the partition's log, nor given out again.
    pub fn acknowledged(&self, id: PartitionId) -> Offset {
        self.partitions.get(&id).map_or(Offset(0), |finding| finding.acknowledged)
    }

    /// The damage that leaves the end of the partition's log unknown, if any does.
    pub fn journal_hole(&self, id: PartitionId) -> Option<&StorageError> {
        self.partitions.get(&id)?.hole.as_ref().map(|(_, damage)| damage)
    }
}
