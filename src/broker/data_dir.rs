//! A data directory that a command has taken, so that no daemon can start on it meanwhile.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::base::config::Values;
use crate::catalog::{History, Snapshot};
use crate::disk::{Blocking, DiskError, Lock, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{self, State};
use crate::storage::offline::{privacy, transfer};
use crate::storage::state_log::StateLog;

/// For a daemon that has just been killed, and its last writes.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum TakeError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; check the path and its owner")]
    Disk(#[from] DiskError),
    #[error("a sapwood is using {0:?}; stop it first")]
    InUse(PathBuf),
    #[error("{0:?} has other things in it; give an empty directory, or a new one")]
    NotEmpty(PathBuf),
    #[error("{0:?} and {1:?} overlap; give a directory that lies elsewhere")]
    Overlap(PathBuf, PathBuf),
}

pub struct Stopped {
    pub volume: Volume,
    _locks: Vec<Lock>,
}

impl Stopped {
    pub async fn open(path: &Path, is_writable: bool) -> Result<Self, TakeError> {
        let volume = match is_writable {
            true => Volume::new(Rc::new(Blocking::new(false)), path),
            false => for_reading(path),
        };
        volume.list("").await?;
        if !is_writable || layout::state(&volume).await? != State::Arriving {
            layout::expect_formatted(&volume).await?;
        }
        Self::take(volume, is_writable).await
    }

    /// For a backup or an import to fill from `sources`. It is made if it is missing. Also says whether it
    /// is a data directory already.
    pub async fn receive(path: &Path, sources: &[&Path]) -> Result<(Self, bool), TakeError> {
        let volume = Volume::new(Rc::new(Blocking::new(false)), &check_apart(path, sources)?);
        check_receptive(&volume).await?;
        volume.create_root().await?;
        volume.create_dir(layout::STATE_DIR).await?;
        let mut taken = Self::take(volume, true).await?;
        let disk = Blocking::new(false).direct_beside(&taken.volume.path(layout::IO_LOCK));
        taken.volume = Volume::new(Rc::new(disk), taken.volume.root());
        let is_formatted = layout::state(&taken.volume).await? == State::Formatted;
        if !is_formatted {
            // From now on it cannot pass for an empty broker's.
            taken.volume.create_dir(layout::INCOMING_DIR).await?;
        }
        Ok((taken, is_formatted))
    }

    /// The same, for a restore or an import. `None` if it is a data directory already, which is then left
    /// untouched.
    pub async fn receive_new(path: &Path, sources: &[&Path]) -> Result<Option<Self>, TakeError> {
        if Self::could_receive(path, sources).await? {
            return Ok(None);
        }
        let (taken, is_formatted) = Self::receive(path, sources).await?;
        Ok((!is_formatted).then_some(taken))
    }

    /// The same checks as [`Self::receive`], with no change.
    pub async fn could_receive(path: &Path, sources: &[&Path]) -> Result<bool, TakeError> {
        let state = check_receptive(&for_reading(&check_apart(path, sources)?)).await?;
        Ok(matches!(state, State::Formatted | State::Arriving))
    }

    async fn take(volume: Volume, is_writable: bool) -> Result<Self, TakeError> {
        let mut locks = Vec::new();
        for name in [layout::PROCESS_LOCK, layout::IO_LOCK] {
            let lock = volume.path(name);
            let take = if is_writable { Lock::take } else { Lock::take_existing };
            match take(&lock, LOCK_PATIENCE) {
                Ok(Some(taken)) => locks.push(taken),
                Ok(None) => return Err(TakeError::InUse(volume.root().into())),
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
                Err(cause) => return Err(DiskError::new("lock", &lock, cause).into()),
            }
        }
        if is_writable {
            privacy::close_to_others(&volume).await?;
            transfer::settle(&volume).await?;
        }
        Ok(Self { volume, _locks: locks })
    }
}

/// It takes no lock, and changes nothing.
pub fn for_reading(path: &Path) -> Volume {
    Volume::new(Rc::new(Blocking::read_only().direct_beside(&path.join(layout::FORMAT))), path)
}

/// With the defaults of a broker that is given no settings.
pub async fn read_catalog(volume: &Volume) -> Result<(History, Snapshot), StorageError> {
    let (history, _) = StateLog::<History>::check(volume, layout::CATALOG).await?;
    Ok((history.clone(), Snapshot::of(history, Values::default())))
}

async fn check_receptive(volume: &Volume) -> Result<State, TakeError> {
    let (entries, state) = (volume.list_if_there("").await?, layout::state(volume).await?);
    let is_empty = entries.iter().all(|it| ["lost+found", layout::STATE_DIR].contains(&&*it.name));
    // With a catalog it has been a data directory, whatever has become of its format file.
    match state {
        State::New | State::Unfinished if !is_empty || volume.exists(layout::CATALOG).await? => {
            Err(TakeError::NotEmpty(volume.root().into()))
        }
        state => Ok(state),
    }
}

/// Gives `path`, which need not exist, as an absolute one.
fn check_apart(path: &Path, sources: &[&Path]) -> Result<PathBuf, TakeError> {
    let path = std::path::absolute(path).map_err(|cause| DiskError::new("find", path, cause))?;
    let resolve = |it: &Path| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?));
    let resolved = path.ancestors().find_map(resolve).unwrap_or(path.clone());
    for source in sources.iter().filter_map(|source| source.canonicalize().ok()) {
        if resolved.starts_with(&source) || source.starts_with(&resolved) {
            return Err(TakeError::Overlap(path, source));
        }
    }
    Ok(path)
}
