//! A consumer that reads the partitions of one topic that it is assigned. It knows nothing of
//! groups.

use std::collections::VecDeque;
use std::iter;

use super::fetch::{FetchedBatch, batches_of, fetch_request};
use super::leaders::Leaders;
use super::{ClientError, Cluster, Offsets, Result};
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch;
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::record::{self, Record};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::list_offsets::{EARLIEST, LATEST};
use crate::kafka::protocol::messages::partitions::TopicPartitions;

const MAX_WAIT_MS: i32 = 500;
const PARTITION_BYTES: i32 = 1 << 20;
/// The largest that one batch may be once it is decompressed.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// A fetch may decompress to far more than its size, so a poll stops after about this many bytes.
const POLL_BYTES: usize = 1 << 20;

/// Where to start in a partition that has no offset to resume from.
#[derive(Clone, Copy)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    Time(Timestamp),
}

pub struct Consumer {
    leaders: Leaders,
    start: Start,
    /// The next offset to read in each assigned partition.
    positions: Offsets,
    /// The offset at which each partition stops, or `None` if the consumer waits for more.
    ends: Option<Offsets>,
    /// Batches that have been fetched but not yet visited, each with its partition.
    fetched: VecDeque<(i32, FetchedBatch)>,
    decompressor: Decompressor,
}

impl Consumer {
    /// Finds the topic's leaders. With `stop_at_end`, the consumer reads only what a partition
    /// holds at the time when it is assigned.
    pub async fn connect(
        cluster: Cluster,
        topic: String,
        start: Start,
        stop_at_end: bool,
    ) -> Result<Self> {
        Ok(Self {
            leaders: Leaders::find(cluster, topic, false).await?,
            start,
            positions: Offsets::new(),
            ends: stop_at_end.then(Offsets::new),
            fetched: VecDeque::new(),
            decompressor: Decompressor::new(MAX_EXPANDED_BYTES),
        })
    }

    /// Leaves out aborted records, and takes a log to end at its first open transaction.
    pub fn read_committed(&mut self) {
        self.leaders.brokers.isolation_level = READ_COMMITTED;
    }

    /// Assigns one partition, or all of them if that is `None`. This is for a consumer without a
    /// group.
    pub async fn assign_one_or_all(&mut self, partition: Option<i32>) -> Result<()> {
        let indexes: Vec<_> = match partition {
            Some(index) => self.leaders.check_partition(index).map(|()| vec![index])?,
            None => (0..self.leaders.partition_count()).collect(),
        };
        self.assign(&indexes, &Offsets::new()).await
    }

    /// Replaces the assignment. A partition in `resume` goes on from that offset, or from the
    /// nearest one that the log still has. The others begin at the consumer's `Start`.
    pub async fn assign(&mut self, indexes: &[i32], resume: &Offsets) -> Result<()> {
        let leaders = &mut self.leaders;
        for &index in indexes {
            leaders.await_partition(index).await?;
        }
        let firsts = list_offsets(leaders, indexes, EARLIEST).await?;
        let ends = list_offsets(leaders, indexes, LATEST).await?;
        let at_time = match self.start {
            Start::Time(time) => list_offsets(leaders, indexes, time).await?,
            _ => Offsets::new(),
        };
        self.fetched.clear();
        self.positions.clear();
        for (&index, &end) in &ends {
            let first = firsts.get(&index).map_or(end, |first| end.min(*first));
            let position = match (resume.get(&index), self.start) {
                (Some(&offset), _) => offset.clamp(first, end),
                (None, Start::Beginning) => first,
                (None, Start::End) => end,
                (None, Start::Time(_)) => at_time.get(&index).copied().unwrap_or(end),
                (None, Start::Offset(offset)) if (first..=end).contains(&offset) => offset,
                (None, Start::Offset(offset)) => {
                    return Err(ClientError::OutOfRange { index, offset, range: first..=end });
                }
            };
            self.positions.insert(index, position);
        }
        self.ends = self.ends.is_some().then_some(ends);
        Ok(())
    }

