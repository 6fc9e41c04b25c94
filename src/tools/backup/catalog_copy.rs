//! Reading and copying the catalog, and the other small files that a backup has beside its logs.

use std::time::Duration;

use crate::base::config::{ConfigValues, DEFAULT_TOKEN_FILE};
use crate::broker::data_dir::read_catalog;
use crate::broker::observer::PlannerHistory;
use crate::catalog::{self, CatalogState, Snapshot};
use crate::disk::Volume;
use crate::storage::StorageError;
use crate::storage::layout::{CATALOG_COPY, PLANNER_HISTORY};
use crate::storage::offline::transfer::Staging;
use crate::storage::state_log::StateLog;

/// Begins a copy of `source` in `target`, with everything but the logs.
pub async fn stage_catalog(
    source: &Volume,
    catalog: CatalogState,
    target: &Volume,
) -> Result<Staging, StorageError> {
    let staging = Staging::begin(target).await?;
    catalog::create_with_copy(&staging.volume, catalog).await?;
    if let Ok((history, _)) = StateLog::<PlannerHistory>::check(source, PLANNER_HISTORY).await {
        StateLog::create(&staging.volume, PLANNER_HISTORY, history).await?;
    }
    // With a new token for its metrics, a restored broker would shut out its Prometheus.
    if let Some(token) = source.read_if_exists(DEFAULT_TOKEN_FILE).await? {
        staging.volume.replace(DEFAULT_TOKEN_FILE, token).await?;
    }
    Ok(staging)
}

/// Reads the catalog of a daemon that may be running. A commit that lands during the read makes the
/// file look cut short, so damage counts only if it lasts.
pub async fn read_live_catalog(volume: &Volume) -> Result<Snapshot, StorageError> {
    for _ in 0..10 {
        match read_catalog(volume).await {
            Err(StorageError::Damaged { .. }) => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            read => return read,
        }
    }
    read_catalog(volume).await
}

/// Reads a backup's catalog, or its copy if that is damaged. In a backup the two are the same.
pub async fn read_backed_up_catalog(volume: &Volume) -> Result<Snapshot, StorageError> {
    match read_catalog(volume).await {
        Err(error) if error.is_damage() => {
            let (copy, _) = StateLog::check(volume, CATALOG_COPY).await.map_err(|_| error)?;
            Ok(Snapshot::new(copy, ConfigValues::default()))
        }
        read => read,
    }
}
