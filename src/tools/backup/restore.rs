//! `restore`: a backup of one generation into a new directory. So it has a backup's checks, it counts only
//! once it is whole, and its first start sees that it has not been served, as that of a plain copy does.

use std::collections::BTreeSet;
use std::path::Path;

use super::{BackupError, read_backed_up_catalog, stage_catalog};
use crate::base::Timestamp;
use crate::broker::data_dir::{self, DataDir, TakeError};
use crate::storage::StorageError;
use crate::storage::layout::{self, State};
use crate::storage::offline::transfer::{Backup, Copied, Generation, Original};
use crate::tools::repair::Progress;

pub struct Listed {
    pub generation: u64,
    pub taken: Option<Timestamp>,
    /// Their names. `None` if its catalog is damaged.
    pub topics: Option<Vec<String>>,
}

/// The generations in `backup`, oldest first.
pub async fn list(backup: &Path) -> Result<Vec<Listed>, BackupError> {
    let backup = open(backup).await?;
    let mut all = Vec::new();
    for Generation { number, taken, volume } in Generation::all_in(&backup.volume).await? {
        let catalog = read_backed_up_catalog(&volume).await.ok();
        let topics =
            catalog.map(|(_, it)| it.topics().map(|topic| topic.name.to_string()).collect());
        all.push(Listed { generation: number, taken, topics });
    }
    Ok(all)
}

/// Restores the generation with the number `asked`, or else the newest.
pub async fn restore(
    backup: &Path,
    asked: Option<u64>,
    data_dir: &Path,
    progress: &dyn Progress,
) -> Result<(Generation, Copied), BackupError> {
    let locked = open(backup).await?;
    let mut all = Generation::all_in(&locked.volume).await?;
    let held = Vec::from_iter(all.iter().map(|it| it.number));
    let asked = asked.unwrap_or(held[held.len() - 1]);
    let Ok(place) = held.binary_search(&asked) else {
        return Err(BackupError::NoSuchGeneration { asked, held });
    };
    let generation = all.swap_remove(place);
    let volume = &generation.volume;

    let target = DataDir::open_new_target(data_dir, &[backup]).await?;
    let target = target.ok_or_else(|| BackupError::Occupied(data_dir.into()))?;
    let copying = async {
        layout::expect_formatted(volume).await?;
        let (history, catalog) = read_backed_up_catalog(volume).await?;
        let staging = stage_catalog(volume, history, &target.volume).await?;
        let copy = Backup::new(Original { volume, pinned: None }, &target.volume, progress);
        copy.take(&catalog.specs(), (staging, BTreeSet::new())).await
    };
    match copying.await {
        Ok(copied) => Ok((generation, copied)),
        Err(cause) if is_damage_in(&cause, volume.root()) => {
            Err(BackupError::DamagedBackup { cause, dir: volume.root().into() })
        }
        Err(error) => Err(error.into()),
    }
}

/// Keeps other backups out of `backup`, and changes it only to finish one that was cut short at its last
/// step.
async fn open(backup: &Path) -> Result<DataDir, TakeError> {
    let is_arriving = layout::state(&data_dir::for_reading(backup)).await? == State::Arriving;
    DataDir::open(backup, is_arriving).await
}

fn is_damage_in(error: &StorageError, dir: &Path) -> bool {
    match error {
        StorageError::Damaged { path, .. } | StorageError::Unexpected { path, .. } => {
            path.starts_with(dir)
        }
        StorageError::Disk(it) => {
            (it.is_missing() || it.is_bad_medium()) && it.path().starts_with(dir)
        }
        _ => false,
    }
}