    /// The next offset of each partition. It is past the records visited, and past any markers and
    /// gaps that follow them.
    pub fn positions(&self) -> &Offsets {
        &self.positions
    }

    /// Calls `visit` with the partition, offset and content of some records, after one fetch at
    /// most. Returns `false` once every partition has reached its end.
    pub async fn poll(&mut self, mut visit: impl FnMut(i32, Offset, Record<'_>)) -> Result<bool> {
        if self.fetched.is_empty() {
            let mut unfinished = self.positions.clone();
            unfinished.retain(|index, next| *next < self.end_of(*index));
            if unfinished.is_empty() {
                // Without an end to stop at, this is a group's member that was given no partitions.
                return if self.ends.is_some() { Ok(false) } else { std::future::pending().await };
            }
            let fetching = async |leaders: &mut Leaders| fetch(leaders, &unfinished).await;
            for answer in self.leaders.retry(fetching).await? {
                self.fetched.extend(iter::repeat(answer.index).zip(batches_of(&answer)));
            }
        }
        let mut visited_bytes = 0;
        while visited_bytes < POLL_BYTES
            && let Some((index, FetchedBatch { header, bytes, is_data })) = self.fetched.pop_front()
        {
            let end = self.end_of(index);
            let Some(next) = self.positions.get_mut(&index) else { continue };
            let intact = batch::crc_matches(&header, &bytes).then_some(&bytes);
            let plain =
                intact.and_then(|bytes| batch::expand(&header, bytes, &mut self.decompressor));
            let plain = plain.ok_or(ClientError::BadBatch { index, offset: header.base_offset })?;
            for record in record::iter(plain).filter(|_| is_data) {
                let offset = header.offset_of(&record);
                if (*next..end).contains(&offset) {
                    visit(index, offset, record);
                }
            }
            *next = header.last_offset().next().min(end).max(*next);
            visited_bytes += plain.len();
        }
        Ok(true)
    }

    fn end_of(&self, index: i32) -> Offset {
        self.ends.as_ref().and_then(|ends| ends.get(&index)).copied().unwrap_or(Offset::MAX)
    }
}

/// Sends ListOffsets to the leaders of these partitions, with retries.
async fn list_offsets(
    leaders: &mut Leaders,
    indexes: &[i32],
    timestamp: Timestamp,
) -> Result<Offsets> {
    let attempt = async |leaders: &mut Leaders| {
        let mut offsets = Offsets::new();
        for (broker, partitions) in leaders.by_leader(indexes.iter().copied()) {
            let led = TopicPartitions { name: leaders.topic.clone(), partitions };
            leaders.brokers.list_offsets(&broker, &led, timestamp, &mut offsets).await?;
        }
        Ok(offsets)
    };
    leaders.retry(attempt).await
}

/// Sends one Fetch to each leader. An error in any partition fails them all.
async fn fetch(leaders: &mut Leaders, positions: &Offsets) -> Result<Vec<FetchedPartition>> {
    let by_leader = leaders.by_leader(positions.keys().copied());
    let mut answers = Vec::new();
    for (broker, indexes) in &by_leader {
        let offsets = indexes.iter().map(|index| (*index, positions[index]));
        let request = FetchRequest {
            // The brokers are asked in turn, so they share the wait.
            max_wait_ms: MAX_WAIT_MS / by_leader.len() as i32,
            min_bytes: 1,
            isolation_level: leaders.brokers.isolation_level,
            ..fetch_request(&leaders.topic, leaders.topic_id, offsets, PARTITION_BYTES)
        };
        let response = leaders.brokers.call(broker, &request).await?;
        ClientError::check(response.error, None, || "a fetch".into())?;
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            let index = answer.index;
            if answer.error == ErrorCode::OFFSET_OUT_OF_RANGE
                && let Some(&offset) = positions.get(&index)
            {
                return Err(ClientError::OffsetDeleted { index, offset });
            }
            ClientError::check(answer.error, None, || format!("partition {index}"))?;
            answers.push(answer);
        }
    }
    Ok(answers)
}
