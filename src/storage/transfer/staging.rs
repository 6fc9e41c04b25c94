//! Putting a data directory together beside the one that it is to replace, and moving it into place.
//!
//! Its format file decides. Until that is durable, the old directory stands and the new is waste. From
//! then on the new one counts, and whoever next takes the directory finishes the move.

use std::collections::{BTreeMap, BTreeSet};

use crate::disk::{Barrier, Volume};
use crate::format::epochs::Epochs;
use crate::format::{Offset, names};
use crate::storage::checkpoint::Checkpoint;
use crate::storage::layout::{self, FORMAT, INCOMING_DIR, Run, STATE_DIR, State, file_name};
use crate::storage::record_log::RecordLog;
use crate::storage::transfer::Adopted;
use crate::storage::{PartitionId, StorageError, writer};

/// Lists the old directory's partitions, a line for each.
const OUTGOING: &str = ".sapwood/outgoing";
/// What a move leaves where it is, or takes last.
const FIXED: [&str; 6] =
    [layout::PROCESS_LOCK, layout::IO_LOCK, layout::BACKUP_LOCK, INCOMING_DIR, OUTGOING, FORMAT];

pub struct Staging {
    home: Volume,
    pub volume: Volume,
}

impl Staging {
    /// The caller has locked `home`, and has [settled](settle) it.
    pub async fn begin(home: &Volume) -> Result<Self, StorageError> {
        let volume = home.within(INCOMING_DIR);
        home.create_dir(INCOMING_DIR).await?;
        for entry in volume.list("").await? {
            volume.remove_dir(&entry.name).await?;
        }
        home.sync_dir(STATE_DIR, Barrier::Staged).await?;
        layout::format(&volume).await?;
        Ok(Self { home: home.clone(), volume })
    }

    /// Writes a partition's text files.
    pub(super) async fn describe(
        &self,
        (dir, id): (&str, PartitionId),
        (epochs, start): (&Epochs, Offset),
    ) -> Result<(), StorageError> {
        for (name, contents) in writer::text_files(id, epochs, start) {
            self.volume.write(&format!("{dir}/{name}"), contents.into()).await?;
        }
        Ok(())
    }

    /// The caller has stored the catalog.
    pub async fn commit_import(self, logs: Vec<Adopted>) -> Result<(), StorageError> {
        let partitions: BTreeMap<_, _> = logs.into_iter().map(|it| (it.id, it.saved)).collect();
        self.commit(vec![Checkpoint { partitions, ..Checkpoint::default() }], BTreeSet::new()).await
    }

    /// `outgoing` are the old partitions' directories.
    pub(super) async fn commit(
        self,
        checkpoints: Vec<Checkpoint>,
        outgoing: BTreeSet<String>,
    ) -> Result<(), StorageError> {
        let (Self { home, volume }, run) = (self, Run { number: 0, shards: checkpoints.len() });
        let staged = volume.list("").await?;
        for entry in home.list("").await? {
            let is_wanted = staged.binary_search_by(|it| it.name.cmp(&entry.name)).is_ok();
            if is_wanted && entry.name != STATE_DIR && !outgoing.contains(&entry.name) {
                let what = "is not the backup's, and a partition needs its name; move it away";
                return Err(StorageError::Unexpected { path: home.path(&entry.name), what });
            }
        }
        for (shard, checkpoint) in checkpoints.into_iter().enumerate() {
            RecordLog::create(&volume, &run.checkpoint(shard), checkpoint).await?;
        }
        RecordLog::create(&volume, layout::MANIFEST, run).await?;
        volume.write(OUTGOING, Vec::from_iter(outgoing).join("\n").into()).await?;
        volume.sync_all(Barrier::Staged).await?;
        layout::mark_formatted(&volume).await?;
        settle(&home).await
    }
}

/// Finishes a move that was cut short, and gives up a later backup that was. The caller has the locks.
pub async fn settle(home: &Volume) -> Result<(), StorageError> {
    let staged = home.within(INCOMING_DIR);
    match layout::state(home).await? {
        State::New | State::Unfinished => return Ok(()),
        State::Formatted => {}
        State::Arriving => {
            // A kill may have left the decision unsynced.
            staged.sync_dir(STATE_DIR, Barrier::Arrival).await?;
            if home.exists(FORMAT).await? {
                clear(home, &staged).await?;
            }
            move_in(home, &staged).await?;
        }
    }
    Ok(home.remove_dir(INCOMING_DIR).await?)
}

/// The old format file goes last, so nothing new has come in while it is there.
async fn clear(home: &Volume, staged: &Volume) -> Result<(), StorageError> {
    let outgoing = staged.read(OUTGOING).await?;
    for dir in String::from_utf8_lossy(&outgoing).lines() {
        if names::partition_of(dir).is_some() && !dir.contains('/') {
            home.remove_dir(dir).await?;
        }
    }
    for (path, is_file) in state_files(home).await? {
        if is_file { home.remove(&path).await? } else { home.remove_dir(&path).await? }
    }
    sync_top(home).await?;
    Ok(home.remove(FORMAT).await?)
}

async fn move_in(home: &Volume, staged: &Volume) -> Result<(), StorageError> {
    home.sync_dir(STATE_DIR, Barrier::Arrival).await?;
    let partitions =
        staged.list("").await?.into_iter().map(|it| it.name).filter(|it| it != STATE_DIR);
    for path in partitions.chain(state_files(staged).await?.into_iter().map(|(path, _)| path)) {
        home.rename(&format!("{INCOMING_DIR}/{path}"), &path).await?;
    }
    sync_top(home).await?;
    home.rename(&format!("{INCOMING_DIR}/{FORMAT}"), FORMAT).await?;
    Ok(home.sync_dir(STATE_DIR, Barrier::Arrival).await?)
}

/// Those that a move concerns, and whether each is a plain file.
async fn state_files(volume: &Volume) -> Result<Vec<(String, bool)>, StorageError> {
    let entries = volume.list(STATE_DIR).await?.into_iter();
    let moving = entries.filter(|entry| FIXED.iter().all(|it| file_name(it) != entry.name));
    Ok(moving.map(|it| (format!("{STATE_DIR}/{}", it.name), it.len.is_some())).collect())
}

async fn sync_top(home: &Volume) -> Result<(), StorageError> {
    home.sync_dir("", Barrier::Arrival).await?;
    Ok(home.sync_dir(STATE_DIR, Barrier::Arrival).await?)
}
