//! Taking the data directory: refusing what is not ours, and locking it.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::error::Cause;
use crate::base::config::BrokerConfig;
use crate::base::metrics::DiskStats;
use crate::disk::{Blocking, DiskError, Lock, Volume};
use crate::storage::layout;
use crate::storage::offline::{privacy, transfer};

/// Long enough for a process that has just been killed to be gone.
const PROCESS_PATIENCE: Duration = Duration::from_secs(1);
/// The kernel finishes a killed process's ring operations after the process itself.
const RING_PATIENCE: Duration = Duration::from_secs(30);

pub struct DataDir {
    pub path: PathBuf,
    pub volume: Volume,
    pub stats: Arc<DiskStats>,
    pub direct_io: bool,
    _lock: Lock,
}

impl DataDir {
    /// Also gives the lock that this run's rings are to hold.
    pub async fn open(config: &BrokerConfig) -> Result<(Self, Lock), Cause> {
        let path = std::path::absolute(&config.data_dir)
            .map_err(|cause| DiskError::new("find", &config.data_dir, cause))?;
        let stats = Arc::<DiskStats>::default();
        let volume = Volume::new(Rc::new(Blocking::new(false)), &path).counting_in(stats.clone());
        volume.create_root().await?;
        volume.list("").await?;
        // Nothing is added to a directory that is refused, not even a lock.
        if layout::state(&volume).await? != layout::State::Arriving {
            layout::is_formatted(&volume).await?;
        }
        volume.create_dir(layout::STATE_DIR).await?;

        let take = |name, patience| {
            let path = volume.path(name);
            Lock::take(&path, patience).map_err(|cause| DiskError::new("lock", &path, cause))
        };
        let lock = take(layout::PROCESS_LOCK, PROCESS_PATIENCE)?;
        let lock = lock.ok_or_else(|| Cause::InUse(path.clone()))?;
        let io_lock = take(layout::IO_LOCK, RING_PATIENCE)?;
        let io_lock = io_lock.ok_or_else(|| Cause::WritesInFlight(path.clone()))?;

        privacy::close_to_others(&volume).await?;
        transfer::settle(&volume).await?;

        let probe = volume.path(layout::IO_LOCK);
        let direct_io = Blocking::allows_direct(&probe)
            .map_err(|cause| DiskError::new("read", &probe, cause))?;
        if !direct_io {
            tracing::warn!(
                "the filesystem of {path:?} refuses O_DIRECT in blocks of 4 KiB. Using the page \
                 cache, with every sync kept. For full speed, put the data on ext4 or XFS, on a \
                 device whose sectors are no larger"
            );
        }
        Ok((Self { path, volume, stats, direct_io, _lock: lock }, io_lock))
    }
}
