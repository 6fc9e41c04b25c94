//! Assembling a data directory inside the one that it is to replace, and moving it into place.
//!
//! The staged directory's format file is the commit point. Until that is durable, the old directory
//! stands and the new one is waste. From then on the new one counts, and whoever next takes the
//! directory [finishes the move](finish_commit). The old directory is not removed: it becomes an
//! [earlier generation](super::generations).

use std::collections::BTreeSet;

use super::copy::write_synced;
use super::generations::{self, GENERATIONS_DIR};
use crate::base::{Offset, PartitionId};
use crate::disk::{SyncPoint, Volume};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::names;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::layout::{self, DataDirState, FORMAT, INCOMING_DIR, Run, STATE_DIR};
use crate::storage::partition::writer;
use crate::storage::state_log::StateLog;
use crate::storage::{Refusal, StorageError};

/// A file in the staged directory that lists the old directory's partitions, one to a line.
const OUTGOING: &str = ".sapwood/outgoing";

pub struct Staging {
    /// The directory that is to be replaced, which holds the previous backup if there is one.
    pub(super) target: Volume,
    /// The new directory.
    pub volume: Volume,
}

impl Staging {
    /// Starts an empty directory, in place of any that an earlier attempt left. The caller has
    /// locked `target`, and has called [`finish_commit`] on it.
    pub async fn begin(target: &Volume) -> Result<Self, StorageError> {
        let volume = target.within(INCOMING_DIR);
        target.create_dir(INCOMING_DIR).await?;
        for entry in volume.list("").await? {
            volume.remove_dir(&entry.name).await?;
        }
        target.sync_dir(STATE_DIR, SyncPoint::Staged).await?;
        layout::format(&volume).await?;
        Ok(Self { target: target.clone(), volume })
    }

    /// Writes a partition's text files, and syncs its directory. Its segments must be synced
    /// already.
    pub(super) async fn finish_partition(
        &self,
        dir: &str,
        id: PartitionId,
        epochs: &LeaderEpochs,
        start: Offset,
    ) -> Result<(), StorageError> {
        let files = writer::text_files(id, epochs, start);
        let files = files.map(|(name, text)| (format!("{dir}/{name}"), text.into()));
        write_synced(&self.volume, files).await?;
        Ok(self.volume.sync_dir(dir, SyncPoint::Staged).await?)
    }

    /// Stores a checkpoint for each shard, and a manifest of run 0, which means "never served".
    pub(super) async fn store_checkpoints(&self, all: Vec<Checkpoint>) -> Result<(), StorageError> {
        let run = Run { number: 0, shards: all.len() };
        for (shard, checkpoint) in all.into_iter().enumerate() {
            StateLog::create(&self.volume, &run.checkpoint(shard), checkpoint).await?;
        }
        StateLog::create(&self.volume, layout::MANIFEST, run).await.map(drop)
    }

    /// Makes the staged directory count, and moves it into place. `outgoing` names the directories
    /// of the old partitions, which are the only ones that it may move out of the way.
    pub(super) async fn commit(&self, outgoing: BTreeSet<String>) -> Result<(), StorageError> {
        let Self { target, volume } = self;
        let staged = BTreeSet::from_iter(names_in(volume, "").await?);
        for name in names_in(target, "").await? {
            if staged.contains(&name) && name != STATE_DIR && !outgoing.contains(&name) {
                return Err(Refusal::NameTaken.at(target.path(&name)));
            }
        }
        let listed = Vec::from_iter(outgoing).join("\n");
        write_synced(volume, [(OUTGOING.to_owned(), listed.into())]).await?;
        for dir in [layout::JOURNAL_DIR, STATE_DIR, ""] {
            volume.sync_dir(dir, SyncPoint::Staged).await?;
        }
        layout::mark_formatted(volume).await?;
        finish_commit(target).await
    }
}

