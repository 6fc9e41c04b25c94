//! One shard's storage: putting its parts together, starting their tasks, and closing them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;
use tokio::task::spawn_local;

use super::checkpoint::{Checkpoint, CheckpointRecord, Checkpointer, Ending};
use super::journal::Journal;
use super::layout::{Run, trash_path};
use super::log::LogState;
use super::maintenance::{Compactor, FileDeleter, PassContext, Retention, Upkeep, move_to_trash};
use super::partition::{
    CheckRequest, Files, Partition, PartitionSpec, PartitionTable, State, Writer,
};
use super::read::{Indexes, Reader};
use super::recovery::{Checker, PartitionFaults, RecoveredPartition};
use super::state_log::StateLog;
use super::tasks::{FOREGROUND, run_all};
use super::write::{Appender, Committer, Roller, TailCache};
use super::{StorageError, StoreEnv};
use crate::base::PartitionId;
use crate::base::config::LogConfig;
use crate::base::expiry::JumpDetector;
use crate::disk::SpacePriority;
use crate::kafka::format::codecs::Codecs;

/// How often the store does what no request sets off.
const TICK: Duration = Duration::from_millis(250);

/// The partitions of one shard, and the parts that work on them. Each part owns its state and its
/// task. The public ones are those that requests use.
pub struct Store {
    pub appender: Rc<Appender>,
    pub reader: Reader,
    pub retention: Rc<Retention>,
    pub compactor: Rc<Compactor>,
    /// Reads and recompresses batches for the shard's requests.
    pub codecs: Codecs,
    pub(super) env: Rc<StoreEnv>,
    pub(super) partitions: Rc<PartitionTable>,
    pub(super) files: Rc<Files>,
    pub(super) deleter: Rc<FileDeleter>,
    journal: Rc<Journal>,
    checkpointer: Rc<Checkpointer>,
    committer: Rc<Committer>,
    tails: Rc<TailCache>,
    roller: Rc<Roller>,
    upkeep: Rc<Upkeep>,
    checker: Rc<Checker>,
}

/// A store whose first checkpoint is written. It may [start](Self::start) once every shard's is, and
/// the manifest names the new run.
pub struct OpenedStore {
    store: Rc<Store>,
    recovered: Vec<(Rc<Partition>, Option<Box<PartitionFaults>>)>,
    check_requests: mpsc::UnboundedReceiver<CheckRequest>,
}

impl Store {
    /// Takes over recovered partitions, which may come from any shard of the last run. `random` goes
    /// into the id of the new journal.
    pub async fn open(
        env: StoreEnv,
        run: Run,
        shard: usize,
        random: u64,
        recovered: Vec<RecoveredPartition>,
    ) -> Result<OpenedStore, StorageError> {
        let id = run.journal_id(random);
        let journal = Journal::new(env.volume.clone(), shard, id, env.journal_bytes);
        let partitions = recovered.iter().map(|each| (each.id(), &*each.saved));
        let first = Checkpoint::records_of(journal.durable_end(), partitions);
        let volume = env.volume.with_priority(SpacePriority::Critical);
        let file = StateLog::create_from(&volume, &run.checkpoint(shard), first).await?;
        let store = Rc::new(Self::assemble(Rc::new(env), run, Rc::new(journal), file));
        let (requests, check_requests) = mpsc::unbounded_channel();
        let take_over = |RecoveredPartition { spec, saved, faults, .. }| {
            let state = match &faults {
                None => State::Unchecked(requests.clone()),
                Some(faults) if faults.interrupted_roll => {
                    State::Rolling { reason: None, stall: None }
                }
                Some(_) => State::READY,
            };
            let partition = store.partitions.insert(Partition::new(spec, saved.log, state));
            partition.has_old_epoch_file.set(true);
            store.appender.producers.adopt(&partition);
            (partition, faults)
        };
        let recovered = recovered.into_iter().map(take_over).collect();
        Ok(OpenedStore { store, recovered, check_requests })
    }

    /// Closes segment files as need be, and from now on keeps to this many descriptors.
    pub fn limit_descriptors(&self, descriptors: usize) {
        self.files.limit_descriptors(descriptors);
    }

