//! `backup`, for a whole data directory: getting hold of it and its catalog here, and the logs in storage.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::audit::Progress;
use crate::catalog::{self, History, Record, Snapshot};
use crate::disk::{DiskError, Lock, Volume};
use crate::stopped::{self, Stopped, TakeError, read_catalog};
use crate::storage::StorageError;
use crate::storage::layout::{self, BACKUP_LOCK, HISTORY, Run};
use crate::storage::record_log::{Ledger, RecordLog};
use crate::storage::transfer::{AHEAD, Backup, Original, Pins, Staging};
use crate::{observer, security};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// For a daemon that is still recovering.
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
const PIN_PATIENCE: Duration = Duration::from_secs(900);
/// The daemon takes the lock for a moment, to see if anyone has it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// The original goes on giving out ids, and a restored broker must not give out the same.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Take(#[from] TakeError),
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Storage(#[from] StorageError),
    #[error("a sapwood is using the target {0:?}; the directory to back up goes in --data-dir")]
    TargetInUse(PathBuf),
    #[error("another backup of {0:?} is under way; wait for it")]
    Busy(PathBuf),
    #[error(
        "whatever has locked {0:?} does not answer; if that is a daemon, see its log, and try again once it is serving"
    )]
    Unanswered(PathBuf),
    #[error("the daemon cannot hold its logs still: {0}; see its log")]
    Refused(String),
    #[error("the daemon stopped during the backup; run it again")]
    Interrupted,
    #[error("{0:?} has been served, so it may have records of its own; give an empty directory")]
    Served(PathBuf),
    #[error("{0:?} is a backup of another broker, with cluster id {1:?}; give an empty directory")]
    Foreign(PathBuf, String),
}

fn remedy(error: &StorageError) -> &'static str {
    match error {
        StorageError::Disk(it) if it.is_full() => "; free some space",
        StorageError::Disk(it) if !it.is_missing() => "; check the disk, the path and its owner",
        StorageError::Unexpected { what, .. } if what.contains([';', '`']) => "",
        _ => "; `sapwood verify` lists what is damaged",
    }
}

impl From<DiskError> for BackupError {
    fn from(error: DiskError) -> Self {
        StorageError::from(error).into()
    }
}

pub struct Summary {
    pub was_running: bool,
    pub partitions: usize,
    pub bytes: u64,
    pub copied_bytes: u64,
}

/// What keeps the original still.
enum Hold {
    Stopped(#[expect(dead_code, reason = "it holds the locks")] Stopped),
    Pinned { pins: Pins, shards: usize, _request: Lock },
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

async fn hold(volume: &Volume) -> Result<Hold, BackupError> {
    let started = Instant::now();
    while Lock::is_held(&volume.path(layout::PROCESS_LOCK)) {
        if let Some(pinned) = ask(volume, started).await? {
            return Ok(pinned);
        } else if started.elapsed() > PIN_PATIENCE {
            return Err(BackupError::Refused("a compaction does not end".into()));
        }
    }
    Ok(Hold::Stopped(Stopped::open(volume.root(), false).await?))
}

/// `None` if the daemon is busy, has gone, or has only just come.
async fn ask(volume: &Volume, since: Instant) -> Result<Option<Hold>, BackupError> {
    let (path, pins) = (volume.path(BACKUP_LOCK), Pins(u64::from_le_bytes(security::random())));
    let failed = |cause| TakeError::from(DiskError::new("write", &path, cause));
    let request = match Lock::take_existing(&path, LOCK_PATIENCE) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
        taken => Some(taken.map_err(failed)?.ok_or(BackupError::Busy(volume.root().into()))?),
    };
    let (number, asked_at) =
        (pins.0.to_string(), if request.is_some() { Instant::now() } else { since });
    if request.is_some() {
        std::fs::write(&path, &number).map_err(failed)?;
    }
    let answer = loop {
        sleep(LOOK_EVERY).await;
        if let Some(answer) = volume.read_if_there(&pins.answer()).await? {
            break String::from_utf8_lossy(&answer).into_owned();
        } else if asked_at.elapsed() > ANSWER_PATIENCE && volume.list(&pins.dir()).await.is_err() {
            return Err(BackupError::Unanswered(volume.root().into()));
        }
        let stands = volume.read_if_there(BACKUP_LOCK).await?.is_some_and(|it| it == number);
        if !stands || !Lock::is_held(&volume.path(layout::PROCESS_LOCK)) {
            return Ok(None);
        }
    };
    match (answer.parse(), request) {
        (Ok(shards), Some(_request)) => Ok(Some(Hold::Pinned { pins, shards, _request })),
        _ if answer.is_empty() => Ok(None),
        _ => Err(BackupError::Refused(answer)),
    }
}

/// A commit that lands during the read makes the file look cut short.
async fn read_live_catalog(volume: &Volume) -> Result<(History, Snapshot), StorageError> {
    for _ in 0..10 {
        match read_catalog(volume).await {
            Err(StorageError::Damaged { .. }) => sleep(LOOK_EVERY).await,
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
