//! Why a data directory could not be taken.

use std::path::PathBuf;

use crate::base::config::ConfigError;
use crate::disk::DiskError;
use crate::storage::StorageError;

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; check the path and its owner")]
    Disk(#[from] DiskError),
    #[error("a sapwood is using {0:?}; stop it first")]
    InUse(PathBuf),
    #[error("a broker is running on {0:?}; stop it, or give --bootstrap in place of --data-dir")]
    Running(PathBuf),
    #[error("an earlier sapwood's writes to {0:?} have not ended; check the disk, and start again")]
    WritesInFlight(PathBuf),
    #[error("{0:?} has other things in it; give an empty directory, or a new one")]
    NotEmpty(PathBuf),
    #[error("{0:?} and {1:?} overlap; give a directory that lies elsewhere")]
    Overlap(PathBuf, PathBuf),

    #[error("another backup of {0:?} is under way; wait for it")]
    BackupUnderWay(PathBuf),
    #[error(
        "whatever has locked {0:?} does not answer; if that is a daemon, see its log, and try again once it is serving"
    )]
    Unanswered(PathBuf),
    #[error(
        "whatever has locked {0:?} has no socket for backups; if that is a daemon of an earlier release, \
         restart it with this one, or use that release's `sapwood backup`"
    )]
    OldDaemon(PathBuf),
    #[error("the daemon cannot hold its logs still: {0}; see its log")]
    SnapshotFailed(String),
}
