//! Our own files under the data directory, and the manifest that says which of them count.
//!
//! Each start of the daemon is a *run*. It recovers the previous run's shards, writes a checkpoint
//! for each of its own, and then switches the manifest, before it takes a single append.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::StorageError;
use super::state_log::{StateLog, StateMachine};
use crate::base::PartitionId;
use crate::disk::{DRAFT, SyncPoint, Volume};
use crate::kafka::format::names;

pub const STATE_DIR: &str = ".sapwood";
pub const CATALOG: &str = ".sapwood/catalog";
pub const CATALOG_COPY: &str = ".sapwood/catalog.copy";
pub const BALLAST: &str = ".sapwood/ballast";
pub const HISTORY: &str = ".sapwood/history";
pub(super) const JOURNAL_DIR: &str = ".sapwood/journal";
pub(super) const ASIDE_DIR: &str = ".sapwood/aside";
pub const TRASH_DIR: &str = ".sapwood/trash";
pub(super) const CHECKPOINT_DIR: &str = ".sapwood/checkpoints";
pub(super) const MANIFEST: &str = ".sapwood/run";
pub const FORMAT: &str = ".sapwood/format";
pub const PROCESS_LOCK: &str = ".sapwood/lock";
pub const IO_LOCK: &str = ".sapwood/io.lock";
/// A running daemon listens here for `sapwood backup`.
pub const BACKUP_SOCKET: &str = ".sapwood/backup.sock";
/// Only a daemon of a release without that socket keeps this file.
pub const OLD_BACKUP_LOCK: &str = ".sapwood/backup.lock";
/// Where a backup or an import is put together. It is a data directory too, once it is whole.
pub const INCOMING_DIR: &str = ".sapwood/incoming";
const RUN_BITS: u32 = 16;
const MOST_SHARDS: u64 = 1024;
/// Every earlier format is a part of this one, so an upgrade only changes the number.
const FORMAT_VERSION: u32 = 2;
/// Kafka puts this in each of its log directories.
pub const KAFKAS_MARK: &str = "meta.properties";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    New,
    Formatted,
    /// A first backup or an import has begun, and is not whole.
    Unfinished,
    /// A whole one is being moved into place.
    Arriving,
}

/// Refuses a directory that is Kafka's, or of a newer format. Changes nothing, so it needs no lock.
pub async fn state(volume: &Volume) -> Result<State, StorageError> {
    let has = async |dir, name: &str| {
        volume.list_if_there(dir).await.map(|all| all.iter().any(|it| it.name == name))
    };
    let is_ours = has_format(volume).await?;
    if !is_ours && has("", KAFKAS_MARK).await? {
        let what = "is a Kafka broker's directory. `sapwood import` copies its topics to a data \
                    directory of sapwood's own";
        return Err(StorageError::Unexpected { path: volume.root().into(), what });
    }
    Ok(match is_ours {
        _ if has_format(&volume.within(INCOMING_DIR)).await? => State::Arriving,
        true => State::Formatted,
        false if has(STATE_DIR, file_name(INCOMING_DIR)).await? => State::Unfinished,
        false => State::New,
    })
}

async fn has_format(volume: &Volume) -> Result<bool, StorageError> {
    let Some(text) = volume.read_if_there(FORMAT).await? else { return Ok(false) };
    let what = match str::from_utf8(&text).ok().and_then(|it| it.trim().parse::<u32>().ok()) {
        Some(1..=FORMAT_VERSION) => return Ok(true),
        Some(1..) => "names a newer format; run the sapwood that wrote it",
        _ => "does not hold a format version; restore it",
    };
    Err(StorageError::Unexpected { path: volume.path(FORMAT), what })
}

/// Whether the directory is one of ours already, as opposed to one that may be made so.
pub async fn is_formatted(volume: &Volume) -> Result<bool, StorageError> {
    let what = match state(volume).await? {
        State::New => return check_not_above_one(volume).await.map(|()| false),
        State::Formatted => return Ok(true),
        State::Unfinished => {
            "holds a backup or an import that was not finished; run that again, or remove the directory"
        }
        State::Arriving => {
            "holds a whole backup or import that was cut short at its last step; `sapwood repair \
             --apply`, `serve` or another backup finishes that"
        }
    };
    Err(StorageError::Unexpected { path: volume.root().into(), what })
}

/// `cp -a backup DIR` puts the copy inside `DIR`, which would then be served as an empty broker.
async fn check_not_above_one(volume: &Volume) -> Result<(), StorageError> {
    for entry in
        volume.list_if_there("").await?.iter().filter(|it| it.len.is_none() && it.name != STATE_DIR)
    {
        if volume.within(&entry.name).exists(FORMAT).await.unwrap_or(false) {
            let what = "is a data directory, and the one that was given is not; give this one, or move its contents up";
            return Err(StorageError::Unexpected { path: volume.path(&entry.name), what });
        }
    }
    Ok(())
}

