//! An idempotent producer for one topic: a retry never repeats or reorders a record.
//!
//! [`Producer::push`] encodes a record into its partition's `Queue`. While one of the asynchronous
//! methods is awaited, the producer sends the queues' batches over its `Links`, and gives the
//! answers back to the queues. There is no timer: a leader with nothing in flight gets what there
//! is at once, and batches grow while it is busy.
//!
//! Each record comes with the number of its input line, so that a failure can say what was written.

mod incomplete;
mod links;
mod pending;
mod queue;
mod request;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::future::ready;

use futures_util::FutureExt;

use self::incomplete::Incomplete;
use self::links::Links;
use self::pending::{LINE_BYTES, size_of_record};
use self::queue::{Answer, Limits, MAX_IN_FLIGHT, Queue, Setback};
pub use self::request::produce_request;
use self::request::{compressed_request, explain};
use super::brokers::Target;
use super::leaders::Leaders;
use super::routes::Routes;
use super::{ClientError, Cluster, Result};
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::kafka::format::batch;
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::messages::configs::{ConfigQuery, DescribeConfigsRequest, resource};
use crate::kafka::protocol::messages::transactions::InitProducerIdRequest;

/// The size of a full batch. It is a little under the default `max.message.bytes`.
const BATCH_BYTES: usize = 1_000_000;
/// A request takes no further batch once it has this many bytes.
const REQUEST_BYTES: usize = 4 << 20;
/// A request with fewer bytes waits for more records while its leader is busy.
const WORTH_SENDING_BYTES: usize = BATCH_BYTES / 2;
/// The most that waits to be acknowledged, as Java's default `buffer.memory`.
const BUFFER_BYTES: usize = 32 << 20;
const MURMUR2_SEED: u32 = 0x9747_b28c;

/// A record to write.
pub struct Message<'a> {
    /// The number of its input line. It rises from each message to the next, from 1.
    pub line: u64,
    /// `None` leaves the choice to the producer.
    pub partition: Option<i32>,
    pub timestamp: Timestamp,
    /// Its key, value and headers.
    pub record: Record<'a>,
}

pub struct Producer {
    routes: Routes,
    codec: Codec,
    /// The id and the epoch with which each partition starts.
    identity: batch::Producer,
    /// A queue for each partition.
    queues: Vec<Queue>,
    /// The partition for records without a key. It moves on with each batch.
    sticky: i32,
    limits: Limits,
    /// The earliest line that has failed, and why.
    failure: Option<(u64, String)>,
    /// The first line whose timestamp the broker must not replace.
    first_timed_line: u64,
    buffered_bytes: usize,
    /// The size of the largest record so far, or of a full batch.
    largest_bytes: usize,
    /// Whether no input is taken until all has been answered. That follows a record that may well
    /// fail, such as the largest so far, so that nothing after it is written if it does.
    is_on_trial: bool,
    links: Links,
    notices: Vec<String>,
}

impl Producer {
    /// Finds the topic's leaders and gets a producer id. A missing topic is created, if the broker
    /// allows that.
    pub async fn connect(cluster: Cluster, topic: String, codec: Codec) -> Result<Self> {
        let mut leaders = Leaders::find(cluster, topic, true).await?;
        let request = InitProducerIdRequest::default();
        let init_producer_id = leaders.brokers.ask(Target::Any, &request, |answer| {
            ClientError::check(answer.error, None, || "a producer id".into())?;
            Ok((answer.producer_id, answer.producer_epoch))
        });
        let (id, epoch) = init_producer_id.await?;
        let routes = Routes::new(leaders);
        let mut producer = Self {
            codec,
            identity: batch::Producer { id, epoch, base_sequence: 0 },
            queues: Vec::new(),
            sticky: fastrand::i32(0..routes.partition_count()),
            links: Links::new(routes.security.clone()),
            limits: Limits { batch_bytes: BATCH_BYTES, stop_line: u64::MAX, retry: routes.retry },
            routes,
            failure: None,
            first_timed_line: u64::MAX,
            buffered_bytes: 0,
            largest_bytes: BATCH_BYTES,
            is_on_trial: false,
            notices: Vec::new(),
        };
        producer.follow_leaders();
        Ok(producer)
    }

    pub fn partition_count(&self) -> i32 {
        self.queues.len() as i32
    }

    /// Fails unless the topic has this partition. It looks again first, since topics can grow.
    pub async fn check_partition(&mut self, index: i32) -> Result<()> {
        if index >= self.partition_count() {
            self.routes.mark_due();
            let refreshed = self.routes.refreshed().await;
            // Queues may have been waiting for this look-up, and must go on even if it has failed.
            self.follow_leaders();
            refreshed?;
        }
        self.routes.check_partition(index)
    }

