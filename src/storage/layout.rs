//! The names of our own files under the data directory, and the manifest that says which of them
//! count. `docs/storage-format.md` draws the whole tree.
//!
//! Each start of the daemon is a *run*. It recovers the previous run's shards, writes a checkpoint
//! for each of its own, and then switches the manifest, before it takes a single append.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::state_log::{SingleValue, StateLog};
use super::{Refusal, StorageError};
use crate::base::PartitionId;
use crate::disk::{SyncPoint, TEMP_SUFFIX, Volume};
use crate::kafka::format::names;

pub const STATE_DIR: &str = ".sapwood";
pub const CATALOG: &str = ".sapwood/catalog";
pub const CATALOG_COPY: &str = ".sapwood/catalog.copy";
/// Space that is held back for when the disk is full.
pub const BALLAST: &str = ".sapwood/ballast";
/// The traffic that the partition planner has observed.
pub const PLANNER_HISTORY: &str = ".sapwood/history";
pub(super) const JOURNAL_DIR: &str = ".sapwood/journal";
/// Copies of the bytes that recovery and repair have left out of the logs.
pub(super) const ASIDE_DIR: &str = ".sapwood/aside";
/// Files that are waiting to be deleted. Each start empties it.
pub const TRASH_DIR: &str = ".sapwood/trash";
pub(super) const CHECKPOINT_DIR: &str = ".sapwood/checkpoints";
/// Holds the last [`Run`].
pub(super) const MANIFEST: &str = ".sapwood/run";
/// Holds the format version. It is written last, so it also marks a directory as whole.
pub const FORMAT: &str = ".sapwood/format";
/// Locked by the daemon or the command that is using the directory.
pub const PROCESS_LOCK: &str = ".sapwood/lock";
/// Locked for as long as the kernel may still be writing for that process.
pub const IO_LOCK: &str = ".sapwood/io.lock";
/// A running daemon listens here for `sapwood backup`.
pub const BACKUP_SOCKET: &str = ".sapwood/backup.sock";
/// Only a daemon of a release without that socket keeps this file.
pub const OLD_BACKUP_LOCK: &str = ".sapwood/backup.lock";
/// Where a backup or an import is assembled. It is a data directory too, once it is whole.
pub const INCOMING_DIR: &str = ".sapwood/incoming";
/// Kafka puts this file in each of its log directories.
pub const KAFKA_META_PROPERTIES: &str = "meta.properties";
/// Our producer ids begin here. Kafka counts its own up from 0 and never gets this far, so a log
/// that moves between the two never has one id for two producers.
pub const FIRST_PRODUCER_ID: i64 = 1 << 40;
/// The low bits of a journal id, which hold the number of its run.
const RUN_BITS: u32 = 16;
const MAX_SHARDS: u64 = 1024;
/// Every earlier format is a part of this one, so an upgrade only changes the number.
const FORMAT_VERSION: u32 = 2;

/// How far a directory is from being a data directory that can be served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataDirState {
    /// The directory is missing, or has no format file.
    New,
    Formatted,
    /// A first backup or an import has begun, and is not whole.
    Unfinished,
    /// A backup or an import is whole, and has yet to be moved into place.
    Committing,
}

/// Refuses a directory that is Kafka's, or of a newer format. Changes nothing, so it needs no lock.
pub async fn state(volume: &Volume) -> Result<DataDirState, StorageError> {
    let has = async |dir, name: &str| {
        volume.list_if_exists(dir).await.map(|all| all.iter().any(|entry| entry.name == name))
    };
    let is_ours = has_format(volume).await?;
    if !is_ours && has("", KAFKA_META_PROPERTIES).await? {
        return Err(Refusal::KafkaDataDir.at(volume.root()));
    }
    Ok(if has_format(&volume.within(INCOMING_DIR)).await? {
        DataDirState::Committing
    } else if is_ours {
        DataDirState::Formatted
    } else if has(STATE_DIR, file_name(INCOMING_DIR)).await? {
        DataDirState::Unfinished
    } else {
        DataDirState::New
    })
}

async fn has_format(volume: &Volume) -> Result<bool, StorageError> {
    let Some(bytes) = volume.read_if_exists(FORMAT).await? else { return Ok(false) };
    match String::from_utf8_lossy(&bytes).trim().parse::<u32>() {
        Ok(1..=FORMAT_VERSION) => Ok(true),
        Ok(1..) => Err(Refusal::NewerFormat.at(volume.path(FORMAT))),
        _ => Err(Refusal::NoFormatVersion.at(volume.path(FORMAT))),
    }
}

/// Returns `true` for a data directory, and `false` for a directory that may be made one. Refuses
/// any other.
pub async fn is_formatted(volume: &Volume) -> Result<bool, StorageError> {
    match state(volume).await? {
        DataDirState::New => check_not_nested(volume).await.map(|()| false),
        DataDirState::Formatted => Ok(true),
        DataDirState::Unfinished => Err(Refusal::UnfinishedTransfer.at(volume.root())),
        DataDirState::Committing => Err(Refusal::InterruptedCommit.at(volume.root())),
    }
}

