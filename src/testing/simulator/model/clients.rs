//! The clients of one partition: a producer, a consumer, and a group that commits offsets. Each
//! checks every response against the model.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use tokio::sync::RwLock;

use super::log::Log;
use super::{Verdict, World, ensure, one_in, pause};
use crate::base::{Offset, Timestamp, Uuid};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::testing::simulator::{Node, requests};

const IN_FLIGHT: usize = 5;

/// The model of one partition.
pub struct Partition {
    pub topic_name: &'static str,
    pub topic_id: Uuid,
    pub index: i32,
    pub log: RefCell<Log>,
    pub existence: Cell<Existence>,
    /// Whether the model has learned, in the current run, where recovery left the log's end.
    pub is_recovered: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existence {
    Exists,
    /// The deletion of its topic has been asked for, so any request may fail.
    Deleting,
    Deleted,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub world: &'a World,
    pub node: &'a Node,
    pub partition: &'a Partition,
}

/// What one Fetch has shown.
pub struct FetchSummary {
    pub bounds: Range<Offset>,
    pub next: Offset,
    pub records: usize,
}

impl Client<'_> {
    fn log(&self) -> std::cell::RefMut<'_, Log> {
        self.partition.log.borrow_mut()
    }

    fn name(&self) -> String {
        self.partition.topic_name.into()
    }

    fn is_gone(&self) -> bool {
        self.partition.existence.get() == Existence::Deleted
    }

    fn has_worked(&self, what: &str, error: ErrorCode) -> Verdict<bool> {
        match self.partition.existence.get() {
            Existence::Exists => self.world.has_worked(what, error),
            Existence::Deleting | Existence::Deleted => Ok(!error.is_error()),
        }
    }

    /// Produces until the partition is gone. An idempotent producer retries what has failed, and
    /// the other kind stops.
    pub async fn produce(self) -> Verdict {
        if self.log().batches.is_empty() && self.log().producer_id.is_none() && !one_in(4) {
            let answer = self.node.call(&InitProducerIdRequest::default()).await;
            if self.has_worked("InitProducerId", answer.error)? {
                let is_new = self.world.producer_ids.borrow_mut().insert(answer.producer_id);
                ensure(is_new, "a producer id was answer out twice")?;
                self.log().producer_id = Some(answer.producer_id);
            }
        }
        let is_idempotent = self.log().producer_id.is_some();
        // Without sequences, a batch may pass one that has failed.
        let most = if is_idempotent || self.world.faults.get().is_none() { IN_FLIGHT } else { 1 };
        let connection = fastrand::usize(..6);
        let mut in_flight = VecDeque::new();
        let repeats = usize::from(is_idempotent && self.can_repeat_last_batch());
        let mut next = self.log().acknowledged.saturating_sub(repeats);
        let mut has_failed = false;
        while !self.is_gone() {
            if in_flight.is_empty() {
                self.exercise_silent_producers().await?;
            }
            while in_flight.len() < fastrand::usize(1..=most) && !has_failed && !self.is_gone() {
                if next == self.log().batches.len() {
                    self.log().invent_batch(self.world);
                }
                let batch = self.log().batches[next].1.to_bytes();
                in_flight.push_back((next, self.append(connection, batch).await));
                next += 1;
            }
            let Some((number, outcome)) = in_flight.pop_front() else { break };
            match outcome.await {
                Ok(offset) => self.note_acknowledgement(number, offset)?,
                Err(error) => {
                    self.check_refusal(error, has_failed)?;
                    has_failed = true;
                }
            }
            if has_failed && in_flight.is_empty() {
                if !is_idempotent {
                    break;
                }
                (next, has_failed) = (self.log().acknowledged, false);
                pause(200).await;
            }
            pause(if one_in(12) { 700 } else { 2 }).await;
        }
        Ok(())
    }

    /// Whether the last acknowledged batch is still among those that a retry can name.
    fn can_repeat_last_batch(&self) -> bool {
        let log = self.log();
        log.batches.len() < log.acknowledged + IN_FLIGHT
    }

    pub async fn append(
        &self,
        connection: usize,
        batch: Bytes,
    ) -> impl Future<Output = Result<Offset, ErrorCode>> + use<> {
        let request = requests::produce(self.partition.topic_name, self.partition.index, batch);
        let answer = self.node.send(connection, &request).await;
        async {
            let ProducedPartition { error, base_offset, .. } =
                answer.await.topics.remove(0).partitions.remove(0);
            if error.is_error() { Err(error) } else { Ok(base_offset) }
        }
    }

    fn note_acknowledgement(&self, number: usize, offset: Offset) -> Verdict {
        let log = &mut *self.log();
        let (base, batch) = &log.batches[number];
        ensure(offset == *base, "a batch was repeated or reordered")?;
        log.promised = log.promised.max(*base + batch.header.record_count.into());
        log.acknowledged = log.acknowledged.max(number + 1);
        Ok(())
    }

    pub fn check_refusal(&self, error: ErrorCode, follows_another: bool) -> Verdict {
        let is_retriable = error == ErrorCode::KAFKA_STORAGE_ERROR
            || (follows_another && error == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        let is_excused = is_retriable && !self.world.faults.get().is_none();
        let is_deleted = self.partition.existence.get() != Existence::Exists;
        ensure(is_excused || is_deleted, format_args!("Produce failed with {error}"))
    }

    pub async fn consume(self) -> Verdict {
        let mut next = self.log().start;
        while !self.is_gone() {
            pause(150).await;
            if one_in(5) {
                let Log { start, promised, .. } = *self.log();
                next = Offset(fastrand::i64(start.0..=promised.0));
                self.look_up_a_time().await?;
            }
            let read = self.read(next, fastrand::i32(0..20_000), fastrand::i32(0..30)).await?;
            next = read.map_or(next, |read| read.next);
        }
        Ok(())
    }

    /// Fetches once, and checks what comes back. Returns `None` after a failure that the faults
    /// excuse.
    pub async fn read(
        &self,
        from: Offset,
        max_bytes: i32,
        max_wait_ms: i32,
    ) -> Verdict<Option<FetchSummary>> {
        let Log { start, promised, .. } = *self.log();
        let request =
            requests::fetch(self.partition.topic_id, self.partition.index, from, max_bytes);
        let request = FetchRequest { max_wait_ms, ..request };
        let found = self.node.call(&request).await.topics.remove(0).partitions.remove(0);
        if found.error == ErrorCode::OFFSET_OUT_OF_RANGE {
            let Some(bounds) = self.bounds().await? else { return Ok(None) };
            ensure(from < bounds.start, "a live offset was refused")?;
            return Ok(Some(FetchSummary { next: bounds.start, bounds, records: 0 }));
        } else if !self.has_worked("Fetch", found.error)? {
            return Ok(None);
        }
        let bounds = found.log_start_offset..found.high_watermark;
        self.log().check_bounds(self.world, start..promised, bounds.clone())?;
        let (next, records) =
            self.log().check_batches(self.world, from, &found.records.0.concat())?;
        ensure(next <= bounds.end.max(from), "a record was shown before it was durable")?;
        Ok(Some(FetchSummary { bounds, next, records }))
    }

    /// Reads the whole log, and returns the number of records, or `None` after an excused failure.
    pub async fn read_all(&self) -> Verdict<Option<usize>> {
        let mut next = self.log().start;
        let mut records = 0;
        let mut idle_reads = 0;
        while let Some(read) = self.read(next, 1 << 20, 0).await? {
            idle_reads = if read.next == next { idle_reads + 1 } else { 0 };
            next = read.next;
            records += read.records;
            if next >= read.bounds.end {
                return Ok(Some(records));
            }
            ensure(idle_reads < 100, "a consumer cannot get to the end")?;
            pause(idle_reads).await;
        }
        Ok(None)
    }

    pub async fn bounds(&self) -> Verdict<Option<Range<Offset>>> {
        let Log { start, promised, .. } = *self.log();
        let (Some(first), Some(last)) =
            (self.list_offset(EARLIEST).await?, self.list_offset(LATEST).await?)
        else {
            return Ok(None);
        };
        self.log().check_bounds(self.world, start..promised, first.offset..last.offset)?;
        Ok(Some(first.offset..last.offset))
    }

    async fn look_up_a_time(&self) -> Verdict {
        let end = self.log().promised;
        let Some(time) = self.log().some_timestamp() else { return Ok(()) };
        let (Some(found), Some(bounds)) = (self.list_offset(time).await?, self.bounds().await?)
        else {
            return Ok(());
        };
        let found = (found.offset >= Offset(0)).then_some((found.timestamp, found.offset));
        self.log().check_look_up(self.world, time, bounds.start..end, found)
    }

    async fn list_offset(&self, timestamp: Timestamp) -> Verdict<Option<ListedOffset>> {
        let index = self.partition.index;
        let partitions = vec![ListOffsetsPartition { index, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: self.name(), partitions }];
        let mut answer = self.node.call(&ListOffsetsRequest { topics, ..Default::default() }).await;
        let found = answer.topics.remove(0).partitions.remove(0);
        // ListOffsets goes by name, so after a deletion it may describe a new topic of the same
        // name.
        Ok((self.has_worked("ListOffsets", found.error)? && !self.is_gone()).then_some(found))
    }

    pub async fn delete_some_records(&self) -> Verdict {
        let offset = {
            let mut log = self.log();
            let offset = Offset(fastrand::i64(0..=log.promised.0));
            log.asked_to_delete = log.asked_to_delete.max(offset);
            offset
        };
        let request =
            requests::delete_records(self.partition.topic_name, self.partition.index, offset);
        let mut answer = self.node.call(&request).await;
        let TrimmedPartition { log_start, error, .. } =
            answer.topics.remove(0).partitions.remove(0);
        if error != ErrorCode::POLICY_VIOLATION && self.has_worked("DeleteRecords", error)? {
            ensure(log_start >= offset, "the log start stayed")?;
            let Log { promised, .. } = *self.log();
            self.log().check_bounds(self.world, offset..promised, log_start..promised)?;
        }
        Ok(())
    }

    /// Commits offsets until the partition is gone. A commit names its topic, so it holds `name` to
    /// keep a new topic from taking that name meanwhile.
    pub async fn commit(self, name: &RwLock<()>) -> Verdict {
        loop {
            pause(if one_in(4) { 1500 } else { 60 }).await;
            let _name = name.read().await;
            let offset = Offset(self.world.next_serial());
            if self.is_gone() {
                return Ok(());
            }
            self.log().commits.push(Some(offset.0));
            let index = self.partition.index;
            let partitions = vec![PartitionCommit { index, offset, ..Default::default() }];
            let topics = vec![TopicCommit { name: self.name(), partitions }];
            let request = OffsetCommitRequest { group: self.group(), topics, ..Default::default() };
            let answer = self.node.call(&request).await;
            if self.has_worked("OffsetCommit", answer.topics[0].partitions[0].error)? {
                self.log().commits = vec![Some(offset.0)];
            }
            if one_in(8) {
                self.check_commit().await?;
            }
        }
    }

    pub async fn check_commit(&self) -> Verdict {
        let request = requests::offset_fetch(&self.group(), &self.name(), self.partition.index);
        let answer = self.node.call(&request).await.groups.remove(0);
        if self.has_worked("OffsetFetch", answer.error)?
            && self.partition.existence.get() == Existence::Exists
        {
            let found = Some(answer.topics[0].partitions[0].offset.0).filter(|offset| *offset >= 0);
            let possible = std::mem::replace(&mut self.log().commits, vec![found]);
            let why = format_args!("the commit is {found:?}, and not one of {possible:?}");
            ensure(possible.is_empty() || possible.contains(&found), why)?;
        }
        Ok(())
    }

    /// Checks the committed offset, and every record of the log.
    pub async fn check_all(&self) -> Verdict {
        self.check_commit().await.and(self.read_all().await.map(drop))
    }

    fn group(&self) -> String {
        format!("g{}", self.partition.index)
    }
}
