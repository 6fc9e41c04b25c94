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
use crate::storage::transfer::{Backup, Original, Pins, Staging};
use crate::{observer, security};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// For a daemon that is still recovering.
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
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
    #[error("another backup of {0:?} is under way; wait for it")]
    Busy(PathBuf),
    #[error(
        "whatever has locked {0:?} does not answer; if that is a daemon, try again once it is serving"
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
    let (target, is_formatted) = Stopped::receive(to, &[from]).await?;
    let hold = hold(volume).await?;
    let pinned = match hold {
        Hold::Stopped(_) => None,
        Hold::Pinned { pins, shards, .. } => Some((pins, shards)),
    };
    let taking = async {
        // After the logs are pinned, so it has every topic and producer id that they have.
        let (mut history, catalog) = read_live_catalog(volume).await?;
        let outgoing = match is_formatted {
            true => partitions_to_replace(&target.volume, &catalog).await?,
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
    let is_running = || Lock::is_held(&volume.path(layout::PROCESS_LOCK));
    let (path, deadline) = (volume.path(BACKUP_LOCK), Instant::now() + ANSWER_PATIENCE);
    let failed = |cause| TakeError::from(DiskError::new("write", &path, cause));
    'asking: while is_running() {
        let request = match Lock::take_existing(&path, LOCK_PATIENCE) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
            taken => Some(taken.map_err(failed)?.ok_or(BackupError::Busy(volume.root().into()))?),
        };
        let pins = Pins(u64::from_le_bytes(security::random()));
        if request.is_some() {
            std::fs::write(&path, pins.0.to_string()).map_err(failed)?;
        }
        let answer = loop {
            sleep(LOOK_EVERY).await;
            let is_taken = volume.list(&pins.dir()).await.is_ok();
            match volume.read_if_there(&pins.answer()).await? {
                Some(answer) => break String::from_utf8_lossy(&answer).into_owned(),
                None if !is_taken && Instant::now() > deadline => {
                    return Err(BackupError::Unanswered(volume.root().into()));
                }
                None if request.is_none() || !is_running() => continue 'asking,
                None => {}
            }
        };
        match (answer.parse(), request) {
            (Ok(shards), Some(_request)) => return Ok(Hold::Pinned { pins, shards, _request }),
            _ if answer.is_empty() => {}
            _ => return Err(BackupError::Refused(answer)),
        }
    }
    Ok(Hold::Stopped(Stopped::open(volume.root(), false).await?))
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
    original: &Snapshot,
) -> Result<BTreeSet<String>, BackupError> {
    let (_, previous) = read_catalog(target).await?;
    if Run::last(target).await?.number > 0 {
        return Err(BackupError::Served(target.root().into()));
    } else if previous.cluster_id != original.cluster_id {
        return Err(BackupError::Foreign(target.root().into(), previous.cluster_id));
    }
    Ok(previous.stored().map(|spec| spec.name()).collect())
}
