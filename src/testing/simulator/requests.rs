//! Short ways to build the requests that the simulator and the fuzz targets send.

use bytes::Bytes;

use crate::base::{Offset, Uuid};
use crate::kafka::protocol::messages::*;

/// A topic with one replica, for a [`CreateTopicsRequest`].
pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> NewTopic {
    let config = |&(name, value): &(&str, &str)| NewTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let configs = settings.iter().map(config).collect();
    NewTopic { name: name.into(), partitions, replication_factor: 1, configs, assignments: vec![] }
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    CreateTopicsRequest {
        topics: vec![new_topic(name, partitions, settings)],
        ..Default::default()
    }
}

/// A Produce of one batch, with `acks=all`.
pub fn produce(topic: &str, index: i32, batch: Bytes) -> ProduceRequest {
    let partitions = vec![ProducePartition { index, records: Some(batch) }];
    let topics = vec![ProduceTopic { name: topic.into(), partitions, ..Default::default() }];
    ProduceRequest { acks: -1, topics, ..Default::default() }
}

/// A Fetch of one partition, which returns as soon as it has a batch.
pub fn fetch(topic: Uuid, index: i32, offset: Offset, max_bytes: i32) -> FetchRequest {
    let partitions = vec![FetchPartition { index, offset, max_bytes, ..Default::default() }];
    let topics = vec![FetchTopic { id: topic, name: String::new(), partitions }];
    FetchRequest { min_bytes: 1, topics, ..Default::default() }
}

pub fn delete_records(topic: &str, index: i32, offset: Offset) -> DeleteRecordsRequest {
    let partitions = vec![PartitionToTrim { index, offset }];
    let topics = vec![TopicToTrim { name: topic.into(), partitions }];
    DeleteRecordsRequest { topics, timeout_ms: 0 }
}

pub fn find_coordinator(key_type: i8, key: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest { key_type, keys: vec![key.into()], ..Default::default() }
}

pub fn offset_fetch(group: &str, topic: &str, index: i32) -> OffsetFetchRequest {
    let topics = Some(vec![TopicPartitions { name: topic.into(), partitions: vec![index] }]);
    let groups = vec![CommitsQuery { group: group.into(), topics, ..Default::default() }];
    OffsetFetchRequest { groups, ..Default::default() }
}

pub fn init_producer_id(id: &str, transaction_timeout_ms: i32) -> InitProducerIdRequest {
    let transactional_id = Some(id.into());
    InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() }
}
