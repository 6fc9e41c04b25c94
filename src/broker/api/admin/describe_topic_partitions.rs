//! DescribeTopicPartitions: what Metadata says of topics, a page at a time.

use std::collections::BTreeSet;

use super::Context;
use crate::catalog::{Topic, check_topic_name, is_internal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::partitions::*;
use crate::security::acl::Resource;

pub fn describe_topic_partitions(
    cx: &Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let names: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let is_unnamed = |cursor: &Cursor| !names.is_empty() && !names.contains(cursor.topic.as_str());
    if request.cursor.as_ref().is_some_and(|cursor| cursor.partition < 0 || is_unnamed(cursor)) {
        let topics = names.iter().map(|name| failed(name, ErrorCode::INVALID_REQUEST)).collect();
        return DescribeTopicPartitionsResponse { topics, ..Default::default() };
    }
    let catalog = cx.shard.catalog();
    let cursor = request.cursor.unwrap_or_default();
    let from = cursor.topic.as_str();
    let names: Box<dyn Iterator<Item = &str>> = if names.is_empty() {
        Box::new(catalog.topics_from(from).map(|topic| &*topic.name))
    } else {
        Box::new(names.range(from..).copied())
    };

    let mut room = request.partition_limit.clamp(1, MAX_PAGE_PARTITIONS) as usize;
    let mut response = DescribeTopicPartitionsResponse::default();
    let next = |name: &str, index| Some(Cursor { topic: name.into(), partition: index as i32 });
    for name in names {
        if room == 0 {
            response.next_cursor = next(name, 0);
            break;
        }
        let Some(topic) = catalog.topic(name) else {
            let bad_name = check_topic_name(name).err().map(|error| ErrorCode::from(&error));
            let error = bad_name.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            let operations = cx.operations(Resource::Topic(name));
            response.topics.push(DescribedTopic { operations, ..failed(name, error) });
            continue;
        };
        let first = if name == cursor.topic { cursor.partition as usize } else { 0 };
        let described = describe_part(cx, topic, first, room);
        let end = first + described.partitions.len();
        room -= described.partitions.len();
        response.topics.push(described);
        if end < topic.partitions.len() {
            response.next_cursor = next(name, end);
            break;
        }
    }
    response
}

fn describe_part(cx: &Context, topic: &Topic, first: usize, count: usize) -> DescribedTopic {
    let partitions = (0..).zip(&topic.partitions).skip(first).take(count);
    let partitions = partitions.map(|(index, partition)| DescribedPartition {
        index,
        leader: partition.leadership.leader,
        leader_epoch: partition.leadership.epochs.current,
        replicas: partition.leadership.replicas.clone(),
        in_sync_replicas: partition.leadership.replicas.clone(),
        ..Default::default()
    });
    DescribedTopic {
        error: ErrorCode::NONE,
        name: Some(topic.name.to_string()),
        id: topic.id,
        is_internal: is_internal(&topic.name),
        partitions: partitions.collect(),
        operations: cx.operations(Resource::Topic(&topic.name)),
    }
}

fn failed(name: &str, error: ErrorCode) -> DescribedTopic {
    DescribedTopic { error, name: Some(name.into()), ..Default::default() }
}
