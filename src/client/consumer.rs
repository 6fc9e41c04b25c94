//! Reads a topic's partitions without a group.

use std::collections::BTreeMap;

use super::ClientError;
use super::leaders::Leaders;
use crate::config::Endpoint;
use crate::format::batch;
use crate::format::compression::Decompressor;
use crate::format::record::{self, Record};
use crate::format::{Offset, Timestamp};
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::offsets::*;

const MAX_WAIT_MS: i32 = 500;
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 32 << 20;
const MAX_EXPANDED_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    Time(Timestamp),
}

pub struct Consumer {
    leaders: Leaders,
    /// The next offset of each partition that is still being read.
    positions: BTreeMap<i32, Offset>,
    /// Where each stops, if it does.
    ends: BTreeMap<i32, Offset>,
    decompressor: Decompressor,
}

impl Consumer {
    /// With `stop_at_end`, it reads only what is there now.
    pub async fn connect(
        bootstrap: Vec<Endpoint>,
        topic: String,
        partition: Option<i32>,
        start: Start,
        stop_at_end: bool,
    ) -> Result<Self, ClientError> {
        let mut leaders = Leaders::find(bootstrap, topic, false).await?;
        partition.map_or(Ok(()), |index| leaders.check_partition(index))?;
        let indexes: Vec<_> = match partition {
            Some(index) => vec![index],
            None => (0..leaders.partition_count()).collect(),
        };
        let mut ends = list_offsets(&mut leaders, &indexes, LATEST).await?;
        let mut positions = ends.clone();
        match start {
            Start::End => {}
            Start::Beginning => positions = list_offsets(&mut leaders, &indexes, EARLIEST).await?,
            Start::Time(time) => {
                positions.extend(list_offsets(&mut leaders, &indexes, time).await?)
            }
            Start::Offset(offset) => {
                for (index, first) in list_offsets(&mut leaders, &indexes, EARLIEST).await? {
                    let range = first..=positions.insert(index, offset).unwrap_or(first);
                    if !range.contains(&offset) {
                        return Err(ClientError::OutOfRange { index, offset, range });
                    }
                }
            }
        }
        ends.retain(|_, _| stop_at_end);
        Ok(Self { leaders, positions, ends, decompressor: Decompressor::new(MAX_EXPANDED_BYTES) })
    }

    /// Fetches once and visits what came. Gives `false` if there is nothing left to read.
    pub async fn poll(&mut self, mut visit: impl FnMut(Record<'_>)) -> Result<bool, ClientError> {
        self.positions.retain(|index, next| self.ends.get(index).is_none_or(|end| *next < *end));
        let positions = &self.positions;
        for answer in self.leaders.retry(async |leaders| fetch(leaders, positions).await).await? {
            let Some(next) = self.positions.get_mut(&answer.index) else { continue };
            let end = self.ends.get(&answer.index).copied().unwrap_or(Offset(i64::MAX));
            for (header, bytes) in answer.records.0.iter().flat_map(|piece| batch::split(piece)) {
                let intact = batch::crc_matches(&header, bytes).then_some(bytes);
                let plain =
                    intact.and_then(|it| batch::expand(&header, it, &mut self.decompressor));
                let (index, offset) = (answer.index, header.base_offset);
                let records = record::iter(plain.ok_or(ClientError::BadBatch { index, offset })?);
                let wanted = |it: &Record<'_>| (*next..end).contains(&header.offset_of(it));
                records.filter(|_| !header.is_control()).filter(wanted).for_each(&mut visit);
                *next = header.last_offset().next().max(*next);
            }
        }
        Ok(!self.positions.is_empty())
    }
}

/// Leaves out the partitions that have no record at or after `timestamp`.
async fn list_offsets(
    leaders: &mut Leaders,
    indexes: &[i32],
    timestamp: Timestamp,
) -> Result<BTreeMap<i32, Offset>, ClientError> {
    let attempt = async |leaders: &mut Leaders| {
        let mut offsets = BTreeMap::new();
        for (broker, indexes) in leaders.group(indexes.iter().copied()) {
            let partition = |index| ListOffsetsPartition { index, timestamp, ..Default::default() };
            let partitions = indexes.into_iter().map(partition).collect();
            let topics = vec![ListOffsetsTopic { name: leaders.topic.clone(), partitions }];
            let request = ListOffsetsRequest { topics, timeout_ms: 20_000, ..Default::default() };
            let response = leaders.brokers.call(&broker, &request).await?;
            for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
                ClientError::check(answer.error, None, || format!("partition {}", answer.index))?;
                offsets.extend((answer.offset.0 >= 0).then_some((answer.index, answer.offset)));
            }
        }
        Ok(offsets)
    };
    leaders.retry(attempt).await
}

async fn fetch(
    leaders: &mut Leaders,
    positions: &BTreeMap<i32, Offset>,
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
            max_bytes: FETCH_BYTES,
            topics: vec![FetchTopic { name, id, partitions: partitions.collect() }],
            ..Default::default()
        };
        let response = leaders.brokers.call(broker, &request).await?;
        ClientError::check(response.error, None, || "a fetch".into())?;
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            ClientError::check(answer.error, None, || format!("partition {}", answer.index))?;
            answers.push(answer);
        }
    }
    Ok(answers)
}
