//! What a past run's journal shows of how far each partition was acknowledged, even where it has holes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Confirmation, Confirmed, Found, Hole};
use crate::base::{Offset, PartitionId};
use crate::storage::StorageError;

pub struct JournalFindings(BTreeMap<PartitionId, Finding>);

#[derive(Default)]
struct Finding {
    acknowledged: Offset,
    /// Lost frames that may have held the partition's last records, and the damage that took them.
    doubt: Option<(Range<u64>, StorageError)>,
}

impl JournalFindings {
    /// For the partitions whose logs may go on past their checkpoint.
    pub fn new(partitions: impl Iterator<Item = PartitionId>) -> Self {
        Self(partitions.map(|id| (id, Finding::default())).collect())
    }

    /// Takes in all that the reader finds, in order.
    pub fn note(&mut self, found: &Found) {
        match found {
            Found::Hole(Hole { frames, damage, struck }) => {
                for (_, finding) in
                    self.0.iter_mut().filter(|(id, _)| struck.is_none_or(|it| it == **id))
                {
                    let (first, damage) = match finding.doubt.take() {
                        Some((earlier, damage)) => (earlier.start, damage),
                        None => (frames.start, damage.clone()),
                    };
                    finding.doubt = Some((first..frames.end, damage));
                }
            }
            Found::Frame(entries) => {
                for entry in entries {
                    // Whatever the hole held of this partition lies before its next entry.
                    if let Some(finding) = self.0.get_mut(&entry.partition)
                        && finding.doubt.take().is_some()
                    {
                        finding.acknowledged = finding.acknowledged.max(entry.offset);
                    }
                }
            }
            Found::Confirmation(confirmation) => self.confirm(confirmation),
        }
    }

    fn confirm(&mut self, Confirmation { frames, partitions }: &Confirmation) {
        let mut undecided = Vec::new();
        for &Confirmed { partition, durable, has_more } in partitions {
            if let Some(finding) = self.0.get_mut(&partition) {
                finding.acknowledged = finding.acknowledged.max(durable);
                undecided.extend(has_more.then_some(partition));
            }
        }
        for (id, finding) in &mut self.0 {
            finding.doubt.take_if(|(lost, _)| {
                frames.start <= lost.start && lost.end <= frames.end && !undecided.contains(id)
            });
        }
    }

    /// The offsets before this must not be cut from the log, nor given out again.
    pub fn acknowledged(&self, id: PartitionId) -> Offset {
        self.0.get(&id).map_or(Offset(0), |finding| finding.acknowledged)
    }

    /// The damage that leaves the end of the partition's log unknown, if any does.
    pub fn doubt(&self, id: PartitionId) -> Option<&StorageError> {
        self.0.get(&id)?.doubt.as_ref().map(|(_, damage)| damage)
    }
}
