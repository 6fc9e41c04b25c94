//! The records of a checkpoint file. This is a stored format: a record's kind is its variant's place
//! in the enum, so a new one goes at the end. `storage/stored.rs` has the types inside them.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::{Offset, PartitionId, Timestamp};
use crate::storage::journal::{Entry, JournalPosition};
use crate::storage::stored;

#[derive(Serialize, Deserialize)]
pub enum CheckpointRecord {
    /// The other records cover every journal frame before this position.
    Journal(JournalPosition),
    /// What format 1 has in place of `Active` and `Changes`, with all of the partition's producers.
    Head(PartitionId, stored::LogHead),
    /// The partition has this closed segment.
    Closed(PartitionId, stored::Segment),
    /// A journal entry that the partition still needs.
    Held(PartitionId, HeldEntry),
    /// The journal has a file with this number, so its absence is a loss.
    JournalFile(u64),
    /// The indexes of the closed segment with this base have been rebuilt.
    Reindexed(PartitionId, Offset, [stored::Digest; 4]),
    /// The log starts here or later. Segments that end by then only wait to be deleted.
    Start(PartitionId, Offset),
    /// Compaction has passed over every offset before this.
    CleanBelow(PartitionId, Offset),
    /// The segments with these offsets give way to the `Closed` ones that follow in this commit.
    SwapBegun(PartitionId, Range<Offset>),
    /// The new segments' files have their final names.
    SwapDone(PartitionId),
    /// The partition's topic is deleted, and its directory has gone.
    Removed(PartitionId),
    /// When the partition's latest records were appended. This may run ahead of what is synced.
    Timeline(PartitionId, stored::TimelineExcerpt),
    /// What may lie past the log's recorded end. It holds until the next `Active`.
    Ending(PartitionId, Ending),
    /// The length of each of the journal's files, so that a shorter one is a loss too.
    JournalFileBytes(u64),
    /// A journal that is no longer read showed that the log had reached this offset.
    Acknowledged(PartitionId, Offset),
    /// The partition's active segment is synced as far as this says. A later record may move that
    /// back.
    Active(PartitionId, stored::ActiveHead),
    /// What the batches up to the `Active` in this commit have changed of the partition's producers
    /// and transactions. One that only forgets producers may come alone.
    Changes(PartitionId, stored::PackedChanges),
}

impl CheckpointRecord {
    /// The partition that the record is about, unless it is about the journal.
    pub(super) fn partition(&self) -> Option<PartitionId> {
        match self {
            Self::Journal(_) | Self::JournalFile(_) | Self::JournalFileBytes(_) => None,
            Self::Head(id, _)
            | Self::Closed(id, _)
            | Self::Held(id, _)
            | Self::Reindexed(id, ..)
            | Self::Start(id, _)
            | Self::CleanBelow(id, _)
            | Self::SwapBegun(id, _)
            | Self::SwapDone(id)
            | Self::Removed(id)
            | Self::Timeline(id, _)
            | Self::Ending(id, _)
            | Self::Acknowledged(id, _)
            | Self::Active(id, _)
            | Self::Changes(id, _) => Some(*id),
        }
    }
}

/// What may lie past a log's recorded end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The log was open for appends, so acknowledged records may follow, in the segment or the
    /// journal.
    #[default]
    Open,
    /// Nothing, because the partition is at rest or the daemon was stopped cleanly.
    Exact,
    /// Acknowledged records that damage to the journal has taken. Their offsets must not be reused.
    Lost,
    /// Nothing that counts, because this is a backup. Any further bytes come from a later backup
    /// that was not finished, and are cut.
    Copied,
}

impl Ending {
    /// Whether the log ends where it is recorded to.
    pub fn is_known(self) -> bool {
        matches!(self, Self::Exact | Self::Copied)
    }
}

/// A journal entry of a partition that could not be recovered. The journal is about to be reused,
/// so the checkpoint holds the entry until a later start or a repair can replay it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldEntry {
    pub time: Timestamp,
    pub offset: Offset,
    pub batches: Bytes,
}

impl HeldEntry {
    /// Copies the batches, so that the rest of the journal's file need not stay in memory.
    pub fn of(entry: &Entry) -> Self {
        Self { time: entry.time, offset: entry.offset, batches: entry.batches.to_vec().into() }
    }
}
