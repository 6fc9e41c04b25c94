//! ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments.

use super::partitions::TopicPartitions;
use crate::kafka::protocol::ErrorCode;

pub const PREFERRED_ELECTION: i8 = 0;
pub const UNCLEAN_ELECTION: i8 = 1;

messages! {
    struct ElectLeadersRequest {
        election_type: i8 [1..] = PREFERRED_ELECTION,
        /// Null means all partitions.
        topics: Option<Vec<TopicPartitions>>,
        timeout_ms: i32,
    }

    struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error: ErrorCode [1..],
        topics: Vec<TopicOutcomes>,
    }

    struct TopicOutcomes {
        name: String,
        partitions: Vec<PartitionOutcome>,
    }

    struct PartitionOutcome {
        index: i32,
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<TopicToReassign>,
    }

    struct TopicToReassign {
        name: String,
        partitions: Vec<PartitionToReassign>,
    }

    struct PartitionToReassign {
        index: i32,
        /// Null cancels a reassignment.
        replicas: Option<Vec<i32>>,
    }

    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error: ErrorCode,
        error_message: Option<String>,
        topics: Vec<TopicOutcomes>,
    }

    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32,
        topics: Option<Vec<TopicPartitions>>,
    }

    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        topics: Vec<ReassigningTopic>,
    }

    struct ReassigningTopic {
        name: String,
        partitions: Vec<ReassigningPartition>,
    }

    struct ReassigningPartition {
        index: i32,
        replicas: Vec<i32>,
        adding: Vec<i32>,
        removing: Vec<i32>,
    }
}
