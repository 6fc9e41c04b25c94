//! DescribeLogDirs and AlterReplicaLogDirs. The broker has one log directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::Context;
use crate::catalog::Topic;
use crate::disk::Space;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

pub async fn describe_log_dirs(
    cx: Rc<Context>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let path = data_dir(&cx);
    let mut dir = LogDir { path: path.to_string_lossy().into(), ..Default::default() };
    match Space::of(path).await {
        Ok(space) => {
            let signed = |bytes: u64| bytes.try_into().unwrap_or(i64::MAX);
            dir.total_bytes = signed(space.total_bytes);
            dir.usable_bytes = signed(space.usable_bytes);
        }
        Err(_) => dir.error = ErrorCode::KAFKA_STORAGE_ERROR,
    }
    cx.shard.memory.responses.room().await;
    let catalog = cx.shard.catalog();
    if let Some(asked) = request.topics {
        let mut unique = BTreeMap::<_, BTreeSet<_>>::new();
        for topic in asked {
            unique.entry(topic.name).or_default().extend(topic.partitions);
        }
        let known = |(name, indexes): (String, _)| Some(sizes(catalog.topic(&name)?, indexes));
        dir.topics.extend(unique.into_iter().filter_map(known));
        dir.topics.retain(|topic| !topic.partitions.is_empty());
    } else {
        let whole = |topic: &Topic| sizes(topic, 0..topic.partitions.len() as i32);
        dir.topics.extend(catalog.topics().map(|topic| whole(topic)));
    }
    DescribeLogDirsResponse { dirs: vec![dir], ..Default::default() }
}

fn sizes(topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> LogDirTopic {
    let partitions = indexes.into_iter().filter_map(|index| {
        let size_bytes = topic.partition(index)?.status.size_bytes() as i64;
        Some(LogDirPartition { index, size_bytes, ..Default::default() })
    });
    LogDirTopic { name: topic.name.to_string(), partitions: partitions.collect() }
}

/// A partition can be moved only to the directory where it is, so this changes nothing.
pub fn alter_replica_log_dirs(
    cx: &Context,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let catalog = cx.shard.catalog();
    let ours = data_dir(cx);
    let mut moved = Vec::new();
    for Destination { path, topics } in request.dirs {
        let is_ours = ours.as_os_str() == path.as_str();
        moved.extend(TopicErrors::for_each(topics, |name, index| {
            match catalog.topic(name).and_then(|topic| topic.partition(index)) {
                _ if !is_ours => ErrorCode::LOG_DIR_NOT_FOUND,
                None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Some(_) => ErrorCode::NONE,
            }
        }));
    }
    AlterReplicaLogDirsResponse { throttle_time_ms: 0, topics: moved }
}

/// The data directory as Kafka would name it: absolute, with no trailing slash.
fn data_dir(cx: &Context) -> PathBuf {
    let configured = &cx.config.data_dir;
    std::path::absolute(configured).as_ref().unwrap_or(configured).components().collect()
}