/// Whether a daemon has started on the directory since a backup or an import made it. If the
/// manifest is damaged, the names of the checkpoints tell.
pub async fn has_been_served(volume: &Volume) -> Result<bool, StorageError> {
    let run = match StateLog::<Run>::check(volume, layout::MANIFEST).await {
        Err(error) if error.is_damage() => Run::infer(volume).await?.0,
        read => read?.0,
    };
    Ok(run.number > 0)
}

/// Moves a staged directory into place if it was committed, and discards one that was not, unless
/// `target` has nothing else. Refuses an earlier generation. The caller has locked `target`.
pub async fn finish_commit(target: &Volume) -> Result<(), StorageError> {
    generations::check_not_superseded(target).await?;
    let staged = target.within(INCOMING_DIR);
    match layout::state(target).await? {
        DataDirState::New | DataDirState::Unfinished => return Ok(()),
        DataDirState::Formatted => {}
        DataDirState::Committing => {
            // A kill may have left the commit point unsynced.
            staged.sync_dir(STATE_DIR, SyncPoint::Arrival).await?;
            if target.exists(FORMAT).await? {
                move_out(target, &staged).await?;
            }
            move_in(target, &staged).await?;
        }
    }
    Ok(target.remove_dir(INCOMING_DIR).await?)
}

/// Makes the old directory an earlier generation. Its format file moves last. So nothing new has
/// come in while that file is still in `target`, and the generation counts only once it is whole.
async fn move_out(target: &Volume, staged: &Volume) -> Result<(), StorageError> {
    let dir = generations::prepare_previous(target, staged).await?;
    let outgoing = staged.read(OUTGOING).await?;
    let outgoing = BTreeSet::from_iter(outgoing.split(|byte| *byte == b'\n'));
    let partitions = (names_in(target, "").await?)
        .filter(|name| outgoing.contains(name.as_bytes()) && names::partition_of(name).is_some());
    for path in partitions.chain(movable_state_files(target).await?) {
        target.rename(&path, &format!("{dir}/{path}")).await?;
    }
    let earlier = target.within(&dir);
    sync_moved_names(&earlier).await?;
    sync_moved_names(target).await?;
    target.rename(FORMAT, &format!("{dir}/{FORMAT}")).await?;
    Ok(earlier.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}

/// Moves the staged files up into `target`, with the format file last.
async fn move_in(target: &Volume, staged: &Volume) -> Result<(), StorageError> {
    target.sync_dir(STATE_DIR, SyncPoint::Arrival).await?;
    let partitions = names_in(staged, "").await?.filter(|name| name != STATE_DIR);
    for path in partitions.chain(movable_state_files(staged).await?) {
        target.rename(&format!("{INCOMING_DIR}/{path}"), &path).await?;
    }
    sync_moved_names(target).await?;
    target.rename(&format!("{INCOMING_DIR}/{FORMAT}"), FORMAT).await?;
    Ok(target.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}

/// The paths in `.sapwood`, less those that a move leaves where they are or takes last.
async fn movable_state_files(volume: &Volume) -> Result<Vec<String>, StorageError> {
    let locks = [layout::PROCESS_LOCK, layout::IO_LOCK, layout::BACKUP_SOCKET];
    let fixed = [&locks[..], &[INCOMING_DIR, GENERATIONS_DIR, OUTGOING, FORMAT]].concat();
    let paths = names_in(volume, STATE_DIR).await?.map(|name| format!("{STATE_DIR}/{name}"));
    Ok(paths.filter(|path| !fixed.contains(&path.as_str())).collect())
}

async fn sync_moved_names(volume: &Volume) -> Result<(), StorageError> {
    volume.sync_dir("", SyncPoint::Arrival).await?;
    Ok(volume.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}

async fn names_in(
    volume: &Volume,
    dir: &str,
) -> Result<impl Iterator<Item = String>, StorageError> {
    Ok(volume.list(dir).await?.into_iter().map(|entry| entry.name))
}
