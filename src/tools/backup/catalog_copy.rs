//! Reading and copying the catalog, and the other small files that a backup has beside its logs.

use std::time::Duration;

use crate::base::config::{OWN_TOKEN, Values};
use crate::broker::data_dir::read_snapshot;
use crate::broker::observer;
use crate::catalog::{self, History, Snapshot};
use crate::disk::Volume;
use crate::storage::StorageError;
use crate::storage::layout::{CATALOG_COPY, HISTORY};
use crate::storage::offline::transfer::Staging;
use crate::storage::state_log::StateLog;

/// Begins a copy of `source` in `target`, with everything but the logs.
pub async fn stage_catalog(
    source: &Volume,
    catalog: History,
    target: &Volume,
) -> Result<Staging, StorageError> {
    let staging = Staging::begin(target).await?;
    catalog::store_both(&staging.volume, catalog).await?;
    if let Ok((state, _)) = StateLog::<observer::State>::check(source, HISTORY).await {
        StateLog::create(&staging.volume, HISTORY, state).await?;
    }
    // With a new token for its metrics, a restored broker would shut out its Prometheus.
    if let Some(token) = source.read_if_there(OWN_TOKEN).await? {
        staging.volume.replace(OWN_TOKEN, token).await?;
    }
    Ok(staging)
}

/// Reads the catalog of a daemon that may be running. A commit that lands during the read makes the
/// file look cut short, so damage counts only if it lasts.
pub async fn read_live_catalog(volume: &Volume) -> Result<Snapshot, StorageError> {
    for _ in 0..10 {
        match read_snapshot(volume).await {
            Err(StorageError::Damaged { .. }) => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            read => return read,
        }
    }
    read_snapshot(volume).await
}

/// Reads a backup's catalog, or its copy if that is damaged. In a backup the two are the same.
pub async fn read_backed_up_catalog(volume: &Volume) -> Result<Snapshot, StorageError> {
    match read_snapshot(volume).await {
        Err(error) if error.is_damage() => {
            let (copy, _) = StateLog::check(volume, CATALOG_COPY).await.map_err(|_| error)?;
            Ok(Snapshot::of(copy, Values::default()))
        }
        read => read,
    }
}