    /// Each part is given the parts that it uses, all of which are made before it.
    fn assemble(
        env: Rc<StoreEnv>,
        run: Run,
        journal: Rc<Journal>,
        file: StateLog<Checkpoint>,
    ) -> Self {
        let partitions = Rc::<PartitionTable>::default();
        let journal_id = journal.durable_end().journal_id;
        let files = Rc::new(Files::new(env.volume.clone(), env.descriptors, Some(journal_id)));
        let deleter = Rc::new(FileDeleter::new(env.volume.clone()));
        let checkpointer = Rc::new(Checkpointer::new(
            file,
            journal.clone(),
            partitions.clone(),
            files.clone(),
            env.journal_bytes,
        ));
        let indexes = Rc::new(Indexes::new(env.clone(), files.clone(), checkpointer.clone()));
        let reader = Reader::new(env.clone(), files.clone(), indexes.clone());
        let tails = Rc::new(TailCache::new(env.memory.tails.clone(), files.clone()));
        let roller = Rc::new(Roller::new(
            partitions.clone(),
            files.clone(),
            checkpointer.clone(),
            env.stats.clone(),
        ));
        let committer = Rc::new(Committer::new(
            env.clone(),
            journal.clone(),
            files.clone(),
            tails.clone(),
            checkpointer.clone(),
            reader.throttle.clone(),
        ));
        let compaction = PassContext {
            env: env.clone(),
            partitions: partitions.clone(),
            files: files.clone(),
            indexes: indexes.clone(),
            checkpointer: checkpointer.clone(),
            deleter: deleter.clone(),
        };
        let retention = Rc::new(Retention::new(
            env.clone(),
            partitions.clone(),
            files.clone(),
            checkpointer.clone(),
            roller.clone(),
            deleter.clone(),
        ));
        Self {
            appender: Rc::new(Appender::new(
                env.clone(),
                partitions.clone(),
                files.clone(),
                tails.clone(),
                roller.clone(),
                committer.clone(),
                checkpointer.clone(),
            )),
            compactor: Rc::new(Compactor::new(compaction)),
            upkeep: Rc::new(Upkeep::new(
                env.clone(),
                partitions.clone(),
                files.clone(),
                checkpointer.clone(),
                roller.clone(),
                retention.clone(),
            )),
            checker: Rc::new(Checker::new(
                &env,
                run,
                partitions.clone(),
                files.clone(),
                indexes,
                deleter.clone(),
            )),
            retention,
            codecs: Codecs::new(&env.memory, env.worker.clone()),
            reader,
            env,
            partitions,
            files,
            deleter,
            journal,
            checkpointer,
            committer,
            tails,
            roller,
        }
    }

    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.get(id)
    }

    /// Takes on a new partition, or the new settings of one that it has. A new partition's files are
    /// made in the background.
    pub fn add(&self, spec: PartitionSpec) {
        if let Some(partition) = self.partition(spec.id) {
            return self.configure(&partition, spec.config);
        }
        let partition = Partition::new(spec, LogState::default(), State::Uncreated);
        self.upkeep.check(&self.partitions.insert(partition), self.env.date());
    }

    fn configure(&self, partition: &Rc<Partition>, config: Arc<LogConfig>) {
        if !Arc::ptr_eq(partition.log().config(), &config) {
            partition.log_mut().configure(config);
            self.upkeep.check(partition, self.env.date());
            self.retention.reconsider(partition);
            self.partitions.note_for_compaction(partition);
        }
    }

    /// Waits for as many checks of partitions at rest as a start can afford.
    pub async fn first_checked(&self) {
        self.checker.first_checked().await;
    }

    /// Removes the partitions of a deleted topic. On `Ok` they are gone for good, though their space
    /// is freed later. It is safe to repeat.
    pub async fn remove(&self, specs: Vec<PartitionSpec>) -> Result<(), StorageError> {
        if specs.is_empty() {
            return Ok(());
        }
        for partition in specs.iter().filter_map(|spec| self.partition(spec.id)) {
            partition.take_offline(StorageError::Removed);
            consume_budget().await;
        }
        move_to_trash(&specs, &self.partitions, &self.files).await?;
        specs.iter().for_each(|spec| self.checkpointer.push(CheckpointRecord::Removed(spec.id)));
        self.checkpointer.commit().await?;
        for spec in specs {
            if let Some(partition) = self.partition(spec.id) {
                self.appender.producers.release(&partition);
            }
            self.partitions.remove(spec.id);
            self.compactor.forget(spec.id);
            self.deleter.push_dir(trash_path(spec.id), spec.status.size_bytes());
            consume_budget().await;
        }
        Ok(())
    }

    /// Refuses further appends, and leaves every file as Kafka's clean shutdown would. Partitions
    /// at rest are like that already.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.partitions.begin_closing();
        let mut healthy = self.partitions.all();
        healthy.retain(|partition| partition.state().check_not_failed().is_ok());
        let close = async |partition: Rc<Partition>| match self.close_files(&partition).await {
            Err(StorageError::Removed) => Ok(()),
            // On a full disk, the checkpoint keeps the index entries that the files could not take.
            Err(StorageError::Disk(error)) if error.is_full() && !error.is_failed_sync() => Ok(()),
            closed => closed,
        };
        let closed = run_all(FOREGROUND, healthy, close).await;
        self.checkpointer.checkpoint().await?;
        self.partitions.for_each_awake(|partition| {
            if partition.state().check_appendable().is_ok() && !partition.log().is_dirty() {
                self.checkpointer.push(CheckpointRecord::Ending(partition.id, Ending::Exact));
            }
        });
        closed.and(self.checkpointer.commit().await)
    }

    async fn close_files(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        // Compaction gives up and lets go of this lock, unless it is in the middle of a swap. It
        // works on partitions at rest too, and so does retention.
        let _maintenance = partition.locks.maintenance.lock().await;
        if partition.state().is_at_rest() && !partition.log().is_dirty() {
            return Ok(());
        }
        self.roller.prepare_segment(partition).await?;
        let writer = Writer::lock(&self.files, partition).await?;
        partition.log_mut().close_time_index();
        if !partition.are_files_exact() {
            self.checkpointer.mark_dirty(partition);
            writer.finish().await?;
        }
        Ok(())
    }

    /// The task that gives each part its regular turn.
    async fn tick(self: Rc<Self>) {
        let mut steadiness = JumpDetector::new(&*self.env.clock);
        while !self.partitions.is_closing() {
            steadiness.detect_jump(&*self.env.clock);
            self.upkeep.tick();
            self.committer.confirm(&self.partitions);
            self.appender.forget_silent_producers(steadiness.ms_since_jump());
            self.reader.drop_unused();
            self.tails.wake();
            tokio::time::sleep(TICK).await;
        }
    }

    /// Treats every partition as if it had been idle for long, so that a simulation of a few seconds
    /// has partitions at rest.
    #[cfg(test)]
    pub async fn hasten_rest(&self) {
        for _ in 0..2 {
            self.partitions.for_each_awake(|partition| partition.idle_ticks.set(u16::MAX));
            self.upkeep.tick();
            let _ = self.checkpointer.checkpoint().await;
        }
    }
}

impl OpenedStore {
    /// Starts the store's tasks on this thread.
    pub fn start(self) -> Rc<Store> {
        let Self { store, recovered, check_requests } = self;
        let report = |(partition, faults): (Rc<Partition>, Option<Box<PartitionFaults>>)| {
            faults.into_iter().for_each(|faults| store.checker.report(&partition, *faults));
            partition
        };
        let recovered = recovered.into_iter().map(report).collect();
        spawn_local(store.checker.clone().serve(check_requests));
        spawn_local(store.checker.clone().sweep(recovered));
        spawn_local(store.upkeep.clone().run());
        spawn_local(store.committer.clone().run());
        spawn_local(store.checkpointer.clone().supply_journal());
        spawn_local(store.tails.clone().run());
        spawn_local(store.checkpointer.clone().run(store.env.memory.state.clone()));
        spawn_local(store.clone().tick());
        let journal = store.journal.clone();
        spawn_local(async move { journal.pool.wipe_overdue().await });
        spawn_local(store.retention.clone().run());
        if let Some(backoff) = store.env.cleaner_backoff {
            spawn_local(store.compactor.clone().run(backoff));
        }
        spawn_local(store.deleter.clone().run());
        store
    }
}
