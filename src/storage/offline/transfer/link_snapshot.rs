//! What a running daemon does for a backup: it notes where each log ends at one instant, and makes
//! hard links to the files, so that retention and compaction can go on meanwhile.
//!
//! The links are in the trash, so the next start removes what a crash has left of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::base::{Offset, PartitionId};
use crate::disk::{Sharing, SpacePriority};
use crate::kafka::format::names;
use crate::storage::checkpoint::{Checkpoint, Ending, SavedPartition};
use crate::storage::layout::TRASH_DIR;
use crate::storage::log::LogState;
use crate::storage::partition::Writer;
use crate::storage::segment::IndexKind;
use crate::storage::state_log::StateLog;
use crate::storage::tasks::{BACKGROUND, run_all};
use crate::storage::{Partition, StorageError, Store};

/// How long a snapshot waits for compaction to let go of a partition. It holds the other
/// partitions' locks meanwhile, which stops their retention, and that compaction may be waiting for
/// the space that retention would free.
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Names the hard links that a daemon holds for one backup. Each shard has a directory of them,
/// with a checkpoint that says how much of each file belongs to the backup.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkSnapshot {
    /// Random, since the links of an earlier backup may still be waiting to be deleted.
    pub id: u64,
    pub shards: usize,
}

impl LinkSnapshot {
    fn shard_dir(self, shard: usize) -> String {
        format!("{TRASH_DIR}/backup-{}.{shard}", self.id)
    }

    pub(super) fn checkpoint(self, shard: usize) -> String {
        format!("{}/checkpoint", self.shard_dir(shard))
    }

    pub(super) fn file(
        self,
        (shard, id): (usize, PartitionId),
        base: Offset,
        extension: &str,
    ) -> String {
        let name = names::segment_file(base, extension);
        format!("{}/{}-{}-{name}", self.shard_dir(shard), id.topic, id.index)
    }

    /// Links the logs of `shard` as they are when the future `instant` ends. Returns `false` if the
    /// caller should try again, because `instant` returned `false` or a partition is busy.
    pub async fn take(
        self,
        store: &Store,
        shard: usize,
        instant: impl Future<Output = bool>,
    ) -> Result<bool, StorageError> {
        let known = store.partitions.all();
        let locking = known.iter().map(async |each| (each.id, each.locks.maintenance.lock().await));
        let Ok(guards) = timeout(COMPACTION_TIMEOUT, join_all(locking)).await else {
            return Ok(false);
        };
        let mut guards = BTreeMap::from_iter(guards);
        if !instant.await {
            return Ok(false);
        }
        // There is no wait from here to the end of the loop, so every log is of the same instant.
        let mut current = store.partitions.all();
        current
            .retain(|partition| partition.state().has_files() && !partition.state().is_removed());
        let mut noted = Vec::new();
        for partition in &current {
            let lock_new = || partition.locks.maintenance.try_lock().ok();
            let Some(guard) = guards.remove(&partition.id).or_else(lock_new) else {
                return Ok(false);
            };
            let mut log = LogState::clone(&partition.log());
            log.closed.retain(|segment| segment.next > log.start);
            noted.push((partition, log, guard));
        }
        drop(guards);

        let volume = store.env.volume.with_priority(SpacePriority::Maintenance);
        let partitions = RefCell::new(BTreeMap::new());
        volume.create_dir(&self.shard_dir(shard)).await?;
        let link = async |(partition, log, _guard): (&Rc<Partition>, LogState, _)| {
            // The flush keeps out of the backup what a crash could still take from the log.
            match async { Writer::lock(&store.files, partition).await?.flush().await }.await {
                Err(StorageError::Removed) => return Ok(()),
                flushed => flushed?,
            }
            for segment in log.segments() {
                let indexes = segment.index_kinds().filter(|kind| segment.indexes[*kind].bytes > 0);
                for extension in indexes.map(IndexKind::extension).chain([names::LOG]) {
                    let from = volume.path(&partition.path(segment.base, extension));
                    let to = self.file((shard, partition.id), segment.base, extension);
                    volume.share(Sharing::HardLink, &from, &to).await?;
                }
            }
            let saved = SavedPartition { log, ending: Ending::Exact, ..SavedPartition::default() };
            partitions.borrow_mut().insert(partition.id, saved);
            Ok(())
        };
        run_all(BACKGROUND, noted, link).await?;
        let checkpoint = Checkpoint { partitions: partitions.take(), ..Checkpoint::default() };
        StateLog::create(&volume, &self.checkpoint(shard), checkpoint).await.map(|_| true)
    }

    /// Has the links of `shard` deleted.
    pub fn release(self, store: &Store, shard: usize) {
        store.deleter.push_dir(self.shard_dir(shard), 0);
    }
}
