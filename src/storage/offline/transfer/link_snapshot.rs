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
use crate::storage::checkpoint::{Checkpoint, Ending, Saved};
use crate::storage::layout::TRASH_DIR;
use crate::storage::pace::{BACKGROUND, paced};
use crate::storage::partition::Phase;
use crate::storage::state_log::StateLog;
use crate::storage::{Partition, StorageError, Store};

/// Retention and deletions wait meanwhile, and a compaction may be waiting for the space that they free.
const COMPACTION_PATIENCE: Duration = Duration::from_secs(3);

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
        let (dir, name) = (self.shard_dir(shard), names::segment_file(base, extension));
        format!("{dir}/{}-{}-{name}", id.topic, id.index)
    }
}

impl Store {
    /// Links the logs as they are when `instant` ends. Returns `false` if the caller should try
    /// again, because `instant` returned `false` or a partition is busy.
    pub async fn pin(
        &self,
        (pins, shard): (LinkSnapshot, usize),
        instant: impl Future<Output = bool>,
    ) -> Result<bool, StorageError> {
        let known = self.partitions_where(|_| true);
        let guards = join_all(known.iter().map(async |it| (it.id, it.maintenance.lock().await)));
        let Ok(guards) = timeout(COMPACTION_PATIENCE, guards).await else { return Ok(false) };
        let mut guards = BTreeMap::from_iter(guards);
        if !instant.await {
            return Ok(false);
        }
        // There is no wait from here to the end of the loop.
        let current =
            self.partitions_where(|it| it.phase.get() != Phase::Missing && !it.is_removed());
        let mut held = Vec::new();
        for partition in &current {
            let guard =
                guards.remove(&partition.id).or_else(|| partition.maintenance.try_lock().ok());
            let Some(guard) = guard else { return Ok(false) };
            held.push((partition, partition.as_it_stands(), guard));
        }
        drop(guards);

        let (volume, partitions) =
            (self.env.volume.with(SpacePriority::Upkeep), RefCell::new(BTreeMap::new()));
        volume.create_dir(&pins.shard_dir(shard)).await?;
        let pin = async |(partition, saved, _guard): (&Rc<Partition>, Saved, _)| {
            // So that the backup has nothing that a crash could still take from the log.
            match async { self.writer(partition).await?.flush().await }.await {
                Err(StorageError::Removed) => return Ok(()),
                flushed => flushed?,
            }
            for segment in saved.segments() {
                let indexes =
                    segment.index_kinds().filter(|it| segment.indexes[*it as usize].bytes > 0);
                for extension in indexes.map(|it| it.extension()).chain([names::LOG]) {
                    let from = volume.path(&partition.path(segment.base, extension));
                    let to = pins.file((shard, partition.id), segment.base, extension);
                    volume.share(Sharing::HardLink, &from, &to).await?;
                }
            }
            partitions.borrow_mut().insert(partition.id, saved);
            Ok(())
        };
        paced(BACKGROUND, held, pin).await?;
        let checkpoint = Checkpoint { partitions: partitions.take(), ..Checkpoint::default() };
        StateLog::create(&volume, &pins.checkpoint(shard), checkpoint).await.map(|_| true)
    }

    pub fn unpin(&self, (pins, shard): (LinkSnapshot, usize)) {
        self.shredder.push_dir(pins.shard_dir(shard), 0);
    }
}

impl Partition {
    /// With the appends that are not yet durable.
    fn as_it_stands(&self) -> Saved {
        let log = self.log.borrow();
        Saved {
            closed: log.closed.iter().filter(|it| it.next > log.start).copied().collect(),
            progress: log.progress(),
            start: log.start,
            clean_below: log.clean_below,
            timeline: log.timeline.clone(),
            ending: Ending::Exact,
            ..Saved::default()
        }
    }
}
