//! `verify` and `repair`, for a whole data directory: the catalog here, and the logs in storage.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::catalog::{History, Snapshot, check_not_behind};
use crate::config::Values;
use crate::disk::{Blocking, DiskError, Lock, Volume};
use crate::format::Timestamp;
use crate::observer;
use crate::storage::audit::Audit;
pub use crate::storage::audit::{Damage, Loss, Progress, Report};
use crate::storage::layout::{self, CATALOG, CATALOG_COPY, HISTORY};
use crate::storage::record_log::RecordLog;
use crate::storage::{StorageError, aside};

/// For a daemon that has just been killed, and its last writes.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; check the path and its owner")]
    Disk(#[from] DiskError),
    #[error("{0:?} is not a data directory; give the one that has .sapwood in it")]
    NotOurs(PathBuf),
    #[error("a sapwood is using {0:?}; stop it first")]
    InUse(PathBuf),
    #[error("the catalog and its copy are both damaged or missing; restore {0:?} from a backup")]
    NoCatalog(PathBuf),
    #[error(
        "{0:?} lies past the recorded end of its log. If it is this broker's, the checkpoints are \
         out of date: remove the files in .sapwood/checkpoints, and repair. If not, move it away"
    )]
    Unexplained(PathBuf),
}

/// A data directory that no daemon can start on meanwhile.
pub struct Stopped {
    pub volume: Volume,
    _locks: Vec<Lock>,
}

pub struct Examination {
    pub report: Report,
    /// `None` if there is no catalog to go by.
    findings: Option<(History, Audit)>,
}

impl Stopped {
    pub async fn open(path: &Path, is_writable: bool) -> Result<Self, AuditError> {
        let disk = if is_writable { Blocking::new(false) } else { Blocking::read_only() };
        let volume = Volume::new(Rc::new(disk), path);
        volume.list("").await?;
        if !layout::is_formatted(&volume).await? {
            return Err(AuditError::NotOurs(path.into()));
        }
        let mut locks = Vec::new();
        for name in [layout::PROCESS_LOCK, layout::IO_LOCK] {
            let lock = volume.path(name);
            let take = if is_writable { Lock::take } else { Lock::take_existing };
            match take(&lock, LOCK_PATIENCE) {
                Ok(taken) => locks.push(taken.ok_or_else(|| AuditError::InUse(path.into()))?),
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
                Err(cause) => return Err(DiskError::new("lock", &lock, cause).into()),
            }
        }
        Ok(Self { volume, _locks: locks })
    }
}

impl Examination {
    /// Reads everything, and changes nothing.
    pub async fn of(volume: &Volume, progress: &dyn Progress) -> Result<Self, AuditError> {
        let mut report = Report::default();
        let mut history = report.read::<History>(volume, CATALOG).await?;
        if volume.exists(CATALOG_COPY).await?
            && let Some(copy) = report.read(volume, CATALOG_COPY).await?
        {
            if let Some(Err(error)) = history.as_ref().map(|it| check_not_behind(volume, it, &copy))
            {
                report.note(error)?;
                history = None;
            }
            history = history.or(Some(copy));
        }
        if volume.exists(HISTORY).await? {
            report.read::<observer::State>(volume, HISTORY).await?;
        }
        let Some(history) = history else { return Ok(Self { report, findings: None }) };
        let catalog = Snapshot::of(history.clone(), Values::default());
        let specs = catalog.stored().map(|spec| (spec.id, spec)).collect();
        let audit = Audit::take(volume, &specs, &mut report, progress).await?;
        Ok(Self { report, findings: Some((history, audit)) })
    }

    pub fn check_repairable(&self, volume: &Volume) -> Result<(), AuditError> {
        match (&self.findings, &self.report.unexplained) {
            (None, _) => Err(AuditError::NoCatalog(volume.path(CATALOG))),
            (_, Some(path)) => Err(AuditError::Unexplained(path.clone())),
            _ => Ok(()),
        }
    }

    pub async fn repair(
        self,
        volume: &Volume,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<(), AuditError> {
        self.check_repairable(volume)?;
        let Self { report, findings: Some((history, audit)) } = self else { return Ok(()) };
        for path in [CATALOG, CATALOG_COPY, HISTORY] {
            if !report.damage.iter().any(|damage| damage.path == volume.path(path)) {
                continue;
            }
            if let Ok(bytes) = volume.read(path).await {
                let name = path.rsplit('/').next().unwrap_or_default();
                aside::Aside::new(format_args!("repair-{now}-{name}")).add(volume, bytes).await?;
            }
            match path {
                HISTORY => volume.remove(path).await?,
                _ => drop(RecordLog::create(volume, path, history.clone()).await?),
            }
        }
        Ok(audit.repair(volume, now, progress).await?)
    }
}