pub async fn expect_formatted(volume: &Volume) -> Result<(), StorageError> {
    let what = "is not a data directory; give the one that has .sapwood in it";
    let not_ours = || StorageError::Unexpected { path: volume.root().into(), what };
    is_formatted(volume).await?.then_some(()).ok_or_else(not_ours)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Lays out a new directory. It is safe to repeat, and counts once [`mark_formatted`] is done.
pub async fn format(volume: &Volume) -> Result<(), StorageError> {
    for dir in [STATE_DIR, JOURNAL_DIR, CHECKPOINT_DIR, TRASH_DIR] {
        volume.create_dir(dir).await?;
    }
    volume.sync_dir("", SyncPoint::StateName).await?;
    volume.sync_root().await?;
    if !volume.exists(MANIFEST).await? {
        StateLog::create(volume, MANIFEST, Run::default()).await?;
    }
    Ok(())
}

pub async fn mark_formatted(volume: &Volume) -> Result<(), StorageError> {
    Ok(volume.replace(FORMAT, format!("{FORMAT_VERSION}\n").into()).await?)
}

/// Keeps earlier releases out of a formatted directory, before anything is stored that they would
/// misread.
pub async fn upgrade_format(volume: &Volume) -> Result<(), StorageError> {
    if volume.read(FORMAT).await?.trim_ascii() != FORMAT_VERSION.to_string().as_bytes() {
        mark_formatted(volume).await?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub number: u64,
    pub shards: usize,
}

#[derive(Serialize, Deserialize)]
pub enum ManifestRecord {
    Run(Run),
}

impl StateMachine for Run {
    type Record = ManifestRecord;

    fn apply(&mut self, ManifestRecord::Run(run): ManifestRecord) {
        *self = run;
    }

    fn into_records(self) -> Vec<ManifestRecord> {
        vec![ManifestRecord::Run(self)]
    }
}

impl Run {
    /// The last run that got as far as taking appends.
    pub async fn last(volume: &Volume) -> Result<Self, StorageError> {
        StateLog::load(volume, MANIFEST).await
    }

    /// From the names of files, when the manifest is lost. Also says whether its checkpoints are
    /// surely the ones that count, which they may not be if another run has left some too.
    pub(super) async fn guess(volume: &Volume) -> Result<(Self, bool), StorageError> {
        let checkpoints = number_pairs(volume, CHECKPOINT_DIR).await?;
        let journals = number_pairs(volume, JOURNAL_DIR).await?;
        let number = checkpoints.last().map_or(0, |(run, _)| *run);
        let is_certain = checkpoints.first().is_some_and(|(run, _)| *run == number);
        let others = journals.iter().map(|(shard, _)| *shard).filter(|_| !is_certain);
        let last_shard = checkpoints.iter().map(|(_, shard)| *shard).chain(others).max();
        let shards = last_shard.unwrap_or(0).min(MOST_SHARDS - 1) as usize + 1;
        Ok((Self { number, shards }, is_certain))
    }

    pub fn next(self, shards: usize) -> Self {
        Self { number: self.number + 1, shards }
    }

    /// It ends in the run's number, so its frames can be picked out even without a checkpoint.
    pub fn journal_id(self, random: u64) -> u64 {
        (random << RUN_BITS) | (self.number % (1 << RUN_BITS))
    }

    pub(super) fn may_have_written(self, journal_id: u64) -> bool {
        self.journal_id(journal_id >> RUN_BITS) == journal_id
    }

    /// Makes this the run that recovery will read, and removes what only earlier ones needed.
    pub async fn begin(self, volume: &Volume) -> Result<(), StorageError> {
        StateLog::create(volume, MANIFEST, self).await?;
        for entry in volume.list(CHECKPOINT_DIR).await? {
            let name = names::without_suffix(&entry.name, DRAFT).unwrap_or(&entry.name);
            // A start that failed may have had this number, and more shards.
            let is_stale = |(run, shard)| run != self.number || shard >= self.shards as u64;
            if number_pair(name).is_some_and(is_stale) {
                volume.remove(&format!("{CHECKPOINT_DIR}/{}", entry.name)).await?;
            }
        }
        volume.sync_dir(CHECKPOINT_DIR, SyncPoint::Replacement).await?;
        for entry in volume.list(JOURNAL_DIR).await? {
            if number_pair(&entry.name).is_some_and(|(shard, _)| shard >= self.shards as u64) {
                volume.remove(&format!("{JOURNAL_DIR}/{}", entry.name)).await?;
            }
        }
        Ok(())
    }

    pub(super) fn checkpoint(self, shard: usize) -> String {
        format!("{CHECKPOINT_DIR}/{}-{shard}", self.number)
    }
}

pub(super) fn journal_file(shard: usize, number: u64) -> String {
    format!("{JOURNAL_DIR}/{shard}-{number}")
}

/// The numbers of a shard's journal files.
pub(super) async fn journal_files(
    volume: &Volume,
    shard: usize,
) -> Result<BTreeSet<u64>, StorageError> {
    let pairs = number_pairs(volume, JOURNAL_DIR).await?.into_iter();
    Ok(pairs.filter(|(owner, _)| *owner == shard as u64).map(|(_, number)| number).collect())
}

/// Where a deleted partition's directory waits to be removed.
pub(super) fn trashed(id: PartitionId) -> String {
    format!("{TRASH_DIR}/{}-{}", id.topic, id.index)
}

/// Removes what an earlier run left in the trash.
pub async fn empty_trash(volume: &Volume) -> Result<(), StorageError> {
    for entry in volume.list_if_there(TRASH_DIR).await? {
        volume.remove_dir(&format!("{TRASH_DIR}/{}", entry.name)).await?;
    }
    Ok(())
}

async fn number_pairs(volume: &Volume, dir: &str) -> Result<BTreeSet<(u64, u64)>, StorageError> {
    Ok(volume.list_if_there(dir).await?.iter().filter_map(|it| number_pair(&it.name)).collect())
}

fn number_pair(name: &str) -> Option<(u64, u64)> {
    let (first, second) = name.split_once('-')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}
