//! CreateTopics, DeleteTopics and CreatePartitions.

use crate::base::Uuid;
use crate::kafka::protocol::ErrorCode;

messages! {
    struct CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    struct NewTopic {
        name: String,
        /// −1 asks for the broker's default, here and in the replication factor.
        partitions: i32,
        replication_factor: i16,
        assignments: Vec<ReplicaAssignment>,
        configs: Vec<NewTopicConfig>,
    }

    struct ReplicaAssignment {
        partition: i32,
        brokers: Vec<i32>,
    }

    struct NewTopicConfig {
        name: String,
        value: Option<String>,
    }

    struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatedTopic>,
    }

    struct CreatedTopic {
        name: String,
        id: Uuid [7..],
        error: ErrorCode,
        error_message: Option<String>,
        partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatedTopicConfig>> [5..] = Some(Vec::new()),
    } + tag 0 configs_error: ErrorCode;

    struct CreatedTopicConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
    }

    struct DeleteTopicsRequest {
        topics: Vec<TopicToDelete> [6..],
        names: Vec<String> [..=5],
        timeout_ms: i32,
    }

    /// A topic to delete has a name or an id, and not both.
    struct TopicToDelete {
        name: Option<String>,
        id: Uuid,
    }

    struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeletedTopic>,
    }

    struct DeletedTopic {
        /// It may be null from version 6 on.
        name: Option<String>,
        id: Uuid [6..],
        error: ErrorCode,
        error_message: Option<String> [5..],
    }

    struct CreatePartitionsRequest {
        topics: Vec<TopicToGrow>,
        timeout_ms: i32,
        validate_only: bool,
    }

    struct TopicToGrow {
        name: String,
        /// The number of partitions that the topic is to have in all.
        count: i32,
        assignments: Option<Vec<NewReplicas>>,
    }

    struct NewReplicas {
        brokers: Vec<i32>,
    }

    struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<GrownTopic>,
    }

    struct GrownTopic {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
    }
}
