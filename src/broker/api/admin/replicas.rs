//! ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments. Each partition has one
//! replica, which leads, so these check what they are given and never have anything to change.

use super::{Context, Refusal, code_and_message};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

pub fn elect_leaders(cx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    if ![PREFERRED_ELECTION, UNCLEAN_ELECTION].contains(&request.election_type) {
        return ElectLeadersResponse { error: ErrorCode::INVALID_REQUEST, ..Default::default() };
    }
    let catalog = cx.shard.catalog();
    // When it is asked about all partitions, Kafka leaves out those that need no election.
    let asked = request.topics.unwrap_or_else(|| {
        let names = catalog.topics().map(|topic| topic.name.to_string());
        names.map(|name| TopicPartitions { name, partitions: Vec::new() }).collect()
    });
    let topics = asked.into_iter().map(|TopicPartitions { name, partitions }| {
        let topic = catalog.topic(&name);
        let partitions = partitions.into_iter().map(|index| PartitionOutcome {
            index,
            error: match topic.and_then(|topic| topic.partition(index)) {
                Some(_) => ErrorCode::ELECTION_NOT_NEEDED,
                None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            },
            error_message: None,
        });
        TopicOutcomes { partitions: partitions.collect(), name }
    });
    ElectLeadersResponse { topics: topics.collect(), ..Default::default() }
}

pub fn alter_partition_reassignments(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let catalog = cx.shard.catalog();
    let topics = request.topics.into_iter().map(|TopicToReassign { name, partitions }| {
        let topic = catalog.topic(&name);
        let partitions = partitions.into_iter().map(|PartitionToReassign { index, replicas }| {
            let partition = topic.and_then(|topic| topic.partition(index));
            let (error, error_message) = match (partition, replicas) {
                (None, _) => (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None),
                (_, None) => (ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, None),
                (Some(partition), Some(asked)) if asked == partition.leadership.replicas => {
                    (ErrorCode::NONE, None)
                }
                _ => code_and_message::<()>(Err(Refusal::bad_assignment(catalog.node_id))),
            };
            PartitionOutcome { index, error, error_message }
        });
        TopicOutcomes { partitions: partitions.collect(), name }
    });
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: request.allow_replication_factor_change,
        topics: topics.collect(),
        ..Default::default()
    }
}

pub fn list_partition_reassignments(
    _: &Context,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default()
}
