//! The script of one topic's partitions and their records.

use sapwood::unstable::messages::*;
use sapwood::unstable::{Offset, Timestamp, Uuid};

use super::timer::Timer;
use crate::{Result, session};

const TIMEOUT_MS: i32 = 60_000;

pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
}

impl Topic {
    /// The list that has `item` of each partition.
    pub fn each<T>(&self, item: impl Fn(i32) -> T) -> Vec<T> {
        (0..self.partitions).map(item).collect()
    }

    /// The list of topics that names all of its partitions.
    pub fn whole(&self) -> Vec<TopicPartitions> {
        vec![TopicPartitions { name: self.name.clone(), partitions: self.each(|index| index) }]
    }
}

/// Writes two records to each partition. The first waits for the partition's files to be made.
pub async fn fill(timer: &mut Timer, topic: &Topic) -> Result<()> {
    let batch = session::batch(&[None], 100);
    let partitions = topic.each(|index| ProducePartition { index, records: Some(batch.clone()) });
    let topics = vec![ProduceTopic { name: topic.name.clone(), id: topic.id, partitions }];
    let request = ProduceRequest { acks: -1, timeout_ms: TIMEOUT_MS, topics, ..Default::default() };
    timer.time_as(", first", request.clone()).await?;
    timer.time(request).await.map(drop)
}

pub async fn run(timer: &mut Timer, topic: &Topic) -> Result<()> {
    let name = || topic.name.clone();
    let partitions =
        topic.each(|index| FetchPartition { index, max_bytes: 1 << 20, ..Default::default() });
    let topics = vec![FetchTopic { name: name(), id: topic.id, partitions }];
    timer.time(FetchRequest { topics, ..Default::default() }).await?;
    for (remark, timestamp) in [(", latest", LATEST), (", by time", Timestamp(1))] {
        let partitions =
            topic.each(|index| ListOffsetsPartition { index, timestamp, ..Default::default() });
        let topics = vec![ListOffsetsTopic { name: name(), partitions }];
        timer
            .time_as(
                remark,
                ListOffsetsRequest { topics, timeout_ms: TIMEOUT_MS, ..Default::default() },
            )
            .await?;
    }
    let partitions = topic.each(|index| EpochQuery { index, ..Default::default() });
    let topics = vec![EpochQueryTopic { name: name(), partitions }];
    timer.time(OffsetForLeaderEpochRequest { topics, ..Default::default() }).await?;
    timer.time(DescribeProducersRequest { topics: topic.whole() }).await?;
    timer.time(DescribeLogDirsRequest { topics: Some(topic.whole()) }).await?;
    let topics = Some(topic.whole());
    timer.time(ListPartitionReassignmentsRequest { topics, timeout_ms: TIMEOUT_MS }).await?;
    let partitions = topic.each(|index| PartitionToTrim { index, offset: Offset(1) });
    let topics = vec![TopicToTrim { name: name(), partitions }];
    timer.time(DeleteRecordsRequest { topics, timeout_ms: TIMEOUT_MS }).await.map(drop)
}
