//! A second copy of the catalog, from which `sapwood repair` restores a damaged one. It matters
//! because nothing but the catalog says how long a topic keeps its records.
//!
//! A change reaches the copy before it takes effect. If the copy cannot be written, it is removed,
//! so that a repair never goes by a stale one.

use super::record::CatalogRecord;
use super::state::CatalogState;
use crate::disk::{SyncPoint, Volume};
use crate::storage::layout::{CATALOG, CATALOG_COPY};
use crate::storage::state_log::StateLog;
use crate::storage::{Refusal, StorageError};

pub struct CatalogCopy {
    volume: Volume,
    /// `None` after a failure. The next change then makes the copy afresh.
    log: Option<StateLog<CatalogState>>,
}

impl CatalogCopy {
    /// Replaces the copy with `state`, unless the copy is the newer of the two, which is an error.
    pub async fn create(volume: &Volume, state: CatalogState) -> Result<Self, StorageError> {
        if let Ok((found, _)) = StateLog::<CatalogState>::check(volume, CATALOG_COPY).await {
            check_not_older_than_copy(volume, &state, &found)?;
        }
        let mut copy = Self { volume: volume.clone(), log: None };
        copy.keep_or_remove(StateLog::create(volume, CATALOG_COPY, state).await).await;
        Ok(copy)
    }

    /// Adds `records`, which the catalog itself has committed.
    pub async fn append(&mut self, records: &[CatalogRecord]) {
        let volume = &self.volume;
        let appended = async {
            let Some(log) = self.log.take() else {
                let (state, _) = StateLog::check(volume, CATALOG).await?;
                return StateLog::create(volume, CATALOG_COPY, state).await;
            };
            records.iter().for_each(|record| log.push(record));
            log.commit().await.map(|()| log)
        };
        let appended = appended.await;
        self.keep_or_remove(appended).await;
    }

    /// Keeps the log that was written, or removes the file if that failed.
    async fn keep_or_remove(&mut self, outcome: Result<StateLog<CatalogState>, StorageError>) {
        if let Err(error) = &outcome {
            tracing::warn!("{error}; the catalog has no copy until its next change");
            let _ = self.volume.remove(CATALOG_COPY).await;
            let _ = self.volume.sync_parent(CATALOG_COPY, SyncPoint::Replacement).await;
        }
        self.log = outcome.ok();
    }
}

/// Refuses a catalog that is older than its copy, as when someone has put back that one file.
pub fn check_not_older_than_copy(
    volume: &Volume,
    catalog: &CatalogState,
    copy: &CatalogState,
) -> Result<(), StorageError> {
    let is_stale = catalog.revision < copy.revision;
    if is_stale { Err(Refusal::StaleCatalog.at(volume.path(CATALOG))) } else { Ok(()) }
}

/// Writes the catalog and its copy into a data directory that is being put together.
pub async fn create_with_copy(volume: &Volume, state: CatalogState) -> Result<(), StorageError> {
    StateLog::create(volume, CATALOG_COPY, state.clone()).await?;
    StateLog::create(volume, CATALOG, state).await.map(drop)
}
