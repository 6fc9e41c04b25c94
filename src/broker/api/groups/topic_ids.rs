//! The versions of OffsetCommit and OffsetFetch that identify topics by id.
//!
//! ACLs and coordinators go by names. So such a request is translated into one by name before it is
//! authorized, and its response is translated back. As in Kafka, an unknown id gets
//! UNKNOWN_TOPIC_ID whatever the client's rights on topics are.

use std::collections::BTreeMap;
use std::mem::take;

use crate::base::Uuid;
use crate::broker::api::Context;
use crate::broker::api::request::Translated;
use crate::catalog::Snapshot;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Reader};
use crate::security::acl::{Operation, Resource};

/// Moves the commits from `topics_by_id` to `topics`. The known ids stay behind, so that the
/// coordinator can check that their names still mean the same topics.
pub fn commit_by_name(
    cx: &Context,
    request: &mut OffsetCommitRequest,
    reader: &mut Reader,
) -> Translated<OffsetCommitRequest> {
    let catalog = cx.shard.catalog();
    reader.spend(request.topics_by_id.iter().map(|asked| name_bytes(&catalog, asked.id)).sum())?;
    let mut ids = BTreeMap::new();
    let mut unknown = Vec::new();
    request.topics_by_id.retain_mut(|TopicIdCommit { id, partitions }| {
        let partitions = take(partitions);
        let Some(topic) = catalog.topic_by_id(*id) else {
            let mut error = ErrorCode::UNKNOWN_TOPIC_ID;
            if !cx.may(Operation::Read, Resource::Group(&request.group)) {
                error = ErrorCode::GROUP_AUTHORIZATION_FAILED;
            }
            let refuse = |commit: &PartitionCommit| PartitionError { index: commit.index, error };
            unknown.push(TopicIdErrors {
                id: *id,
                partitions: partitions.iter().map(refuse).collect(),
            });
            return false;
        };
        ids.insert(topic.name.clone(), *id);
        request.topics.push(TopicCommit { name: topic.name.to_string(), partitions });
        true
    });
    Ok(Some(Box::new(move |_, response| {
        let by_id =
            |TopicErrors { name, partitions }| TopicIdErrors { id: ids[&*name], partitions };
        response.topics_by_id = response.topics.drain(..).map(by_id).chain(unknown).collect();
    })))
}

/// Fills in each query's `topics` from its `topics_by_id`.
pub fn fetch_by_name(
    cx: &Context,
    request: &mut OffsetFetchRequest,
    reader: &mut Reader,
) -> Translated<OffsetFetchRequest> {
    let catalog = cx.shard.catalog();
    let mut unknown_by_group = BTreeMap::new();
    for query in &mut request.groups {
        let Some(asked) = query.topics_by_id.take() else { continue };
        reader.spend(asked.iter().map(|asked| name_bytes(&catalog, asked.topic)).sum())?;
        let named = query.topics.insert(Vec::new());
        let mut unknown = Vec::new();
        for IdPartitions { topic: id, partitions } in asked {
            match catalog.topic_by_id(id) {
                Some(topic) => {
                    named.push(TopicPartitions { name: topic.name.to_string(), partitions })
                }
                None => unknown.push(unknown_topic(id, partitions)),
            }
        }
        // A group that is named twice is answered for its first query.
        unknown_by_group.entry(query.group.clone()).or_insert(unknown);
    }
    Ok(Some(Box::new(move |cx, response| {
        let latest = cx.shard.catalog();
        let by_id = |CommittedTopic { name, partitions }| {
            let id = catalog.topic(&name).or_else(|| latest.topic(&name))?.id;
            // If the topic has been deleted meanwhile, these may be the offsets of its successor.
            if latest.topic_by_id(id).is_none() {
                return Some(unknown_topic(id, partitions.iter().map(|answer| answer.index)));
            }
            Some(CommittedTopicId { id, partitions })
        };
        for answer in response.groups.iter_mut().filter(|answer| !answer.error.is_error()) {
            let unknown = unknown_by_group.remove(&answer.group).unwrap_or_default();
            answer.topics_by_id =
                answer.topics.drain(..).filter_map(by_id).chain(unknown).collect();
        }
    })))
}

/// A name can be many times as long as its id, and a request may repeat the id.
fn name_bytes(catalog: &Snapshot, id: Uuid) -> usize {
    catalog.topic_by_id(id).map_or(0, |topic| topic.name.len())
}

fn unknown_topic(id: Uuid, indexes: impl IntoIterator<Item = i32>) -> CommittedTopicId {
    let error = ErrorCode::UNKNOWN_TOPIC_ID;
    let refuse = |index| CommittedPartition { index, error, ..Default::default() };
    CommittedTopicId { id, partitions: indexes.into_iter().map(refuse).collect() }
}