    /// The topic's settings. There are none if the broker will not tell them, since a user may have
    /// the right to write and no other.
    pub async fn topic_settings(&mut self, keys: &[&str]) -> HashMap<String, String> {
        let name = self.routes.topic.clone();
        let keys = Some(keys.iter().map(ToString::to_string).collect());
        let resources = vec![ConfigQuery { resource_type: resource::TOPIC, name, keys }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let response = self.routes.call_any(&request).await.unwrap_or_default();
        let settings = response.resources.into_iter().flat_map(|resource| resource.configs);
        settings.filter_map(|setting| Some((setting.name, setting.value?))).collect()
    }

    /// Whether [`Self::push`] may be called.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.buffered_bytes < BUFFER_BYTES && !self.is_on_trial && !self.has_failed()
    }

    /// Whether a line cannot be written. [`Self::finish`] then says why.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Makes it a failure if the broker puts its own time on this line or a later one.
    pub fn keep_timestamps_from(&mut self, line: u64) {
        self.first_timed_line = line;
    }

    /// Says why a topic replaces the timestamps of lines, and what to do about it.
    pub fn explain_append_time(&self) -> String {
        let topic = &self.routes.topic;
        format!(
            "topic {topic:?} has LogAppendTime; run `sapwood topic alter {topic} --config message.timestamp.type=CreateTime`, or pass --ignore timestamp"
        )
    }

    /// Takes no message after the next one until that has been answered.
    pub fn try_next_alone(&mut self) {
        self.is_on_trial = true;
    }

    /// Takes what the user should be told.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Adds a message to its partition's batch. A partition that it names must exist.
    #[inline]
    pub fn push(&mut self, Message { line, partition, timestamp, record }: Message<'_>) {
        let index = match (partition, record.key) {
            (Some(index), _) => index,
            (None, Some(key)) => partition_of(key, self.partition_count()),
            (None, None) => self.sticky_partition(&record),
        };
        self.queues[index as usize].push(line, timestamp, record, self.limits);
        let size = size_of_record(&record);
        self.buffered_bytes += size + LINE_BYTES;
        if size > self.largest_bytes {
            self.largest_bytes = size;
            self.is_on_trial = true;
        }
    }

    /// Writes no line from this one on, if it can still be helped. `problem` says why, and names
    /// the line. Of several problems, that of the earliest line is reported.
    pub fn stop_at(&mut self, line: u64, problem: String) {
        self.limits.stop_line = self.limits.stop_line.min(line);
        self.note_failure(line, problem);
    }

    /// Sends what is due, and deals with one answer. Nothing is lost if the future is dropped.
    pub async fn work(&mut self) {
        self.send_batches(WORTH_SENDING_BYTES);
        if !self.has_failed() {
            self.handle_event().await;
        }
    }

    /// Waits until there is room, or the producer has failed.
    pub async fn make_room(&mut self) {
        loop {
            self.send_batches(0);
            if self.has_room() || self.has_failed() {
                return;
            }
            self.handle_event().await;
        }
    }

    /// Waits until every message is written, or else every one before the first that cannot be.
    pub async fn finish(&mut self) -> Result<(), Incomplete> {
        self.queues.iter_mut().for_each(Queue::close);
        loop {
            self.send_batches(0);
            if self.queues.iter().all(|queue| queue.is_settled(self.limits)) {
                break;
            }
            self.handle_event().await;
        }
        let Some((line, problem)) = self.failure.clone() else { return Ok(()) };
        Err(Incomplete::new(line, problem, &self.queues))
    }

    fn note_failure(&mut self, line: u64, problem: String) {
        if self.failure.as_ref().is_none_or(|(earliest, _)| line < *earliest) {
            self.failure = Some((line, problem));
        }
    }

    /// Stays with one partition until its batch is full or sent, and then takes the next that works.
    #[inline]
    fn sticky_partition(&mut self, record: &Record<'_>) -> i32 {
        if !self.queues[self.sticky as usize].has_room_for(record, self.limits) {
            let count = self.partition_count();
            let works = |index: &i32| {
                self.routes.leader(*index).is_some() && !self.queues[*index as usize].is_failing()
            };
            let mut others = (1..=count).map(|step| (self.sticky + step) % count);
            self.sticky = others.find(works).unwrap_or(self.sticky);
        }
        self.sticky
    }

