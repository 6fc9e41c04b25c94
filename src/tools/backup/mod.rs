//! `sapwood backup` and `sapwood restore`, for a whole data directory. The catalog is copied here,
//! and the logs by [`transfer`].

mod catalog_copy;
mod dropped;
mod error;
mod restore;

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::Path;

use self::catalog_copy::{read_backed_up_catalog, read_live_catalog, stage_catalog};
pub use self::dropped::{Dropped, RemovedGeneration};
pub use self::error::BackupError;
pub use self::restore::{list, restore};
use crate::base::Timestamp;
use crate::base::expiry::{ExpiryState, Hold};
use crate::broker::data_dir::{self, BackupHold, DataDir, DataDirError};
use crate::catalog::{CatalogRecord, CatalogState, Snapshot};
use crate::disk::Volume;
use crate::storage::offline::transfer::{self, BackupSource, CopySummary, Generation};
use crate::storage::state_log::StateMachine;
use crate::storage::{Refusal, layout};
use crate::tools::repair::Progress;

/// By default a target keeps the new backup and the one before it.
const DEFAULT_GENERATIONS: usize = 2;

pub struct BackupSummary {
    pub was_running: bool,
    pub generation: u64,
    /// The number of the generation before this one, if the target still holds it.
    pub previous: Option<u64>,
    pub copied: CopySummary,
    pub dropped: Vec<Dropped>,
    pub removed: Vec<RemovedGeneration>,
}

/// Backs `data_dir` up as the next generation in `target`, and leaves `keep` generations there.
///
/// Without `keep`, a target that holds more than the default keeps as many, so that one run without
/// the flag does not remove them all.
pub async fn back_up(
    data_dir: &Path,
    target: &Path,
    keep: Option<NonZero<usize>>,
    now: Timestamp,
    progress: &dyn Progress,
) -> Result<BackupSummary, BackupError> {
    let volume = &data_dir::for_reading(data_dir);
    volume.list("").await.map_err(DataDirError::from)?;
    layout::expect_formatted(volume).await.map_err(DataDirError::from)?;
    let (target, has_backup) = match DataDir::open_target(target, &[data_dir]).await {
        Err(DataDirError::InUse(path)) => return Err(BackupError::TargetInUse(path)),
        opened => opened?,
    };
    let target = &target.volume;
    let mut hold = BackupHold::take(volume).await?;
    let source = BackupSource { volume, snapshot: hold.snapshot() };
    let copying = async {
        // The catalog is read after the logs are held, so it has all their topics and producer ids.
        let catalog = read_live_catalog(volume).await?;
        let mut previous = Snapshot::default();
        let mut earlier = Vec::new();
        if has_backup {
            previous = catalog_to_replace(target, &catalog).await?;
            earlier = Generation::all_in(target).await?;
        }
        let mut state = CatalogState::clone(&catalog);
        if catalog.is_new_import {
            // The copy's first start would pass for the import's own, and would not hold expiry.
            let hold = catalog.expiry.hold.or(Some(Hold::Restore));
            state.apply(CatalogRecord::Expiry(ExpiryState { hold, ..catalog.expiry }));
        }
        let staging = stage_catalog(volume, state, target).await?;
        let generation = earlier.last().map_or(1, |newest| newest.number.saturating_add(1));
        Generation::label(&staging.volume, generation, now).await?;
        let outgoing = BTreeSet::from_iter(previous.stored_partitions().map(|spec| spec.name()));
        let specs = catalog.specs();
        let copied = transfer::copy_logs(source, &specs, &staging, outgoing, progress).await?;

        let keep = keep.map_or(earlier.len().max(DEFAULT_GENERATIONS), NonZero::get);
        Ok(BackupSummary {
            was_running: source.snapshot.is_some(),
            generation,
            previous: earlier.last().map(|newest| newest.number).filter(|_| keep > 1),
            dropped: Dropped::between(&previous, &catalog, &copied),
            copied,
            removed: dropped::remove_oldest(target, keep).await?,
        })
    };
    match copying.await {
        Err(BackupError::Storage(_)) if hold.is_lost().await => Err(BackupError::Interrupted),
        outcome => outcome,
    }
}

/// Returns the catalog of the target's newest backup. Refuses a target that may have something
/// which the directory with the catalog `source` lacks.
async fn catalog_to_replace(target: &Volume, source: &Snapshot) -> Result<Snapshot, BackupError> {
    let previous = read_backed_up_catalog(target).await?;
    if transfer::has_been_served(target).await? {
        return Err(BackupError::Served(target.root().into()));
    } else if previous.cluster_id != source.cluster_id {
        return Err(BackupError::OtherCluster(target.root().into(), previous.cluster_id.clone()));
    } else if previous.revision > source.revision {
        return Err(Refusal::TargetAhead.at(target.root()).into());
    }
    Ok(previous)
}