/// Refuses a directory that has a data directory inside it. `cp -a backup DIR` puts the copy there,
/// and `DIR` would then be served as an empty broker.
async fn check_not_nested(volume: &Volume) -> Result<(), StorageError> {
    for entry in volume.list_if_exists("").await? {
        let is_other_dir = entry.len.is_none() && entry.name != STATE_DIR;
        if is_other_dir && volume.within(&entry.name).exists(FORMAT).await.unwrap_or(false) {
            return Err(Refusal::NestedDataDir.at(volume.path(&entry.name)));
        }
    }
    Ok(())
}

/// Refuses anything but a data directory.
pub async fn expect_formatted(volume: &Volume) -> Result<(), StorageError> {
    is_formatted(volume).await?.then_some(()).ok_or_else(|| Refusal::NotADataDir.at(volume.root()))
}

/// The last component of one of the paths above.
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
        tracing::info!("raised the data directory to format {FORMAT_VERSION}");
    }
    Ok(())
}

/// One start of the daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Counts up from 1. A directory that has never been served has 0.
    pub number: u64,
    pub shards: usize,
}

impl SingleValue for Run {}

impl Run {
    /// The last run that got as far as taking appends.
    pub async fn last(volume: &Volume) -> Result<Self, StorageError> {
        StateLog::load(volume, MANIFEST).await
    }

    /// Infers the last run from the names of files, when the manifest is lost. The `bool` says
    /// whether its checkpoints are surely the ones that count, which they may not be if another run
    /// has left some too.
    pub(super) async fn infer(volume: &Volume) -> Result<(Self, bool), StorageError> {
        let checkpoints = number_pairs(volume, CHECKPOINT_DIR).await?;
        let journals = number_pairs(volume, JOURNAL_DIR).await?;
        let number = checkpoints.last().map_or(0, |(run, _)| *run);
        let is_certain = checkpoints.first().is_some_and(|(run, _)| *run == number);
        let others = journals.iter().map(|(shard, _)| *shard).filter(|_| !is_certain);
        let last_shard = checkpoints.iter().map(|(_, shard)| *shard).chain(others).max();
        let shards = last_shard.unwrap_or(0).min(MAX_SHARDS - 1) as usize + 1;
        Ok((Self { number, shards }, is_certain))
    }

    pub fn next(self, shards: usize) -> Self {
        Self { number: self.number + 1, shards }
    }

    /// Makes a journal id that ends in the run's number, so that recovery can pick out the run's
    /// frames even without a checkpoint.
    pub fn journal_id(self, random: u64) -> u64 {
        (random << RUN_BITS) | (self.number % (1 << RUN_BITS))
    }

    /// Whether a journal with this id can be one of this run's.
    pub(super) fn may_have_written(self, journal_id: u64) -> bool {
        self.journal_id(journal_id >> RUN_BITS) == journal_id
    }

    /// Makes this the run that recovery will read, and removes what only earlier ones needed.
    pub async fn begin(self, volume: &Volume) -> Result<(), StorageError> {
        StateLog::create(volume, MANIFEST, self).await?;
        for entry in volume.list(CHECKPOINT_DIR).await? {
            let name = names::without_suffix(&entry.name, TEMP_SUFFIX).unwrap_or(&entry.name);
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

    /// The path of a shard's checkpoint.
    pub(super) fn checkpoint(self, shard: usize) -> String {
        format!("{CHECKPOINT_DIR}/{}-{shard}", self.number)
    }
}

pub(super) fn journal_file(shard: usize, number: u64) -> String {
    format!("{JOURNAL_DIR}/{shard}-{number}")
}

/// The numbers of a shard's journal files.
pub(super) async fn journal_file_numbers(
    volume: &Volume,
    shard: usize,
) -> Result<BTreeSet<u64>, StorageError> {
    let pairs = number_pairs(volume, JOURNAL_DIR).await?.into_iter();
    Ok(pairs.filter(|(owner, _)| *owner == shard as u64).map(|(_, number)| number).collect())
}

/// Where a deleted partition's directory waits to be removed.
pub(super) fn trash_path(id: PartitionId) -> String {
    format!("{TRASH_DIR}/{}-{}", id.topic, id.index)
}

async fn number_pairs(volume: &Volume, dir: &str) -> Result<BTreeSet<(u64, u64)>, StorageError> {
    let entries = volume.list_if_exists(dir).await?;
    Ok(entries.iter().filter_map(|entry| number_pair(&entry.name)).collect())
}

/// Parses a checkpoint's name, `<run>-<shard>`, or a journal file's, `<shard>-<number>`.
fn number_pair(name: &str) -> Option<(u64, u64)> {
    let (first, second) = name.split_once('-')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}
