//! Appending a batch to its partition's log, in memory.
//!
//! That usually happens at once. If it needs I/O or memory first, the batch waits in its partition's
//! backlog, and later batches queue behind it to keep their order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tokio::task::spawn_local;

use super::commit::Committer;
use super::producer_ledger::ProducerLedger;
use super::roll::Roller;
use super::tail_cache::TailCache;
use crate::base::memory::Charge;
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::SpacePriority;
use crate::kafka::format::batch::{Batch, Header};
use crate::kafka::format::trailer;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::log::{ClientKey, Log};
use crate::storage::partition::{
    AppendCompletion, AppendRequest, Appended, Files, Partition, PartitionTable, Writer,
};
use crate::storage::{AppendError, ProducerError, StorageError, StoreEnv};

/// What a batch has to wait for.
enum Obstacle {
    /// The partition's first segment or its next, or the end of its rest.
    Segment,
    /// Disk space for this many more bytes. It is reserved first, so that a full disk refuses an
    /// append rather than strand one that the journal has acknowledged.
    Space(usize, SpacePriority),
    /// Room in the tails' budget for this many bytes.
    Memory(usize),
    /// The segment's last block, which an empty tail has to read back.
    LastBlock,
}

enum Attempt {
    /// The log has the batch. Give the `answer` when every offset before `next` is durable.
    InLog {
        next: Offset,
        answer: Appended,
    },
    Blocked(Obstacle),
}

/// A batch that has yet to be appended or refused.
struct Pending {
    batch: Batch,
    client: ClientKey,
    completion: AppendCompletion,
}

pub struct Appender {
    env: Rc<StoreEnv>,
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    tails: Rc<TailCache>,
    roller: Rc<Roller>,
    committer: Rc<Committer>,
    /// A partition has an entry for as long as a task is working off its backlog.
    backlogs: RefCell<FxHashMap<PartitionId, VecDeque<Pending>>>,
    pub(in crate::storage) producers: Rc<ProducerLedger>,
}

impl Appender {
    pub(in crate::storage) fn new(
        env: Rc<StoreEnv>,
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        tails: Rc<TailCache>,
        roller: Rc<Roller>,
        committer: Rc<Committer>,
        checkpointer: Rc<Checkpointer>,
    ) -> Self {
        let producers = Rc::new(ProducerLedger::new(env.clone(), partitions.clone(), checkpointer));
        let backlogs = RefCell::default();
        Self { env, partitions, files, tails, roller, committer, backlogs, producers }
    }

    /// Like [`Self::append_for`], for the broker's own batches.
    pub fn append(self: &Rc<Self>, request: AppendRequest) {
        self.append_for(ClientKey::default(), request);
    }

    /// Appends the request's batches, behind those of earlier calls. It never waits: the outcomes go
    /// to the future that [`AppendRequest::new`] gave.
    pub fn append_for(self: &Rc<Self>, client: ClientKey, request: AppendRequest) {
        let now = self.env.date();
        for (id, batch, completion) in request.split() {
            let Some(partition) = self.partitions.get(id) else {
                completion.complete(Err(AppendError::NoPartition));
                continue;
            };
            let mut pending = Pending { batch, client, completion };
            if let Some(backlog) = self.backlogs.borrow_mut().get_mut(&id) {
                backlog.push_back(pending);
                continue;
            }
            match self.attempt(&partition, &mut pending, now, false) {
                Ok(Attempt::InLog { next, answer }) => {
                    partition.acknowledge_at(next, answer, pending.completion)
                }
                Ok(Attempt::Blocked(_)) => {
                    self.backlogs.borrow_mut().insert(id, [pending].into());
                    spawn_local(self.clone().work_off_backlog(partition));
                }
                Err(error) => self.refuse(&partition, pending, error),
            }
        }
    }

    async fn work_off_backlog(self: Rc<Self>, partition: Rc<Partition>) {
        let next_batch = || self.backlogs.borrow_mut().get_mut(&partition.id)?.pop_front();
        while let Some(mut pending) = next_batch() {
            match self.append_when_possible(&partition, &mut pending).await {
                Ok((next, answer)) => partition.acknowledge_at(next, answer, pending.completion),
                Err(error) => self.refuse(&partition, pending, error),
            }
        }
        self.backlogs.borrow_mut().remove(&partition.id);
    }

    async fn append_when_possible(
        &self,
        partition: &Rc<Partition>,
        pending: &mut Pending,
    ) -> Result<(Offset, Appended), AppendError> {
        let mut memory = None;
        loop {
            match self.attempt(partition, pending, self.env.date(), memory.is_some())? {
                Attempt::InLog { next, answer } => return Ok((next, answer)),
                Attempt::Blocked(obstacle) => {
                    let cleared = self.clear(partition, obstacle).await;
                    memory = cleared.inspect_err(|error| partition.warn(error))?.or(memory);
                }
            }
        }
    }

