//! Short ways to build the requests that the simulator and the fuzz targets send.

use bytes::Bytes;

use crate::kafka::protocol::messages::produce::*;
use crate::kafka::protocol::messages::topics::*;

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
    let topics = vec![ProduceTopic { name: topic.into(), partitions }];
    ProduceRequest { acks: -1, topics, ..Default::default() }
}
