//! The backups that one target holds. Each is a whole data directory, and has a number.
//!
//! ```text
//! TARGET/                          the newest, here generation 7
//! TARGET/.sapwood/generations/6/   the one before it
//! ```
//!
//! Generations share their unchanged segments by hard links. A segment that was active in one may
//! have grown in the next, so an earlier generation must never be served or repaired where it lies:
//! either would cut that file back.

use serde::{Deserialize, Serialize};

use crate::base::Timestamp;
use crate::disk::{SyncPoint, Volume};
use crate::storage::layout::{FORMAT, STATE_DIR};
use crate::storage::state_log::{SingleValue, StateLog};
use crate::storage::{Refusal, StorageError};

pub const GENERATIONS_DIR: &str = ".sapwood/generations";
/// The file that holds a backup's [`Label`].
const LABEL: &str = ".sapwood/generation";
/// An empty file that marks every generation but the newest.
const SUPERSEDED: &str = ".sapwood/superseded";

/// Which generation a backup is, and when it was taken.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Label {
    number: u64,
    taken: Timestamp,
}

impl SingleValue for Label {}

impl Label {
    /// Returns `None` if the label is damaged, or missing as in a backup by release 0.1.
    async fn read(volume: &Volume) -> Result<Option<Self>, StorageError> {
        match StateLog::check(volume, LABEL).await {
            Ok((label, _)) => Ok(Some(label)),
            Err(error) if error.is_damage() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// One backup in a target.
pub struct Generation {
    /// A target's first backup is 1, and each later one counts up.
    pub number: u64,
    /// When the backup was taken, or `None` if it has no readable label.
    pub taken: Option<Timestamp>,
    pub volume: Volume,
}

impl Generation {
    /// Lists the generations of a target that holds a backup, oldest first. The last is the target
    /// itself.
    pub async fn all_in(target: &Volume) -> Result<Vec<Self>, StorageError> {
        let mut all = Vec::new();
        for number in earlier_numbers(target).await? {
            let volume = target.within(&dir_of(number));
            if volume.exists(FORMAT).await? {
                let taken = Label::read(&volume).await?.map(|label| label.taken);
                all.push(Self { number, taken, volume });
            }
        }
        let label = Label::read(target).await?;
        let lowest = all.last().map_or(1, |before| before.number.saturating_add(1));
        let number = label.map_or(lowest, |label| label.number.max(lowest));
        all.push(Self { number, taken: label.map(|label| label.taken), volume: target.clone() });
        Ok(all)
    }

    /// Makes the backup that is being assembled in `staged` the generation with this number.
    pub async fn label(staged: &Volume, number: u64, taken: Timestamp) -> Result<(), StorageError> {
        StateLog::create(staged, LABEL, Label { number, taken }).await.map(drop)
    }

    /// Removes the generations before `number`, and what is left of any whose removal was cut
    /// short.
    pub async fn remove_before(target: &Volume, number: u64) -> Result<(), StorageError> {
        for found in earlier_numbers(target).await? {
            let volume = target.within(&dir_of(found));
            if volume.exists(FORMAT).await? {
                if found >= number {
                    continue;
                }
                // Without its format file a generation no longer counts, however much of it
                // survives.
                volume.remove(FORMAT).await?;
                volume.sync_dir(STATE_DIR, SyncPoint::Arrival).await?;
            }
            target.remove_dir(&dir_of(found)).await?;
        }
        Ok(())
    }
}

/// Durably creates the directory to which the newest generation moves when `staged` takes its
/// place, and returns its path. It is safe to repeat.
pub(super) async fn prepare_previous(
    target: &Volume,
    staged: &Volume,
) -> Result<String, StorageError> {
    let incoming = Label::read(staged).await?.map_or(0, |label| label.number);
    let dir = dir_of(incoming.saturating_sub(1));
    let state_dir = format!("{dir}/{STATE_DIR}");
    for path in [GENERATIONS_DIR, &dir, &state_dir] {
        target.create_dir(path).await?;
        target.sync_parent(path, SyncPoint::Arrival).await?;
    }
    target.within(&dir).replace(SUPERSEDED, Default::default()).await?;
    Ok(dir)
}

/// Refuses an earlier generation, for a caller that would write to it.
pub(super) async fn check_not_superseded(volume: &Volume) -> Result<(), StorageError> {
    if volume.exists(SUPERSEDED).await? {
        return Err(Refusal::SupersededGeneration.at(volume.path(SUPERSEDED)));
    }
    Ok(())
}

fn dir_of(number: u64) -> String {
    format!("{GENERATIONS_DIR}/{number}")
}

/// The numbers of the directories in [`GENERATIONS_DIR`], in rising order.
async fn earlier_numbers(target: &Volume) -> Result<Vec<u64>, StorageError> {
    let entries = target.list_if_exists(GENERATIONS_DIR).await?;
    let dirs = entries.iter().filter(|entry| entry.len.is_none());
    let mut numbers = Vec::from_iter(dirs.filter_map(|entry| entry.name.parse().ok()));
    numbers.sort_unstable();
    Ok(numbers)
}
