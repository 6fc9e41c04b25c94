//! Why a broker could not start, or could not stop cleanly.

use std::io;
use std::path::PathBuf;

use crate::base::config::{ConfigError, Endpoint};
use crate::broker::data_dir::DataDirError;
use crate::broker::shard::ShardSetError;
use crate::disk::DiskError;
use crate::storage::StorageError;

/// A failure to start or stop a [`Broker`](crate::Broker). Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

/// The private form of [`Error`], so that a new cause does not change the public API.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    ShardSet(#[from] ShardSetError),
    #[error("{0}{remedy}", remedy = .0.remedy())]
    Storage(#[from] StorageError),
    #[error("{0}; check the path and its owner, or pass another --data-dir")]
    DataDir(#[from] DiskError),
    #[error("another sapwood is using {0:?}; stop it, or pass another --data-dir")]
    InUse(PathBuf),
    #[error(transparent)]
    Take(DataDirError),
    #[error("cannot listen on {endpoint}: {cause}; pass another address with {flag}")]
    Listen { endpoint: Endpoint, flag: &'static str, cause: io::Error },
    #[error("the broker's thread could not run: {0}")]
    Thread(io::Error),
}

impl From<DataDirError> for Cause {
    /// Uses the daemon's own wording where it has one.
    fn from(error: DataDirError) -> Self {
        match error {
            DataDirError::Config(error) => error.into(),
            DataDirError::Storage(error) => error.into(),
            DataDirError::Disk(error) => error.into(),
            DataDirError::InUse(path) => Self::InUse(path),
            error => Self::Take(error),
        }
    }
}

impl Error {
    pub(crate) fn new(cause: impl Into<Cause>) -> Self {
        Self(Box::new(cause.into()))
    }

    /// Whether the mistake is on the command line.
    pub(crate) fn is_usage(&self) -> bool {
        matches!(&*self.0, Cause::Config(error) if error.is_usage())
    }
}
