//! Why a broker could not start, or could not stop cleanly.

use std::io;
use std::path::PathBuf;

use super::sockets::ListenError;
use crate::base::config::{ConfigError, Origin, file_access};
use crate::broker::data_dir::DataDirError;
use crate::broker::shard::ShardSetError;
use crate::disk::DiskError;
use crate::storage::StorageError;

/// A failure to start or stop a [`Broker`](crate::Broker). Its text has a line for each cause,
/// with the remedy.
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
    #[error("{0}; {remedy}", remedy = .0.remedy())]
    Listen(#[from] ListenError),
    #[error("{0}; {remedy}", remedy = .0.remedy())]
    Access(#[from] AccessError),
    #[error("the broker's thread could not run: {0}")]
    Thread(io::Error),
    /// Everything that one start has found, displayed one to a line.
    #[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("\n"))]
    Several(Vec<Cause>),
}

/// A file or a directory that this process may not use as the broker has to.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} ({origin}): {cause}")]
pub(crate) struct AccessError {
    pub path: PathBuf,
    /// Where the setting that leads to the path was given.
    pub origin: Origin,
    pub cause: io::Error,
}

impl AccessError {
    pub fn remedy(&self) -> String {
        file_access::remedy(&self.path, &self.cause)
    }
}

impl From<Vec<ListenError>> for Cause {
    fn from(errors: Vec<ListenError>) -> Self {
        Self::Several(errors.into_iter().map(Self::from).collect())
    }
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

    /// Whether there is a mistake on the command line.
    pub(crate) fn is_usage(&self) -> bool {
        self.causes().iter().any(|cause| matches!(cause, Cause::Config(error) if error.is_usage()))
    }

    /// The message of each cause.
    pub(crate) fn messages(&self) -> Vec<String> {
        let each = self.causes().iter().flat_map(|cause| match cause {
            Cause::Config(ConfigError::Several(all)) => {
                all.iter().map(ToString::to_string).collect()
            }
            cause => vec![cause.to_string()],
        });
        each.collect()
    }

    fn causes(&self) -> &[Cause] {
        match &*self.0 {
            Cause::Several(causes) => causes,
            cause => std::slice::from_ref(cause),
        }
    }
}
