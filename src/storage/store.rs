//! The state that a shard's partitions share. `write`, `read` and `lifecycle` give it its work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::JoinHandle;

use super::checkpoint::Checkpoint;
use super::journal::{Confirmation, Journal};
use super::maintenance::file_deleter::FileDeleter;
use super::pace::BACKGROUND;
use super::read::priority::Priority;
use super::segment::files::Files;
use super::segment::scanner::Scanner;
use super::segment::{Digest, IndexKind};
use super::state_log::StateLog;
use super::write::tail_cache::TailCache;
use super::write::writer::Writer;
use super::{Env, Partition, StorageError};
use crate::base::lru::Recent;
use crate::base::{Offset, PartitionId};

const MAX_CURSORS: usize = 4096;
const MAX_CACHED_INDEXES: usize = 1024;

/// A partition, a segment by generation and base, and the offset that will be asked for next.
type CursorKey = (PartitionId, (u64, Offset), Offset);

pub struct Store {
    pub priority: Priority,
    pub(super) env: Env,
    pub(super) partitions: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    pub(super) files: Files,
    pub(super) tails: TailCache,
    pub(super) shredder: Rc<FileDeleter>,
    pub(super) journal: Journal,
    pub(super) checkpoints: StateLog<Checkpoint>,

    /// Partitions with appends that no commit has claimed.
    pub(super) uncommitted: RefCell<VecDeque<Rc<Partition>>>,
    /// Partitions that have changed since their last checkpoint.
    pub(super) unrecorded: RefCell<Vec<Rc<Partition>>>,
    /// Bytes that have bypassed the journal since the last checkpoint.
    pub(super) direct_bytes: Cell<u64>,
    /// Pairs of a producer and a partition, as of the last tick, and those added since.
    pub(super) producers: Cell<usize>,
    /// Waits for room in the journal.
    pub(super) confirmation: RefCell<Option<Confirmation>>,
    pub(super) due: Due,
    pub(super) trouble: Trouble,
    pub(super) closing: Cell<bool>,
    pub(super) checkpointing: Mutex<()>,
    pub(super) rebuilding: Mutex<()>,
    /// One pass at a time may run beside the cleaner's, which bounds the memory for keys.
    pub(super) compacting_on_demand: Mutex<()>,
    /// Rolls have a deadline, so they do not queue behind other upkeep.
    pub(super) roll_turns: Semaphore,
    pub(super) upkeep_turns: Semaphore,
    pub(super) expiry_turns: Semaphore,

    /// Where readers of old data left off.
    pub(super) cursors: Recent<CursorKey, JoinHandle<Scanner>>,
    pub(super) indexes: Recent<(PartitionId, Offset, IndexKind), (Digest, Bytes)>,
}

/// Wakes the task that does each thing.
#[derive(Default)]
pub(super) struct Due {
    pub commit: Notify,
    pub checkpoint: Notify,
    pub spare_journal_file: Notify,
    pub sweep: Notify,
    pub wipe: Notify,
}

/// Reasons for commits to go straight to their segments rather than wait for the journal.
#[derive(Default)]
pub(super) struct Trouble {
    /// A frame failed, so recovery would never read a later one.
    pub journal_broken: Cell<bool>,
    pub journal_cannot_grow: Cell<bool>,
    pub checkpoint_failing: Cell<bool>,
}

impl Store {
    pub(super) fn new(env: Env, journal: Journal, checkpoints: StateLog<Checkpoint>) -> Self {
        Self {
            priority: Priority::new(),
            partitions: RefCell::default(),
            files: Files::new(env.volume.clone(), env.descriptors)
                .with_trailers(journal.durable_end().journal_id),
            tails: TailCache::new(env.memory.tails.clone()),
            shredder: Rc::default(),
            journal,
            checkpoints,
            uncommitted: RefCell::default(),
            unrecorded: RefCell::default(),
            direct_bytes: Cell::new(0),
            producers: Cell::new(0),
            confirmation: RefCell::default(),
            due: Due::default(),
            trouble: Trouble::default(),
            closing: Cell::new(false),
            checkpointing: Mutex::default(),
            rebuilding: Mutex::default(),
            compacting_on_demand: Mutex::default(),
            roll_turns: Semaphore::new(BACKGROUND),
            upkeep_turns: Semaphore::new(BACKGROUND),
            expiry_turns: Semaphore::new(BACKGROUND),
            cursors: Recent::new(MAX_CURSORS),
            indexes: Recent::new(MAX_CACHED_INDEXES),
            env,
        }
    }

    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.borrow().get(&id).cloned()
    }

    pub(super) fn partitions_where(&self, test: impl Fn(&Partition) -> bool) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().filter(|partition| test(partition)).cloned().collect()
    }

    pub(super) async fn writer<'a>(
        &'a self,
        partition: &'a Partition,
    ) -> Result<Writer<'a>, StorageError> {
        Writer::lock(&self.files, partition).await
    }

    /// Puts the partition in the next checkpoint.
    pub(super) fn mark_unrecorded(&self, partition: &Rc<Partition>) {
        if !partition.flags.unrecorded.replace(true) {
            self.unrecorded.borrow_mut().push(partition.clone());
        }
    }

    /// Drops cursors, then indexes, until reads have memory again. Says whether they do.
    pub(super) fn make_room_to_read(&self) -> bool {
        let reads = &self.env.memory.reads;
        while !reads.has_room() && (self.cursors.drop_oldest() || self.indexes.drop_oldest()) {}
        reads.has_room()
    }
}
