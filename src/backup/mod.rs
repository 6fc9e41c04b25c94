//! `backup`, for a whole data directory: its catalog here, and the logs in storage.

mod error;
mod hold;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

pub use self::error::BackupError;
use self::hold::{Hold, hold};
use crate::audit::Progress;
use crate::catalog::{self, History, Record, Snapshot};
use crate::disk::Volume;
use crate::observer;
use crate::stopped::{self, Stopped, TakeError, read_catalog};
use crate::storage::StorageError;
use crate::storage::layout::{self, HISTORY, Run};
use crate::storage::record_log::{Ledger, RecordLog};
use crate::storage::transfer::{AHEAD, Backup, Original, Staging};

const READ_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// The original goes on giving out ids, and a restored broker must not give out the same.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

pub struct Summary {
    pub was_running: bool,
    pub partitions: usize,
    pub bytes: u64,
    pub copied_bytes: u64,
}

pub async fn back_up(
    from: &Path,
    to: &Path,
    progress: &dyn Progress,
) -> Result<Summary, BackupError> {
    let volume = &stopped::for_reading(from);
    volume.list("").await.map_err(TakeError::from)?;
    layout::expect_formatted(volume).await.map_err(TakeError::from)?;
    let (target, is_formatted) =
        Stopped::receive(to, &[from]).await.map_err(|error| match error {
            TakeError::InUse(path) => BackupError::TargetInUse(path),
            error => error.into(),
        })?;
    let hold = hold(volume).await?;
    let pinned = match hold {
        Hold::Stopped(_) => None,
        Hold::Pinned { pins, shards, .. } => Some((pins, shards)),
    };
    let taking = async {
        // After the logs are pinned, so it has every topic and producer id that they have.
        let (mut history, catalog) = read_live_catalog(volume).await?;
        let outgoing = match is_formatted {
            true => partitions_to_replace(&target.volume, (&history, &catalog)).await?,
            false => BTreeSet::new(),
        };
        let staging = Staging::begin(&target.volume).await?;
        history
            .apply(Record::ProducerIds { next: catalog.next_producer_id() + PRODUCER_IDS_SKIPPED });
        catalog::store_both(&staging.volume, history).await?;
        if let Ok((state, _)) = RecordLog::<observer::State>::check(volume, HISTORY).await {
            RecordLog::create(&staging.volume, HISTORY, state).await?;
        }
        let mut backup = Backup::new(Original { volume, pinned }, &target.volume, progress);
        backup.take(&catalog.specs(), (staging, outgoing)).await?;
        let (partitions, bytes, copied_bytes) =
            (backup.partitions, backup.bytes, backup.copied_bytes.get());
        Ok(Summary { was_running: pinned.is_some(), partitions, bytes, copied_bytes })
    };
    match (taking.await, pinned) {
        // Its next start has removed the pins.
        (Err(BackupError::Storage(_)), Some((pins, _)))
            if !volume.exists(&pins.answer()).await? =>
        {
            Err(BackupError::Interrupted)
        }
        (taken, _) => taken,
    }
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

/// Refuses a directory that has anything which the original may lack.
async fn partitions_to_replace(
    target: &Volume,
    (history, original): (&History, &Snapshot),
) -> Result<BTreeSet<String>, BackupError> {
    let (History { revision, .. }, previous) = read_catalog(target).await?;
    if Run::last(target).await?.number > 0 {
        return Err(BackupError::Served(target.root().into()));
    } else if previous.cluster_id != original.cluster_id {
        return Err(BackupError::Foreign(target.root().into(), previous.cluster_id));
    } else if revision > history.revision {
        return Err(StorageError::Unexpected { path: target.root().into(), what: AHEAD }.into());
    }
    Ok(previous.stored().map(|spec| spec.name()).collect())
}
