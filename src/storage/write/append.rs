//! Appending: at once when nothing is in the way, else through the partition's backlog.

use std::rc::Rc;

use tokio::task::spawn_local;

use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::SpacePriority;
use crate::kafka::format::batch::{Batch, Header};
use crate::kafka::format::trailer;
use crate::storage::log::{Bucket, ChunkSpan, Log, ProducerError};
use crate::storage::partition::Phase;
use crate::storage::partition::completion::AppendCompletion;
use crate::storage::{AppendError, Appended, Partition, StorageError, Store};

enum Obstacle {
    Files,
    Space(usize, SpacePriority),
    Memory,
    LastBlock,
}

enum Attempt {
    /// To be acknowledged when every offset before this one is durable.
    Stored(Offset, Appended),
    Refused(AppendError),
    Blocked(Obstacle),
}

impl Store {
    /// Appends a validated batch, behind those of earlier calls.
    pub fn append(
        self: &Rc<Self>,
        id: PartitionId,
        mut batch: Batch,
        now: Timestamp,
        receipt: AppendCompletion,
    ) {
        let Some(partition) = self.partition(id) else {
            return receipt.settle(Err(AppendError::NoPartition));
        };
        if partition.backlog.borrow().is_empty() {
            match self.attempt(&partition, &mut batch, now) {
                Attempt::Stored(next, it) => return partition.acknowledge_at(next, it, receipt),
                Attempt::Refused(error) => return self.refuse(&partition, &batch, error, receipt),
                Attempt::Blocked(_) => drop(spawn_local(self.clone().work_off(partition.clone()))),
            }
        }
        partition.backlog.borrow_mut().push_back((batch, receipt));
    }

    /// Runs for as long as the backlog has anything in it.
    async fn work_off(self: Rc<Self>, partition: Rc<Partition>) {
        loop {
            let attempt = match partition.backlog.borrow_mut().front_mut() {
                Some((batch, _)) => self.attempt(&partition, batch, self.env.date()),
                None => break,
            };
            let outcome = match attempt {
                Attempt::Stored(next, appended) => Ok((next, appended)),
                Attempt::Refused(error) => Err(error),
                Attempt::Blocked(obstacle) => match self.overcome(&partition, obstacle).await {
                    Ok(()) => continue,
                    Err(error) => {
                        partition.complain(&error);
                        Err(error.into())
                    }
                },
            };
            let Some((batch, receipt)) = partition.backlog.borrow_mut().pop_front() else { break };
            match outcome {
                Ok((next, appended)) => partition.acknowledge_at(next, appended, receipt),
                Err(error) => self.refuse(&partition, &batch, error, receipt),
            }
        }
        partition.backlog.take();
    }

    fn attempt(&self, partition: &Rc<Partition>, batch: &mut Batch, now: Timestamp) -> Attempt {
        if self.closing.get() {
            return Attempt::Refused(StorageError::Closed.into());
        }
        if let Err(error) = partition.check_appendable() {
            return Attempt::Refused(error.into());
        }
        let mut log = partition.log.borrow_mut();
        let (broker_time, log_start) = (log.config.log_append_time, log.start);
        let appended = |base_offset, timestamp| Appended {
            base_offset,
            log_append_time: if broker_time { timestamp } else { Timestamp::NONE },
            log_start,
        };
        if broker_time {
            batch.set_max_timestamp(now, true);
        }

        // Before the sequence check, as in Kafka, where even a retry can close a segment.
        if partition.phase.get() == Phase::Ready
            && let Some(why) =
                log.active.must_roll(&batch.header, &log.config, now, partition.jitter_seed)
        {
            partition.phase.set(Phase::Closing(Some(why)));
        }
        match log.admit(&batch.header) {
            Ok(None) if self.has_overtaken_first(partition, &log, &batch.header) => {
                let found = batch.header.producer.base_sequence;
                return Attempt::Refused(ProducerError::OutOfOrder { expected: 0, found }.into());
            }
            Ok(None) => {}
            Ok(Some(first)) => {
                let appended = appended(first.base_offset, first.max_timestamp);
                return Attempt::Stored(first.next_offset(), appended);
            }
            Err(error) => return Attempt::Refused(error.into()),
        }

        let (end, is_new) = (log.end(), log.producers.is_new(&batch.header));
        if is_new && !self.has_room_for_producer() {
            let limit = self.env.memory.most_producers();
            return Attempt::Refused(AppendError::TooManyProducers { limit });
        }
        let bytes = batch.size() + trailer::BYTES;
        if partition.phase.get() != Phase::Ready {
            return Attempt::Blocked(Obstacle::Files);
        } else if u64::from(end.position + bytes) > partition.space.get().reserved {
            // An open transaction holds back retention, so it must be able to end on a full disk.
            let need =
                if batch.header.is_control() { SpacePriority::Upkeep } else { partition.need };
            return Attempt::Blocked(Obstacle::Space(bytes, need));
        } else if !self.tails.budget.has_room() {
            return Attempt::Blocked(Obstacle::Memory);
        } else if !log.tail.can_append_at(end.position) {
            return Attempt::Blocked(Obstacle::LastBlock);
        }

        let leader_epoch = partition.epochs.current;
        let header = Header { base_offset: end.offset, leader_epoch, ..batch.header };
        let chunk_bytes = self.tails.chunk_bytes(self.partitions.borrow().len());
        mind_markers(partition, &mut log, &header, now);
        let chunk = log.append(&header, &batch.records, now, chunk_bytes);
        log.active.segment.note_append(now);
        log.timeline.add(Bucket::at(header.last_offset().next(), now));
        drop(log);
        self.producers.update(|count| count + usize::from(is_new));
        self.cache(partition, chunk);
        self.note_append(partition, &header);
        Attempt::Stored(header.last_offset().next(), appended(end.offset, now))
    }

