//! What a shard records of its partitions, so that recovery reads only what came after.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::PartitionId;
use super::journal::JournalTail;
use super::log::{Progress, Segment};
use super::record_log::Ledger;
use crate::format::{Offset, Timestamp};

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// Every frame before this is covered by the other records.
    Journal(JournalTail),
    /// The active segment is synced this far. A later record may move that back.
    Progress(PartitionId, Progress),
    /// Replaces any earlier record of the segment with the same base.
    Closed(PartitionId, Segment),
    Held(PartitionId, Held),
}

/// A journal entry for a partition that could not be recovered, kept until it can be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub time: Timestamp,
    pub offset: Offset,
    pub batches: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub closed: Vec<Segment>,
    pub progress: Progress,
    pub held: Vec<Held>,
}

#[derive(Default)]
pub struct Checkpoint {
    pub journal: JournalTail,
    pub partitions: BTreeMap<PartitionId, Saved>,
}

impl Ledger for Checkpoint {
    type Record = Record;

    fn apply(&mut self, record: Record) {
        match record {
            Record::Journal(tail) => self.journal = tail,
            Record::Progress(id, it) => self.partitions.entry(id).or_default().progress = it,
            Record::Held(id, it) => self.partitions.entry(id).or_default().held.push(it),
            Record::Closed(id, segment) => {
                let closed = &mut self.partitions.entry(id).or_default().closed;
                match closed.binary_search_by_key(&segment.base, |it| it.base) {
                    Ok(index) => closed[index] = segment,
                    Err(index) => closed.insert(index, segment),
                }
            }
        }
    }

    fn into_records(self) -> Vec<Record> {
        let mut records = vec![Record::Journal(self.journal)];
        for (id, Saved { closed, progress, held }) in self.partitions {
            records.extend(closed.into_iter().map(|segment| Record::Closed(id, segment)));
            records.push(Record::Progress(id, progress));
            records.extend(held.into_iter().map(|entry| Record::Held(id, entry)));
        }
        records
    }
}
