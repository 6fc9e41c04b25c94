//! What can go wrong in storage.

use std::path::PathBuf;

use super::log::ProducerError;
use crate::base::Offset;
use crate::disk::DiskError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{path:?} is damaged at byte {position}: {what}")]
    Damaged { path: PathBuf, position: u64, what: &'static str },
    #[error("{path:?} {what}")]
    Unexpected { path: PathBuf, what: &'static str },
    #[error("the broker is shutting down")]
    Closed,
    #[error("the topic has been deleted")]
    Removed,
}

impl StorageError {
    /// What to add to its text when it has kept the daemon from starting.
    pub fn remedy(&self) -> &'static str {
        const RESTORE: &str = "; restore the file, or run `sapwood repair`";
        match self {
            Self::Damaged { .. } => RESTORE,
            Self::Disk(error) if error.is_missing() => RESTORE,
            Self::Disk(error) if error.is_full() => "; free some space",
            _ => "",
        }
    }

    /// Whether what is stored cannot be trusted, as opposed to being out of reach for now.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Disk(error) => !error.is_shortage(),
            Self::Damaged { .. } | Self::Unexpected { .. } => true,
            Self::Closed | Self::Removed => false,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Producer(#[from] ProducerError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("there is no such partition")]
    NoPartition,
    #[error(
        "the partition's shard already follows {limit} pairs of a producer and a partition; reuse \
         producers, or raise sapwood.memory.bytes"
    )]
    TooManyProducers { limit: usize },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("offset {0} is outside the log")]
    OutOfRange(Offset),
    #[error(transparent)]
    Storage(#[from] StorageError),
}
