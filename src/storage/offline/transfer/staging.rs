//! Putting a data directory together beside the one that it is to replace, and moving it into place.
//!
//! Its format file decides. Until that is durable, the old directory stands and the new is waste. From
//! then on the new one counts, and whoever next takes the directory finishes the move. The old one is not
//! removed: it becomes an [earlier generation](super::generations).

use std::collections::{BTreeMap, BTreeSet};

use super::copy::write_synced;
use super::generations::{self, GENERATIONS_DIR};
use crate::base::{Offset, PartitionId};
use crate::disk::{SyncPoint, Volume};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::names;
use crate::storage::StorageError;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::layout::{self, FORMAT, INCOMING_DIR, Run, STATE_DIR, State, file_name};
use crate::storage::offline::transfer::Adopted;
use crate::storage::state_log::StateLog;
use crate::storage::write::writer;

/// Lists the old directory's partitions, a line for each.
const OUTGOING: &str = ".sapwood/outgoing";
/// What a move leaves where it is, or takes last.
const FIXED: [&str; 7] = [
    layout::PROCESS_LOCK,
    layout::IO_LOCK,
    layout::BACKUP_SOCKET,
    INCOMING_DIR,
    GENERATIONS_DIR,
    OUTGOING,
    FORMAT,
];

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
        home.sync_dir(STATE_DIR, SyncPoint::Staged).await?;
        layout::format(&volume).await?;
        Ok(Self { home: home.clone(), volume })
    }

    /// Writes a partition's text files, and syncs its directory. Its segments are in place and synced.
    pub(super) async fn finish_partition(
        &self,
        (dir, id): (&str, PartitionId),
        (epochs, start): (&Epochs, Offset),
    ) -> Result<(), StorageError> {
        let files = writer::text_files(id, epochs, start);
        write_synced(
            &self.volume,
            files.map(|(name, text)| (format!("{dir}/{name}"), text.into())),
        )
        .await?;
        Ok(self.volume.sync_dir(dir, SyncPoint::Staged).await?)
    }

    /// The caller has stored the catalog.
    pub async fn commit_import(self, logs: Vec<Adopted>) -> Result<(), StorageError> {
        let partitions: BTreeMap<_, _> = logs.into_iter().map(|it| (it.id, it.saved)).collect();
        self.store_checkpoints(vec![Checkpoint { partitions, ..Checkpoint::default() }]).await?;
        self.commit(BTreeSet::new()).await
    }

    /// Takes one for each shard. The manifest says run 0, which stands for "never served".
    pub(super) async fn store_checkpoints(
        &self,
        checkpoints: Vec<Checkpoint>,
    ) -> Result<(), StorageError> {
        let run = Run { number: 0, shards: checkpoints.len() };
        for (shard, checkpoint) in checkpoints.into_iter().enumerate() {
            StateLog::create(&self.volume, &run.checkpoint(shard), checkpoint).await?;
        }
        StateLog::create(&self.volume, layout::MANIFEST, run).await.map(drop)
    }

    /// `outgoing` are the old partitions' directories.
    pub(super) async fn commit(self, outgoing: BTreeSet<String>) -> Result<(), StorageError> {
        let Self { home, volume } = self;
        let staged = volume.list("").await?;
        for entry in home.list("").await? {
            let is_wanted = staged.binary_search_by(|it| it.name.cmp(&entry.name)).is_ok();
            if is_wanted && entry.name != STATE_DIR && !outgoing.contains(&entry.name) {
                let what = "is not the backup's, and a partition needs its name; move it away";
                return Err(StorageError::Unexpected { path: home.path(&entry.name), what });
            }
        }
        let listed = Vec::from_iter(outgoing).join("\n");
        write_synced(&volume, [(OUTGOING.to_owned(), listed.into())]).await?;
        for dir in [layout::JOURNAL_DIR, STATE_DIR, ""] {
            volume.sync_dir(dir, SyncPoint::Staged).await?;
        }
        layout::mark_formatted(&volume).await?;
        settle(&home).await
    }
}

/// Whether a daemon has started on the directory since a backup or an import made it. If the manifest is
/// damaged, the names of the checkpoints tell.
pub async fn has_been_served(volume: &Volume) -> Result<bool, StorageError> {
    let run = match StateLog::<Run>::check(volume, layout::MANIFEST).await {
        Err(error) if error.is_damage() => Run::guess(volume).await?.0,
        read => read?.0,
    };
    Ok(run.number > 0)
}

/// Finishes a move that was cut short, and gives up a later backup that was. The caller has the locks.
pub async fn settle(home: &Volume) -> Result<(), StorageError> {
    generations::check_not_superseded(home).await?;
    let staged = home.within(INCOMING_DIR);
    match layout::state(home).await? {
        State::New | State::Unfinished => return Ok(()),
        State::Formatted => {}
        State::Arriving => {
            // A kill may have left the decision unsynced.
            staged.sync_dir(STATE_DIR, SyncPoint::Arrival).await?;
            if home.exists(FORMAT).await? {
                move_out(home, &staged).await?;
            }
            move_in(home, &staged).await?;
        }
    }
    Ok(home.remove_dir(INCOMING_DIR).await?)
}

/// Makes the old directory an earlier generation. Its format file goes last, so nothing new has come in
/// while that is there, and the generation counts only once it is whole.
async fn move_out(home: &Volume, staged: &Volume) -> Result<(), StorageError> {
    let dir = generations::make_room(home, staged).await?;
    let outgoing = staged.read(OUTGOING).await?;
    let outgoing = BTreeSet::from_iter(outgoing.split(|byte| *byte == b'\n'));
    let present = home.list("").await?.into_iter().map(|entry| entry.name);
    let partitions = present
        .filter(|name| outgoing.contains(name.as_bytes()) && names::partition_of(name).is_some());
    for path in partitions.chain(state_files(home).await?) {
        home.rename(&path, &format!("{dir}/{path}")).await?;
    }
    let earlier = home.within(&dir);
    sync_top(&earlier).await?;
    sync_top(home).await?;
    home.rename(FORMAT, &format!("{dir}/{FORMAT}")).await?;
    Ok(earlier.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}

async fn move_in(home: &Volume, staged: &Volume) -> Result<(), StorageError> {
    home.sync_dir(STATE_DIR, SyncPoint::Arrival).await?;
    let partitions =
        staged.list("").await?.into_iter().map(|it| it.name).filter(|it| it != STATE_DIR);
    for path in partitions.chain(state_files(staged).await?) {
        home.rename(&format!("{INCOMING_DIR}/{path}"), &path).await?;
    }
    sync_top(home).await?;
    home.rename(&format!("{INCOMING_DIR}/{FORMAT}"), FORMAT).await?;
    Ok(home.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}

/// The paths in `.sapwood` that a move concerns.
async fn state_files(volume: &Volume) -> Result<Vec<String>, StorageError> {
    let entries = volume.list(STATE_DIR).await?.into_iter();
    let moving = entries.filter(|entry| FIXED.iter().all(|it| file_name(it) != entry.name));
    Ok(moving.map(|it| format!("{STATE_DIR}/{}", it.name)).collect())
}

async fn sync_top(home: &Volume) -> Result<(), StorageError> {
    home.sync_dir("", SyncPoint::Arrival).await?;
    Ok(home.sync_dir(STATE_DIR, SyncPoint::Arrival).await?)
}
