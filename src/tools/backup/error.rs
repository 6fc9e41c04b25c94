//! Why a backup or a restore is refused, or fails.

use std::path::PathBuf;

use crate::broker::data_dir::DataDirError;
use crate::storage::StorageError;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Storage(#[from] StorageError),
    #[error("a sapwood is using the target {0:?}; the directory to back up goes in --data-dir")]
    TargetInUse(PathBuf),
    #[error("the daemon stopped during the backup; run it again")]
    Interrupted,
    #[error("{0:?} has been served, so it may have records of its own; give an empty directory")]
    Served(PathBuf),
    #[error("{0:?} is a backup of another broker, with cluster id {1:?}; give an empty directory")]
    OtherCluster(PathBuf, String),

    #[error(
        "{0:?} is a data directory already, and a restore replaces nothing; move it away, or give a new one"
    )]
    Occupied(PathBuf),
    #[error("the backup has no generation {asked}; it has {held:?}")]
    NoSuchGeneration { asked: u64, held: Vec<u64> },
    #[error(
        "{cause}. Restore another generation, or save the rest of this one: copy {dir:?} with `cp -a`, \
         and run `sapwood repair` on the copy"
    )]
    DamagedBackup { cause: StorageError, dir: PathBuf },
}

/// The advice to add to a storage error. A refusal has its own.
fn remedy(error: &StorageError) -> &'static str {
    match error {
        StorageError::Disk(error) if error.is_full() => "; free some space",
        StorageError::Disk(error) if !error.is_missing() => {
            "; check the disk, the path and its owner"
        }
        StorageError::Refused { .. } => "",
        _ => "; `sapwood verify` lists what is damaged",
    }
}