    /// Fills each leader's window. A busy leader is sent no request of under `least_bytes`.
    fn send_batches(&mut self, least_bytes: usize) {
        let mut by_leader = HashMap::<Endpoint, Vec<i32>>::new();
        for index in 0..self.partition_count() {
            let leader = self.routes.leader(index).map(|leader| &leader.endpoint);
            let queue = &mut self.queues[index as usize];
            if queue.next(leader, self.limits).is_none() {
                continue;
            }
            if let Some(leader) = leader {
                by_leader.entry(leader.clone()).or_default().push(index);
            } else {
                let error = ClientError::no_leader(format!("partition {index}"));
                let setback = queue.fail(error, self.limits);
                self.handle_setback(index, setback);
            }
        }
        for (leader, indexes) in by_leader {
            while let Some(chosen) = self.choose_batches(&leader, &indexes, least_bytes) {
                self.send_request(&leader, chosen);
            }
        }
    }

    /// Chooses among these partitions for the next request to their leader, if one is due. The
    /// oldest lines go first, so that no partition starves.
    fn choose_batches(
        &self,
        leader: &Endpoint,
        indexes: &[i32],
        least_bytes: usize,
    ) -> Option<Vec<i32>> {
        let in_flight = self.links.unanswered(leader);
        if in_flight >= MAX_IN_FLIGHT {
            return None;
        }
        let next = |&index: &i32| {
            Some((self.queues[index as usize].next(Some(leader), self.limits)?, index))
        };
        let mut batches: Vec<_> = indexes.iter().filter_map(next).collect();
        batches.sort_unstable();
        let mut chosen = Vec::new();
        let mut bytes = 0;
        for ((_line, size), index) in batches {
            if bytes < REQUEST_BYTES {
                chosen.push(index);
                bytes += size;
            }
        }
        let is_due = in_flight == 0 || bytes >= least_bytes.min(self.limits.batch_bytes / 2);
        (is_due && !chosen.is_empty()).then_some(chosen)
    }

    fn send_request(&mut self, leader: &Endpoint, indexes: Vec<i32>) {
        let Self { queues, limits, routes, .. } = self;
        let request = if self.codec == Codec::None {
            let seal = |&index: &i32| (index, queues[index as usize].send(leader, *limits).seal());
            ready(produce_request(&routes.topic, indexes.iter().map(seal))).boxed_local()
        } else {
            let take = |&index: &i32| (index, queues[index as usize].send(leader, *limits).clone());
            compressed_request(routes.topic.clone(), indexes.iter().map(take).collect(), self.codec)
        };
        self.links.send(leader, indexes, request);
    }

    /// Waits for a response, a broken connection or news of the leaders.
    async fn handle_event(&mut self) {
        tokio::select! {
            answers = self.links.next_answers() => self.handle_answers(answers),
            // If the leaders cannot be had, the old ones are tried, and their errors tell why.
            _ = self.routes.refreshed() => self.follow_leaders(),
        }
        self.buffered_bytes = self.queues.iter().map(Queue::memory_bytes).sum();
        self.is_on_trial &= self.buffered_bytes > 0;
    }

    fn follow_leaders(&mut self) {
        let count = self.routes.partition_count() as usize;
        self.queues.resize_with(count.max(self.queues.len()), || Queue::new(self.identity));
        self.queues.iter_mut().for_each(Queue::resume);
    }

    fn handle_answers(&mut self, answers: Vec<(i32, Answer)>) {
        for (index, answer) in answers {
            if let Answer::Written { append_time } = answer {
                self.check_timestamps(index, append_time);
            }
            if let Some(setback) = self.queues[index as usize].answer(answer, self.limits) {
                self.handle_setback(index, setback);
            }
        }
    }

    /// Stops after the batch that has just been acknowledged, if it has lost its timestamps.
    fn check_timestamps(&mut self, index: i32, append_time: Timestamp) {
        let batch = self.queues[index as usize].awaited();
        let line = batch.last_line();
        if line >= self.first_timed_line && batch.is_restamped(append_time) {
            let why = self.explain_append_time();
            self.limits.stop_line = self.limits.stop_line.min(line + 1);
            self.note_failure(
                line,
                format!("line {line} was written with the broker's time, since {why}"),
            );
        }
    }

    fn handle_setback(&mut self, index: i32, setback: Setback) {
        match setback {
            Setback::Retry(error) => self.routes.mark_stale(error),
            Setback::NewEpoch(error) => {
                self.routes.mark_stale(error);
                self.notices.push(format!(
                    "partition {index} no longer has the last records that were written to it, as after a deletion or an unclean election; going on"
                ));
            }
            Setback::Split => {}
            Setback::Shrink { batch_bytes } => {
                self.limits.batch_bytes = self.limits.batch_bytes.min(batch_bytes);
            }
            Setback::GiveUp { line, error } => self.stop_at(line, explain(line, &error)),
        }
    }
}

/// The partition that Kafka's Java client gives a key, so that a key's records stay together
/// whichever client writes them.
fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, MURMUR2_SEED) as i32 & i32::MAX) % partitions
}