    /// Whether taking this batch would shut out an earlier one that its producer has yet to retry.
    fn has_overtaken_first(&self, partition: &Partition, log: &Log, header: &Header) -> bool {
        log.lacks_first_batch_of(header.producer)
            && !self.env.former_producers.continues(&partition.name, header.producer)
    }

    fn has_room_for_producer(&self) -> bool {
        self.producers.get() < self.env.memory.most_producers()
    }

    fn cache(&self, partition: &Rc<Partition>, chunk: Option<ChunkSpan>) {
        if let Some(chunk) = chunk {
            self.tails.add(partition, chunk);
            if self.tails.is_crowded() {
                self.due.sweep.notify_one();
            }
        }
    }

    fn note_append(&self, partition: &Rc<Partition>, header: &Header) {
        partition.stats.ingress_bytes.add(header.size() as u64);
        partition.stats.ingress_records.add(header.record_count as u64);
        partition.stats.size_bytes.add(header.size() as u64);
        partition.ticks_since_append.set(0);
        partition.flags.complained.set(false);
        self.mark_unrecorded(partition);
        if !partition.flags.uncommitted.replace(true) {
            self.uncommitted.borrow_mut().push_back(partition.clone());
            self.due.commit.notify_one();
        }
    }

    async fn overcome(
        &self,
        partition: &Rc<Partition>,
        obstacle: Obstacle,
    ) -> Result<(), StorageError> {
        match obstacle {
            Obstacle::Files => self.prepare_files(partition).await?,
            Obstacle::Space(bytes, need) => {
                self.writer(partition).await?.reserve(bytes, need).await?
            }
            Obstacle::Memory => self.tails.budget.room().await,
            Obstacle::LastBlock => {
                self.cache(partition, self.writer(partition).await?.resume_tail().await?);
            }
        }
        Ok(())
    }

    fn refuse(
        &self,
        partition: &Partition,
        batch: &Batch,
        error: AppendError,
        receipt: AppendCompletion,
    ) {
        if matches!(error, AppendError::Storage(_)) {
            self.await_retry(partition, &batch.header);
        }
        receipt.settle(Err(error));
    }

    /// The batch has been refused for now. If it is its producer's first, no later one may pass it.
    pub fn await_retry(&self, partition: &Partition, header: &Header) {
        let mut log = partition.log.borrow_mut();
        let is_first =
            log.producers.is_new(header) && !self.has_overtaken_first(partition, &log, header);
        if is_first && self.has_room_for_producer() {
            log.producers.await_retry(header, self.env.date());
            self.producers.update(|count| count + 1);
        }
    }
}

/// What readers must be told of markers, before the batch with this header is appended.
fn mind_markers(partition: &Partition, log: &mut Log, header: &Header, now: Timestamp) {
    let records_end = log.transactions.records_end();
    if !header.is_control() {
        // A consumer that stands before markers and aborted records is only now falling behind.
        if records_end < header.base_offset {
            log.timeline.void_from(records_end, now);
            partition.timeline_recorded_below.update(|below| below.min(log.timeline.end()));
        }
    } else if let Some(open) = log.transactions.of(header.producer.id) {
        log.marks.await_marker(open.first, header.base_offset);
    }
}
