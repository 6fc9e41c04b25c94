//! CreateTopics.

use crate::format::Uuid;
use crate::protocol::ErrorCode;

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
    }

    struct CreatedTopicConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
    }
}
