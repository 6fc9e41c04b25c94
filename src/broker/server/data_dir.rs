//! Stands in until `run` uses [`DaemonDir`].

use super::error::Cause;
use crate::broker::data_dir::{DaemonDir, TakeError};

pub struct DataDir {
    pub path: std::path::PathBuf,
    pub volume: crate::disk::Volume,
    pub stats: std::sync::Arc<crate::base::metrics::DiskStats>,
    pub direct_io: bool,
    _dir: crate::broker::data_dir::DataDir,
}

impl DataDir {
    pub async fn open(
        config: &crate::base::config::BrokerConfig,
    ) -> Result<(Self, crate::disk::Lock), Cause> {
        let DaemonDir { dir, io_lock, stats, direct_io } =
            DaemonDir::open(&config.data_dir).await?;
        let volume = dir.volume.clone();
        Ok((Self { path: volume.root().into(), volume, stats, direct_io, _dir: dir }, io_lock))
    }
}

impl From<TakeError> for Cause {
    fn from(error: TakeError) -> Self {
        match error {
            TakeError::Config(error) => error.into(),
            TakeError::Storage(error) => error.into(),
            TakeError::Disk(error) => error.into(),
            TakeError::InUse(path) => Self::InUse(path),
            TakeError::Running(path) => Self::Running(path),
            TakeError::WritesInFlight(path) => Self::WritesInFlight(path),
            error => Self::Thread(std::io::Error::other(error)),
        }
    }
}
