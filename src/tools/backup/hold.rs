//! Keeping the original still: by its locks if it is stopped, and else by asking its daemon, for which
//! `server/backups.rs` answers.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::BackupError;
use crate::broker::data_dir::{Stopped, TakeError};
use crate::disk::{DiskError, Lock, Volume};
use crate::security;
use crate::storage::layout::{self, BACKUP_LOCK};
use crate::storage::offline::transfer::LinkSnapshot;

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// For a daemon that is still recovering.
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
const PIN_PATIENCE: Duration = Duration::from_secs(900);
/// The daemon takes the lock for a moment, to see if anyone has it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub enum Hold {
    Stopped(#[expect(dead_code, reason = "it holds the locks")] Stopped),
    Pinned { pins: LinkSnapshot, shards: usize, _request: Lock },
}

pub async fn hold(volume: &Volume) -> Result<Hold, BackupError> {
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
    let (path, pins) =
        (volume.path(BACKUP_LOCK), LinkSnapshot(u64::from_le_bytes(security::random())));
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
