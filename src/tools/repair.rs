//! Verifies and repairs a whole data directory. This module handles the catalog, which says what
//! partitions there should be, and leaves their logs to `storage::offline::repair`.

use std::path::PathBuf;

use crate::base::Timestamp;
use crate::base::config::ConfigValues;
use crate::broker::observer::PlannerHistory;
use crate::catalog::{CatalogState, Snapshot, check_not_older_than_copy};
use crate::disk::{DiskError, Volume};
use crate::storage::StorageError;
use crate::storage::aside::AsideWriter;
use crate::storage::layout::{self, CATALOG, CATALOG_COPY, PLANNER_HISTORY};
use crate::storage::offline::repair::RepairPlan;
pub use crate::storage::offline::repair::{Damage, Loss, Progress, VerifyReport};
use crate::storage::state_log::StateLog;

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; check the path and its owner")]
    Disk(#[from] DiskError),
    #[error("the catalog and its copy are both damaged or missing; restore {0:?} from a backup")]
    NoCatalog(PathBuf),
    #[error(
        "{0:?} lies past the recorded end of its log. If it is this broker's, the checkpoints are \
         out of date: remove the files in .sapwood/checkpoints, and repair. If not, move it away"
    )]
    Unexplained(PathBuf),
}

/// The outcome of verifying a data directory, from which it can be repaired.
pub struct Verification {
    pub report: VerifyReport,
    /// The catalog to go by, and the plan for the logs. `None` if the catalog and its copy are both
    /// lost.
    plan: Option<(CatalogState, RepairPlan)>,
}

impl Verification {
    /// Reads everything, and changes nothing.
    pub async fn run(volume: &Volume, progress: &dyn Progress) -> Result<Self, RepairError> {
        let mut report = VerifyReport::default();
        let mut state = report.read::<CatalogState>(volume, CATALOG).await?;
        if volume.exists(CATALOG_COPY).await?
            && let Some(copy) = report.read(volume, CATALOG_COPY).await?
        {
            let catalog = state.get_or_insert_with(|| CatalogState::clone(&copy));
            if let Err(error) = check_not_older_than_copy(volume, catalog, &copy) {
                report.note(error)?;
                *catalog = copy;
            }
        }
        if volume.exists(PLANNER_HISTORY).await? {
            report.read::<PlannerHistory>(volume, PLANNER_HISTORY).await?;
        }
        let Some(state) = state else { return Ok(Self { report, plan: None }) };
        let catalog = Snapshot::new(state.clone(), ConfigValues::default());
        let specs = catalog.stored_partitions().map(|spec| (spec.id, spec)).collect();
        let logs = RepairPlan::verify(volume, &specs, &mut report, progress).await?;
        Ok(Self { report, plan: Some((state, logs)) })
    }

    /// Fails if the operator has to act before a repair can be made.
    pub fn check_repairable(&self, volume: &Volume) -> Result<(), RepairError> {
        match (&self.plan, &self.report.unexplained) {
            (None, _) => Err(RepairError::NoCatalog(volume.path(CATALOG))),
            (_, Some(path)) => Err(RepairError::Unexplained(path.clone())),
            _ => Ok(()),
        }
    }

    /// Repairs the catalog, and then the logs. The planner's history has no copy, so a damaged one
    /// is removed. Each damaged file is set aside first.
    pub async fn repair(
        self,
        volume: &Volume,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<(), RepairError> {
        self.check_repairable(volume)?;
        let Self { report, plan: Some((state, logs)) } = self else { return Ok(()) };
        layout::upgrade_format(volume).await?;
        for path in [CATALOG, CATALOG_COPY, PLANNER_HISTORY] {
            if !report.damage.iter().any(|damage| damage.path == volume.path(path)) {
                continue;
            }
            if let Ok(bytes) = volume.read(path).await {
                let name = layout::file_name(path);
                AsideWriter::new(now, format_args!("repair-{name}")).add(volume, bytes).await?;
            }
            match path {
                PLANNER_HISTORY => volume.remove(path).await?,
                _ => drop(StateLog::create(volume, path, state.clone()).await?),
            }
        }
        Ok(logs.apply(volume, now, progress).await?)
    }
}
