//! Checking, locking and opening a data directory.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::error::DataDirError;
use crate::base::config::{BrokerConfig, ConfigValues, file_access};
use crate::base::metrics::DiskStats;
use crate::catalog::{self, Snapshot};
use crate::disk::{Blocking, DiskError, FileLock, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{self, DataDirState, IO_LOCK, PROCESS_LOCK};
use crate::storage::offline::{privacy, transfer};
use crate::storage::state_log::StateLog;

/// Who is taking a directory, which decides how it is locked.
#[derive(Clone, Copy, PartialEq)]
enum Taker {
    Daemon,
    WritingCommand,
    ReadingCommand,
}

/// A data directory that no other sapwood can use until this is dropped.
pub struct DataDir {
    pub volume: Volume,
    /// The process lock and then the I/O lock. A reader goes without one whose file is missing.
    locks: Vec<FileLock>,
}

impl DataDir {
    /// Takes a stopped broker's directory for a command.
    pub async fn open(path: &Path, is_writable: bool) -> Result<Self, DataDirError> {
        let volume = if is_writable { for_writing(path) } else { for_reading(path) };
        volume.list("").await?;
        if !is_writable || layout::state(&volume).await? != DataDirState::Committing {
            layout::expect_formatted(&volume).await?;
        }
        let taker = if is_writable { Taker::WritingCommand } else { Taker::ReadingCommand };
        Self::lock(volume, taker).await
    }

    /// Takes the directory that a copy of `sources` is to go in, and creates it if it is missing.
    /// The `bool` says whether it is a data directory already.
    pub async fn open_target(path: &Path, sources: &[&Path]) -> Result<(Self, bool), DataDirError> {
        let volume = for_writing(&check_no_overlap(path, sources)?);
        check_target(&volume).await?;
        volume.create_root().await?;
        volume.create_dir(layout::STATE_DIR).await?;
        let mut target = Self::lock(volume, Taker::WritingCommand).await?;
        let disk = Blocking::new(false).direct_if_allowed(&target.volume.path(IO_LOCK));
        target.volume = Volume::new(Rc::new(disk), target.volume.root());
        let is_formatted = layout::state(&target.volume).await? == DataDirState::Formatted;
        if !is_formatted {
            // From now on the daemon refuses the directory, rather than serve it as an empty one.
            target.volume.create_dir(layout::INCOMING_DIR).await?;
        }
        Ok((target, is_formatted))
    }

    /// Like [`Self::open_target`], for a restore or an import, which never replace anything.
    /// Returns `None`, and changes nothing, if `path` is a data directory already.
    pub async fn open_new_target(
        path: &Path,
        sources: &[&Path],
    ) -> Result<Option<Self>, DataDirError> {
        if Self::is_occupied(path, sources).await? {
            return Ok(None);
        }
        let (target, is_formatted) = Self::open_target(path, sources).await?;
        Ok((!is_formatted).then_some(target))
    }

    /// Makes the checks of [`Self::open_target`] without changing anything, and says whether `path`
    /// is a data directory already.
    pub async fn is_occupied(path: &Path, sources: &[&Path]) -> Result<bool, DataDirError> {
        let state = check_target(&for_reading(&check_no_overlap(path, sources)?)).await?;
        Ok(matches!(state, DataDirState::Formatted | DataDirState::Committing))
    }

    async fn lock(volume: Volume, taker: Taker) -> Result<Self, DataDirError> {
        let is_reader = taker == Taker::ReadingCommand;
        let take = if is_reader { FileLock::take_existing } else { FileLock::take };
        // A process that has just been killed needs a moment to go, and its rings may need longer.
        let timeout_seconds = if taker == Taker::Daemon { [1, 30] } else { [2, 2] };
        let mut locks = Vec::new();
        for (name, seconds) in [PROCESS_LOCK, IO_LOCK].into_iter().zip(timeout_seconds) {
            match take(&volume.path(name), Duration::from_secs(seconds)) {
                Ok(Some(lock)) => locks.push(lock),
                Ok(None) if taker == Taker::Daemon && name == IO_LOCK => {
                    return Err(DataDirError::WritesInFlight(volume.root().into()));
                }
                Ok(None) => return Err(DataDirError::InUse(volume.root().into())),
                Err(cause) if is_reader && cause.kind() == std::io::ErrorKind::NotFound => {}
                Err(cause) => return Err(DiskError::new("lock", &volume.path(name), cause).into()),
            }
        }
        if !is_reader {
            privacy::close_to_others(&volume).await?;
            transfer::finish_commit(&volume).await?;
        }
        Ok(Self { volume, locks })
    }
}

/// A data directory that the daemon has taken.
pub struct DaemonDir {
    pub dir: DataDir,
    /// The lock that this run's rings are to hold.
    pub io_lock: FileLock,
    /// Counts the I/O that goes through `dir`.
    pub stats: Arc<DiskStats>,
    /// Whether the filesystem allows `O_DIRECT`.
    pub direct_io: bool,
}

impl DaemonDir {
    /// Creates the directory if it is missing, but does not [format](format_if_new) it.
    pub async fn open(path: &Path) -> Result<Self, DataDirError> {
        let path = absolute(path)?;
        let stats = Arc::<DiskStats>::default();
        let volume = for_writing(&path).with_stats(stats.clone());
        volume.create_root().await?;
        volume.list("").await?;
        // Refuse a directory that is not ours before adding anything to it, even a lock.
        check_servable(&volume).await?;
        volume.create_dir(layout::STATE_DIR).await?;
        let mut dir = DataDir::lock(volume, Taker::Daemon).await?;
        let io_lock = dir.locks.pop().expect("a writer takes both locks");
        let _ = dir.volume.remove(layout::OLD_BACKUP_LOCK).await;

        let probe = dir.volume.path(IO_LOCK);
        let direct_io = Blocking::allows_direct(&probe)
            .map_err(|cause| DiskError::new("read", &probe, cause))?;
        if !direct_io {
            tracing::warn!(
                "the filesystem of {path:?} refuses O_DIRECT in blocks of 4 KiB. Using the page \
                 cache, with every sync kept. For full speed, put the data on ext4 or XFS, on a \
                 device whose sectors are no larger"
            );
        }
        Ok(Self { dir, io_lock, stats, direct_io })
    }
}

/// Refuses a directory that the daemon could neither serve nor make its own.
pub async fn check_servable(volume: &Volume) -> Result<DataDirState, StorageError> {
    let state = layout::state(volume).await?;
    if state != DataDirState::Committing {
        layout::is_formatted(volume).await?;
    }
    Ok(state)
}

/// Gives a locked directory its layout and an empty catalog, unless it has them.
pub async fn format_if_new(
    volume: &Volume,
    config: &BrokerConfig,
    rng: &mut fastrand::Rng,
) -> Result<(), StorageError> {
    if !layout::is_formatted(volume).await? {
        layout::format(volume).await?;
        catalog::CatalogWriter::format(volume, config, rng).await?;
        layout::mark_formatted(volume).await?;
    }
    Ok(())
}

/// A read-only view of a directory. It takes no lock, so a daemon may be running there.
pub fn for_reading(path: &Path) -> Volume {
    Volume::new(Rc::new(Blocking::read_only().direct_if_allowed(&path.join(layout::FORMAT))), path)
}

fn for_writing(path: &Path) -> Volume {
    Volume::new(Rc::new(Blocking::new(false)), path)
}

/// Reads the catalog, with the defaults of a broker that is given no settings.
pub async fn read_catalog(volume: &Volume) -> Result<Snapshot, StorageError> {
    Ok(Snapshot::new(StateLog::check(volume, layout::CATALOG).await?.0, ConfigValues::default()))
}

/// Refuses a target that holds anything other than a data directory, or the start of one.
async fn check_target(volume: &Volume) -> Result<DataDirState, DataDirError> {
    let entries = volume.list_if_exists("").await?;
    let is_empty =
        entries.iter().all(|entry| ["lost+found", layout::STATE_DIR].contains(&&*entry.name));
    // A directory with a catalog has held data, whatever has become of its format file.
    match layout::state(volume).await? {
        DataDirState::New | DataDirState::Unfinished
            if !is_empty || volume.exists(layout::CATALOG).await? =>
        {
            Err(DataDirError::NotEmpty(volume.root().into()))
        }
        state => Ok(state),
    }
}

/// Refuses a `path` that lies inside a source or contains one. Returns it as an absolute path.
fn check_no_overlap(path: &Path, sources: &[&Path]) -> Result<PathBuf, DataDirError> {
    let path = absolute(path)?;
    let resolved = file_access::real_path(&path);
    for source in sources.iter().filter_map(|source| source.canonicalize().ok()) {
        if resolved.starts_with(&source) || source.starts_with(&resolved) {
            return Err(DataDirError::Overlap(path, source));
        }
    }
    Ok(path)
}

fn absolute(path: &Path) -> Result<PathBuf, DiskError> {
    std::path::absolute(path).map_err(|cause| DiskError::new("find", path, cause))
}
