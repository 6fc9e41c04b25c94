//! Reads the partitions of a topic that it is given.

use std::collections::VecDeque;

use super::committed::{Received, batches_of};
use super::leaders::Leaders;
use super::{ClientError, Offsets};
use crate::base::{Offset, Timestamp};
use crate::client::Cluster;
use crate::kafka::format::batch;
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::record::{self, Record};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::offsets::{EARLIEST, LATEST};
use crate::kafka::protocol::messages::partitions::TopicPartitions;

const MAX_WAIT_MS: i32 = 500;
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 32 << 20;
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// A fetch may expand to far more than its size, so it is handed over in parts.
const POLL_BYTES: usize = 1 << 20;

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
    /// The next offset of each partition.
    positions: Offsets,
    /// Where each stops, if they do.
    ends: Option<Offsets>,
    /// Batches that are yet to be visited, with their partitions.
    fetched: VecDeque<(i32, Received)>,
    decompressor: Decompressor,
}

impl Consumer {
    /// With `stop_at_end`, it reads only what a partition holds when it is assigned.
    pub async fn connect(
        cluster: Cluster,
        topic: String,
        start: Start,
        stop_at_end: bool,
    ) -> Result<Self, ClientError> {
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

    /// For a consumer without a group: one partition, or all.
    pub async fn choose(&mut self, partition: Option<i32>) -> Result<(), ClientError> {
        partition.map_or(Ok(()), |index| self.leaders.check_partition(index))?;
        let indexes: Vec<_> = match partition {
            Some(index) => vec![index],
            None => (0..self.leaders.partition_count()).collect(),
        };
        self.assign(&indexes, &Offsets::new()).await
    }

    /// Reads these partitions and no others. Those in `resume` go on from there, or from the nearest
    /// offset that the log still has.
    pub async fn assign(&mut self, indexes: &[i32], resume: &Offsets) -> Result<(), ClientError> {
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

    /// Past the records visited, and past any markers and gaps that follow them.
    pub fn positions(&self) -> &Offsets {
        &self.positions
    }

    /// Visits some records, with their partitions and offsets, after one fetch at most. Gives `false`
    /// if there is nothing left to read.
    pub async fn poll(
        &mut self,
        mut visit: impl FnMut(i32, Offset, Record<'_>),
    ) -> Result<bool, ClientError> {
        if self.fetched.is_empty() {
            let mut unfinished = self.positions.clone();
            unfinished.retain(|index, next| *next < self.end_of(*index));
            match (unfinished.is_empty(), &self.ends) {
                (true, Some(_)) => return Ok(false),
                // A member of a group may have been given no partitions.
                (true, None) => std::future::pending().await,
                (false, _) => self.fetch_batches(&unfinished).await?,
            }
        }
        let mut visited_bytes = 0;
        while visited_bytes < POLL_BYTES
            && let Some((index, Received { header, bytes, is_data })) = self.fetched.pop_front()
        {
            let end = self.end_of(index);
            let Some(next) = self.positions.get_mut(&index) else { continue };
            let intact = batch::crc_matches(&header, &bytes).then_some(&bytes);
            let plain = intact.and_then(|it| batch::expand(&header, it, &mut self.decompressor));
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

    async fn fetch_batches(&mut self, positions: &Offsets) -> Result<(), ClientError> {
        for answer in self.leaders.retry(async |leaders| fetch(leaders, positions).await).await? {
            self.fetched.extend(batches_of(&answer).into_iter().map(|it| (answer.index, it)));
        }
        Ok(())
    }
}

async fn list_offsets(
    leaders: &mut Leaders,
    indexes: &[i32],
    timestamp: Timestamp,
) -> Result<Offsets, ClientError> {
    let attempt = async |leaders: &mut Leaders| {
        let mut offsets = Offsets::new();
        for (broker, partitions) in leaders.group(indexes.iter().copied()) {
            let led = TopicPartitions { name: leaders.topic.clone(), partitions };
            leaders.brokers.list_offsets(&broker, &led, timestamp, &mut offsets).await?;
        }
        Ok(offsets)
    };
    leaders.retry(attempt).await
}

async fn fetch(
    leaders: &mut Leaders,
    positions: &Offsets,
) -> Result<Vec<FetchedPartition>, ClientError> {
    let (groups, mut answers) = (leaders.group(positions.keys().copied()), Vec::new());
    for (broker, indexes) in &groups {
        let partitions = indexes.iter().map(|&index| FetchPartition {
            index,
            offset: positions[&index],
            max_bytes: PARTITION_BYTES,
            ..Default::default()
        });
        let (name, id) = (leaders.topic.clone(), leaders.topic_id);
        let request = FetchRequest {
            max_wait_ms: MAX_WAIT_MS / groups.len() as i32,
            min_bytes: 1,
            isolation_level: leaders.brokers.isolation_level,
            max_bytes: FETCH_BYTES,
            topics: vec![FetchTopic { name, id, partitions: partitions.collect() }],
            ..Default::default()
        };
        let response = leaders.brokers.call(broker, &request).await?;
        ClientError::check(response.error, None, || "a fetch".into())?;
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            let index = answer.index;
            if let (ErrorCode::OFFSET_OUT_OF_RANGE, Some(&offset)) =
                (answer.error, positions.get(&index))
            {
                return Err(ClientError::Overtaken { index, offset });
            }
            ClientError::check(answer.error, None, || format!("partition {index}"))?;
            answers.push(answer);
        }
    }
    Ok(answers)
}
