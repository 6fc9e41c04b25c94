//! A second copy of the catalog, from which `sapwood repair` restores a damaged one. Nothing else
//! says how long a topic keeps its records.
//!
//! A change reaches it before it is in force. It is removed rather than left behind.

use super::record::{History, Record};
use crate::disk::{SyncPoint, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{CATALOG, CATALOG_COPY};
use crate::storage::state_log::StateLog;

pub struct Copy {
    volume: Volume,
    log: Option<StateLog<History>>,
}

impl Copy {
    /// Refuses a catalog that has been put back from a backup, while the copy is the newer.
    pub async fn of(volume: &Volume, history: History) -> Result<Self, StorageError> {
        if let Ok((found, _)) = StateLog::<History>::check(volume, CATALOG_COPY).await {
            check_not_behind(volume, &history, &found)?;
        }
        let mut copy = Self { volume: volume.clone(), log: None };
        copy.settle(StateLog::create(volume, CATALOG_COPY, history).await).await;
        Ok(copy)
    }

    /// The catalog itself has committed `records`.
    pub async fn follow(&mut self, records: &[Record]) {
        let (volume, log) = (&self.volume, self.log.take());
        let followed = async {
            let Some(log) = log else {
                let (history, _) = StateLog::check(volume, CATALOG).await?;
                return StateLog::create(volume, CATALOG_COPY, history).await;
            };
            records.iter().for_each(|record| log.push(record));
            log.commit().await.map(|()| log)
        };
        let followed = followed.await;
        self.settle(followed).await;
    }

    async fn settle(&mut self, outcome: Result<StateLog<History>, StorageError>) {
        if let Err(error) = &outcome {
            tracing::warn!("{error}; the catalog has no copy until its next change");
            let _ = self.volume.remove(CATALOG_COPY).await;
            let _ = self.volume.sync_parent(CATALOG_COPY, SyncPoint::Replacement).await;
        }
        self.log = outcome.ok();
    }
}

pub fn check_not_behind(
    volume: &Volume,
    catalog: &History,
    copy: &History,
) -> Result<(), StorageError> {
    if catalog.revision >= copy.revision {
        return Ok(());
    }
    let what = "is older than catalog.copy; `sapwood repair` restores it from that";
    Err(StorageError::Unexpected { path: volume.path(CATALOG), what })
}

/// Gives a directory that is being made its catalog.
pub async fn store_both(volume: &Volume, history: History) -> Result<(), StorageError> {
    StateLog::create(volume, CATALOG_COPY, history.clone()).await?;
    StateLog::create(volume, CATALOG, history).await.map(drop)
}
