//! Metadata.

use crate::base::Uuid;
use crate::kafka::protocol::ErrorCode;

/// The value of a set of authorized operations that the client did not ask for.
pub const NOT_ASKED: i32 = i32::MIN;
/// From this version on, a topic that is asked for by id may be answered with a null name.
pub const NULL_NAMES_FROM: i16 = 12;

messages! {
    struct MetadataRequest {
        /// Null means all topics. So does an empty list, in version 0 only.
        topics: Option<Vec<TopicQuery>>,
        allow_auto_creation: bool [4..] = true,
        include_cluster_operations: bool [8..=10],
        include_topic_operations: bool [8..],
    }

    struct TopicQuery {
        id: Uuid [10..],
        name: Option<String>,
    }

    struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<BrokerMetadata>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<TopicMetadata>,
        cluster_operations: i32 [8..=10] = NOT_ASKED,
        error: ErrorCode [13..],
    }

    struct BrokerMetadata {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    struct TopicMetadata {
        error: ErrorCode,
        name: Option<String>,
        id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionMetadata>,
        operations: i32 [8..] = NOT_ASKED,
    }

    struct PartitionMetadata {
        error: ErrorCode,
        index: i32,
        leader: i32,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync_replicas: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }
}

impl TopicQuery {
    /// The topic's name, unless the query has an id, which takes precedence.
    pub fn by_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.id == Uuid::ZERO)
    }

    /// The answer that has only `error`.
    pub fn refuse(&self, error: ErrorCode, version: i16) -> TopicMetadata {
        let name = self.name.clone().or_else(|| (version < NULL_NAMES_FROM).then(String::new));
        TopicMetadata { error, name, id: self.id, ..Default::default() }
    }
}
