//! `backup` and `restore`, for a whole data directory: its catalog here, and the logs in storage.

mod dropped;
mod error;
mod restore;

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

pub use self::dropped::{Dropped, Removed};
pub use self::error::BackupError;
pub use self::restore::{Listed, list, restore};
use crate::base::Timestamp;
use crate::base::config::{OWN_TOKEN, Values};
use crate::base::expiry::{self, ExpiryState};
use crate::broker::data_dir::{self, BackupHold, DataDir, TakeError, read_catalog};
use crate::broker::observer;
use crate::catalog::{self, History, Record, Snapshot};
use crate::disk::Volume;
use crate::storage::StorageError;
use crate::storage::layout::{self, CATALOG_COPY, HISTORY};
use crate::storage::offline::transfer::{
    self, AHEAD, Backup, Copied, Generation, Original, Staging,
};
use crate::storage::state_log::{StateLog, StateMachine};
use crate::tools::repair::Progress;

const READ_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// The new backup, and the one before it.
const DEFAULT_GENERATIONS: usize = 2;

pub struct Request<'a> {
    pub data_dir: &'a Path,
    pub target: &'a Path,
    /// How many generations the target is left with. If this is not given, a target that holds more
    /// than the default keeps as many, so that one run without the flag does not remove them all.
    pub keep: Option<NonZero<usize>>,
    pub now: Timestamp,
}

pub struct Summary {
    pub was_running: bool,
    pub generation: u64,
    /// The number of the generation before this one, if the target still holds it.
    pub previous: Option<u64>,
    pub copied: Copied,
    pub dropped: Vec<Dropped>,
    pub removed: Vec<Removed>,
}

pub async fn back_up(
    request: &Request<'_>,
    progress: &dyn Progress,
) -> Result<Summary, BackupError> {
    let volume = &data_dir::for_reading(request.data_dir);
    volume.list("").await.map_err(TakeError::from)?;
    layout::expect_formatted(volume).await.map_err(TakeError::from)?;
    let (target, is_formatted) = DataDir::open_target(request.target, &[request.data_dir])
        .await
        .map_err(|error| match error {
            TakeError::InUse(path) => BackupError::TargetInUse(path),
            error => error.into(),
        })?;
    let target = &target.volume;
    let mut hold = BackupHold::take(volume).await?;
    let pinned = hold.snapshot();
    let taking = async {
        // After the logs are pinned, so it has every topic and producer id that they have.
        let (mut history, catalog) = read_live_catalog(volume).await?;
        let (mut previous, mut held) = (Snapshot::default(), Vec::new());
        if is_formatted {
            previous = catalog_to_replace(target, (&history, &catalog)).await?;
            held = Generation::all_in(target).await?;
        }
        let generation = held.last().map_or(1, |newest| newest.number.saturating_add(1));
        if catalog.is_new_import {
            // Its first start would take it for the import itself, and not for a restore.
            let hold = catalog.expiry.hold.or(Some(expiry::Hold::Restore));
            history.apply(Record::Expiry(ExpiryState { hold, ..catalog.expiry }));
        }
        let staging = stage_catalog(volume, history, target).await?;
        Generation::label(&staging.volume, generation, request.now).await?;
        let outgoing = BTreeSet::from_iter(previous.stored().map(|spec| spec.name()));
        let backup = Backup::new(Original { volume, pinned }, target, progress);
        let copied = backup.take(&catalog.specs(), (staging, outgoing)).await?;

        let keep = request.keep.map_or(held.len().max(DEFAULT_GENERATIONS), NonZero::get);
        Ok(Summary {
            was_running: pinned.is_some(),
            generation,
            previous: held.last().map(|it| it.number).filter(|_| keep > 1),
            dropped: Dropped::between(&previous, &catalog, &copied),
            copied,
            removed: remove_oldest(target, keep).await?,
        })
    };
    match taking.await {
        Err(BackupError::Storage(_)) if hold.is_lost().await => Err(BackupError::Interrupted),
        taken => taken,
    }
}

/// Begins a copy of `original` in `target`, with all but the logs.
async fn stage_catalog(
    original: &Volume,
    history: History,
    target: &Volume,
) -> Result<Staging, StorageError> {
    let staging = Staging::begin(target).await?;
    catalog::store_both(&staging.volume, history).await?;
    if let Ok((state, _)) = StateLog::<observer::State>::check(original, HISTORY).await {
        StateLog::create(&staging.volume, HISTORY, state).await?;
    }
    // With a new one, a restored broker would shut out its Prometheus.
    if let Some(token) = original.read_if_there(OWN_TOKEN).await? {
        staging.volume.replace(OWN_TOKEN, token).await?;
    }
    Ok(staging)
}

/// Leaves the newest `keep` generations.
async fn remove_oldest(target: &Volume, keep: usize) -> Result<Vec<Removed>, StorageError> {
    let all = Generation::all_in(target).await?;
    let (going, kept) = all.split_at(all.len().saturating_sub(keep));
    let mut removed = Vec::new();
    for (generation, successor) in going.iter().zip(&all[1..]) {
        removed.push(Removed::of(generation, successor).await);
    }
    Generation::remove_before(target, kept[0].number).await?;
    Ok(removed)
}

/// A commit that lands during the read makes the file look cut short.
async fn read_live_catalog(volume: &Volume) -> Result<(History, Snapshot), StorageError> {
    for _ in 0..10 {
        match read_catalog(volume).await {
            Err(StorageError::Damaged { .. }) => sleep(READ_AGAIN_AFTER).await,
            read => return read,
        }
    }
    read_catalog(volume).await
}

/// A backup's catalog and its copy are the same, so either will do.
async fn read_backed_up_catalog(volume: &Volume) -> Result<(History, Snapshot), StorageError> {
    match read_catalog(volume).await {
        Err(error) if error.is_damage() => {
            let copy = StateLog::<History>::check(volume, CATALOG_COPY).await;
            let (history, _) = copy.map_err(|_| error)?;
            Ok((history.clone(), Snapshot::of(history, Values::default())))
        }
        read => read,
    }
}

/// Gives the catalog of the target's newest backup. Refuses a directory that has anything which the
/// original may lack.
async fn catalog_to_replace(
    target: &Volume,
    (history, original): (&History, &Snapshot),
) -> Result<Snapshot, BackupError> {
    let (History { revision, .. }, previous) = read_backed_up_catalog(target).await?;
    if transfer::has_been_served(target).await? {
        return Err(BackupError::Served(target.root().into()));
    } else if previous.cluster_id != original.cluster_id {
        return Err(BackupError::Foreign(target.root().into(), previous.cluster_id));
    } else if revision > history.revision {
        return Err(StorageError::Unexpected { path: target.root().into(), what: AHEAD }.into());
    }
    Ok(previous)
}
