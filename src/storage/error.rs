//! The errors of storage. Each says which file is at fault, and what an operator can do about it.

use std::path::{Path, PathBuf};

use crate::base::Offset;
use crate::disk::DiskError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The bytes at a known position are wrong.
    #[error("{path:?} is damaged at byte {position}: {what}")]
    Damaged { path: PathBuf, position: u64, what: &'static str },
    /// Damage without a position: a file as a whole contradicts what is recorded about it.
    #[error("{path:?} {what}")]
    Inconsistent { path: PathBuf, what: &'static str },
    /// An operator has to act before the path can be used.
    #[error("{path:?} {reason}")]
    Refused { path: PathBuf, reason: Refusal },
    #[error("the broker is shutting down")]
    Closed,
    #[error("the topic has been deleted")]
    Removed,
}

/// Why storage will not use a path until an operator has acted. Each text follows the path in the
/// message, and ends in its own remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    // Opening a data directory.
    #[error("is not a data directory; give the one that has .sapwood in it")]
    NotADataDir,
    #[error(
        "is a data directory, and the one that was given is not; give this one, or move its \
         contents up"
    )]
    NestedDataDir,
    #[error(
        "is a Kafka broker's directory. `sapwood import` copies its topics to a data \
         directory of sapwood's own"
    )]
    KafkaDataDir,
    #[error("names a newer format; run the sapwood that wrote it")]
    NewerFormat,
    #[error("does not hold a format version; restore it")]
    NoFormatVersion,
    #[error("is older than catalog.copy; `sapwood repair` restores it from that")]
    StaleCatalog,
    #[error(
        "holds a backup or an import that was not finished; run that again, or remove the \
         directory"
    )]
    UnfinishedTransfer,
    #[error(
        "holds a whole backup or import that was cut short at its last step; `sapwood repair \
         --apply`, `serve` or another backup finishes that"
    )]
    InterruptedCommit,

    // Serving a partition.
    #[error("holds records that are not this topic's; move the directory away")]
    ForeignRecords,
    #[error("is not a segment that this broker wrote; move it away")]
    ForeignSegment,

    // Repair.
    #[error("does not agree with the catalog; restore both from one backup")]
    CatalogMismatch,
    #[error("is too far from the next segment; move one of them away")]
    SegmentsTooFarApart,
    #[error("does not read the same each time; copy the directory to a sound disk")]
    UnstableReads,

    // Backup, import and export.
    #[error("is ahead of the directory that is to be backed up; give an empty directory")]
    TargetAhead,
    #[error("is not the backup's, and a partition needs its name; move it away")]
    NameTaken,
    #[error(
        "marks an earlier generation of a backup, which shares its files with later ones; \
         `sapwood restore --generation` copies it out. Remove the mark only from a copy"
    )]
    SupersededGeneration,
    #[error(
        "has messages in a format from before Kafka 0.11, which sapwood does not serve. Let \
         them expire or delete them in Kafka, or copy the topic with a client"
    )]
    OldMessageFormat,
    #[error(
        "is not a checkpoint of Kafka's; start Kafka and stop it again, so that it writes \
         another"
    )]
    BadKafkaCheckpoint,
    #[error("has not been recovered since a crash; start sapwood, and stop it")]
    NotRecovered,
    #[error("has an open transaction; run sapwood until that has ended or timed out")]
    OpenTransaction,
    #[error("has records, or has had; export fills only topics that have just been made")]
    ExportTargetUsed,
}

impl Refusal {
    /// The error that refuses `path` for this reason.
    pub fn at(self, path: impl Into<PathBuf>) -> StorageError {
        StorageError::Refused { path: path.into(), reason: self }
    }
}

impl StorageError {
    /// The advice to append to the message when this error has kept the daemon from starting.
    pub fn remedy(&self) -> &'static str {
        const RESTORE: &str = "; restore the file, or run `sapwood repair`";
        match self {
            Self::Damaged { .. } => RESTORE,
            Self::Disk(error) if error.is_missing() => RESTORE,
            Self::Disk(error) if error.is_full() => "; free some space",
            _ => "",
        }
    }

    /// Whether the fault lies in what is stored, so that trying again would not help. That is so of
    /// damage and of refusals, but not of a shortage of space, memory or descriptors.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Disk(error) => !error.is_shortage(),
            Self::Damaged { .. } | Self::Inconsistent { .. } | Self::Refused { .. } => true,
            Self::Closed | Self::Removed => false,
        }
    }

    /// The file or directory at fault, if there is one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Disk(error) => Some(error.path()),
            Self::Damaged { path, .. } | Self::Inconsistent { path, .. } => Some(path),
            Self::Refused { path, .. } => Some(path),
            Self::Closed | Self::Removed => None,
        }
    }
}

/// Why a partition refuses a batch of an idempotent or transactional producer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("the batch starts at sequence {found}, and {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("the batch has producer epoch {found}, and {current} has replaced it")]
    OldEpoch { current: i16, found: i16 },
    #[error("the partition is not in the producer's open transaction; add it first")]
    NotInTransaction,
    #[error(
        "the batch is not transactional, and its producer has a transaction open; end that first"
    )]
    TransactionOpen,
}

/// Why a batch was not appended.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Producer(#[from] ProducerError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("there is no such partition")]
    NoPartition,
    #[error(
        "the memory for idempotent producers is nearly full, and this client or topic has much of \
         it; reuse producers, lower producer.id.expiration.ms, or raise sapwood.memory.bytes"
    )]
    TooManyProducers,
}

/// Why a read of a partition gave no records.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("offset {0} is outside the log")]
    OutOfRange(Offset),
    #[error(transparent)]
    Storage(#[from] StorageError),
}
