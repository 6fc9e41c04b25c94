//! `sapwood restore`, which is a backup of one generation into a new directory. So it has a
//! backup's checks, it counts only once it is whole, and its first start sees that it has never
//! been served, as the first start of a plain copy does.

use std::collections::BTreeSet;
use std::path::Path;

use super::catalog_copy::{read_backed_up_catalog, stage_catalog};
use super::error::BackupError;
use crate::broker::data_dir::{self, DataDir, DataDirError};
use crate::catalog::{CatalogState, Snapshot};
use crate::storage::StorageError;
use crate::storage::layout::{self, DataDirState};
use crate::storage::offline::transfer::{BackupSource, CopySummary, Generation, copy_logs};
use crate::tools::repair::Progress;

/// Lists the generations in `backup`, oldest first, each with its catalog unless that is damaged.
pub async fn list(backup: &Path) -> Result<Vec<(Generation, Option<Snapshot>)>, BackupError> {
    let backup = open(backup).await?;
    let mut all = Vec::new();
    for generation in Generation::all_in(&backup.volume).await? {
        let catalog = read_backed_up_catalog(&generation.volume).await.ok();
        all.push((generation, catalog));
    }
    Ok(all)
}

/// Restores the generation with the number `asked`, or else the newest.
pub async fn restore(
    backup: &Path,
    asked: Option<u64>,
    data_dir: &Path,
    progress: &dyn Progress,
) -> Result<(Generation, CopySummary), BackupError> {
    let locked = open(backup).await?;
    let all = Generation::all_in(&locked.volume).await?;
    let held = Vec::from_iter(all.iter().map(|generation| generation.number));
    let asked = asked.unwrap_or(held[held.len() - 1]);
    let generation = all.into_iter().find(|generation| generation.number == asked);
    let generation = generation.ok_or(BackupError::NoSuchGeneration { asked, held })?;
    let volume = &generation.volume;

    let target = DataDir::open_new_target(data_dir, &[backup]).await?;
    let target = target.ok_or_else(|| BackupError::Occupied(data_dir.into()))?;
    let copying = async {
        layout::expect_formatted(volume).await?;
        let catalog = read_backed_up_catalog(volume).await?;
        let staging = stage_catalog(volume, CatalogState::clone(&catalog), &target.volume).await?;
        let source = BackupSource { volume, snapshot: None };
        copy_logs(source, &catalog.specs(), &staging, BTreeSet::new(), progress).await
    };
    match copying.await {
        Err(cause) if is_damage_in(&cause, volume.root()) => {
            Err(BackupError::DamagedBackup { cause, dir: volume.root().into() })
        }
        copied => Ok((generation, copied?)),
    }
}

/// Locks `backup` against other backups. It is changed only to finish a backup that was cut short
/// at its last step.
async fn open(backup: &Path) -> Result<DataDir, DataDirError> {
    let is_committing =
        layout::state(&data_dir::for_reading(backup)).await? == DataDirState::Committing;
    DataDir::open(backup, is_committing).await
}

fn is_damage_in(error: &StorageError, dir: &Path) -> bool {
    match error {
        StorageError::Disk(error) if !error.is_missing() && !error.is_media_error() => false,
        _ => error.path().is_some_and(|path| path.starts_with(dir)),
    }
}