    /// Appends the batch to the log and hands it to the committer, unless something is in the way.
    /// With `has_memory`, the caller holds a reservation for it.
    fn attempt(
        &self,
        partition: &Rc<Partition>,
        Pending { batch, client, .. }: &mut Pending,
        now: Timestamp,
        has_memory: bool,
    ) -> Result<Attempt, AppendError> {
        if self.partitions.is_closing() {
            return Err(StorageError::Closed.into());
        }
        partition.state().check_appendable()?;
        let mut log = partition.log_mut();
        let uses_broker_time = log.config().log_append_time;
        let log_start = log.start;
        let appended = |base_offset, timestamp| Appended {
            base_offset,
            log_append_time: if uses_broker_time { timestamp } else { Timestamp::NONE },
            log_start,
        };
        if uses_broker_time {
            batch.set_max_timestamp(now, true);
        }

        // This comes before the sequence check, as in Kafka, where even a retry can roll a segment.
        let seed = partition.jitter_seed;
        if let Some(reason) = log.head.active.must_roll(&batch.header, log.config(), now, seed) {
            partition.state_mut().begin_roll(Some(reason));
        }
        // A retry gets the offsets of its original, and is not appended again.
        if let Some(original) = log.check(&batch.header)? {
            let answer = appended(original.base_offset, original.max_timestamp);
            return Ok(Attempt::InLog { next: original.next_offset(), answer });
        }
        if self.skips_first_batch(partition, &log, &batch.header) {
            let found = batch.header.producer.base_sequence;
            return Err(ProducerError::OutOfOrder { expected: 0, found }.into());
        }
        if let Some(obstacle) = self.obstacle(partition, &log, &batch.header, has_memory) {
            return Ok(Attempt::Blocked(obstacle));
        }
        let is_new = log.head.producers.is_new(&batch.header);
        if is_new && !self.producers.admit(partition, &log, *client) {
            return Err(AppendError::TooManyProducers);
        }

        let base_offset = log.end().offset;
        let header = Header { base_offset, leader_epoch: partition.epochs.current, ..batch.header };
        let chunk_bytes = self.tails.chunk_bytes(self.partitions.awake_count());
        let append = |log: &mut Log| log.append(&header, &batch.records, now, chunk_bytes);
        let chunk = self.producers.track(partition.id, &mut log, append);
        drop(log);
        partition.count_append(&header);
        self.tails.add(partition, chunk);
        self.committer.enqueue(partition, base_offset);
        Ok(Attempt::InLog { next: header.offsets().end, answer: appended(base_offset, now) })
    }

    fn obstacle(
        &self,
        partition: &Partition,
        log: &Log,
        header: &Header,
        has_memory: bool,
    ) -> Option<Obstacle> {
        let end = log.end().position;
        let bytes = header.size() + trailer::BYTES;
        if partition.state().needs_segment() {
            Some(Obstacle::Segment)
        } else if !partition.has_space_to(end + bytes) {
            // An open transaction holds back retention, so its marker must fit on a full disk.
            let for_marker = header.is_control().then_some(SpacePriority::Maintenance);
            Some(Obstacle::Space(bytes, for_marker.unwrap_or(partition.space_priority)))
        } else if !has_memory && !self.tails.has_room_for(bytes) {
            Some(Obstacle::Memory(bytes))
        } else if !log.tail().can_append_at(end) {
            Some(Obstacle::LastBlock)
        } else {
            None
        }
    }

    /// Gives the memory that it has reserved for the batch, if any.
    async fn clear(
        &self,
        partition: &Rc<Partition>,
        obstacle: Obstacle,
    ) -> Result<Option<Charge>, StorageError> {
        let writer = || Writer::lock(&self.files, partition);
        match obstacle {
            Obstacle::Segment => {
                if partition.state().is_at_rest() {
                    partition.lingers.set(true);
                }
                self.roller.prepare_segment(partition).await?;
            }
            Obstacle::Space(bytes, priority) => writer().await?.reserve(bytes, priority).await?,
            Obstacle::Memory(bytes) => return Ok(self.tails.make_room_for(bytes).await),
            Obstacle::LastBlock => self.tails.add(partition, writer().await?.resume_tail().await?),
        }
        Ok(None)
    }

    fn refuse(&self, partition: &Partition, pending: Pending, error: AppendError) {
        let Pending { batch, client, completion } = pending;
        match error {
            AppendError::Storage(_) => self.expect_retry_of(client, partition, &batch.header),
            AppendError::TooManyProducers => self.producers.report_refusal(partition, &error),
            AppendError::Producer(_) | AppendError::NoPartition => {}
        }
        completion.complete(Err(error));
    }

    /// Notes that a batch has been refused with an error that its producer will retry. If it is the
    /// producer's first, no later batch may overtake it.
    pub fn expect_retry(&self, partition: &Partition, header: &Header) {
        self.expect_retry_of(ClientKey::default(), partition, header);
    }

    fn expect_retry_of(&self, client: ClientKey, partition: &Partition, header: &Header) {
        let mut log = partition.log_mut();
        let is_first =
            log.head.producers.is_new(header) && !self.skips_first_batch(partition, &log, header);
        let is_served = !partition.state().is_removed();
        if is_first && is_served && self.producers.admit(partition, &log, client) {
            let expect = |log: &mut Log| log.expect_retry(header, self.env.date());
            self.producers.track(partition.id, &mut log, expect);
        }
    }

    /// Whether taking this batch would shut out an earlier one that its producer has yet to retry.
    fn skips_first_batch(&self, partition: &Partition, log: &Log, header: &Header) -> bool {
        log.lacks_first_batch_of(header.producer)
            && !self.env.former_producers.continues(&partition.name, header.producer)
    }

    /// See [`ProducerLedger::forget_silent`].
    pub(in crate::storage) fn forget_silent_producers(&self, steady_ms: i64) {
        self.producers.forget_silent(steady_ms);
    }
}
