//! DescribeTopicPartitions and DeleteRecords.

use super::metadata::NOT_ASKED;
use crate::base::{Offset, Uuid};
use crate::kafka::protocol::ErrorCode;

/// DeleteRecords takes this offset to mean the high watermark.
pub const HIGH_WATERMARK: Offset = Offset(-1);
/// The default of Kafka's `max.request.partition.size.limit`.
pub const MAX_PAGE_PARTITIONS: i32 = 2000;

messages! {
    /// How several requests name partitions.
    struct TopicPartitions {
        name: String,
        partitions: Vec<i32>,
    }

    struct DescribeTopicPartitionsRequest {
        /// Empty means all topics.
        topics: Vec<TopicName>,
        partition_limit: i32 = 2000,
        cursor: Option<Cursor>,
    }

    struct TopicName {
        name: String,
    }

    /// The first partition of a page.
    struct Cursor {
        topic: String,
        partition: i32,
    }

    struct DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribedTopic>,
        next_cursor: Option<Cursor>,
    }

    struct DescribedTopic {
        error: ErrorCode,
        name: Option<String>,
        id: Uuid,
        is_internal: bool,
        partitions: Vec<DescribedPartition>,
        operations: i32 = NOT_ASKED,
    }

    struct DescribedPartition {
        error: ErrorCode,
        index: i32,
        leader: i32,
        leader_epoch: i32 = -1,
        replicas: Vec<i32>,
        in_sync_replicas: Vec<i32>,
        eligible_leaders: Option<Vec<i32>> = Some(Vec::new()),
        last_known_eligible_leaders: Option<Vec<i32>> = Some(Vec::new()),
        offline_replicas: Vec<i32>,
    }

    struct DeleteRecordsRequest {
        topics: Vec<TopicToTrim>,
        timeout_ms: i32,
    }

    struct TopicToTrim {
        name: String,
        partitions: Vec<PartitionToTrim>,
    }

    struct PartitionToTrim {
        index: i32,
        /// The first offset to keep.
        offset: Offset,
    }

    struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<TrimmedTopic>,
    }

    struct TrimmedTopic {
        name: String,
        partitions: Vec<TrimmedPartition>,
    }

    struct TrimmedPartition {
        index: i32,
        log_start: Offset = Offset(-1),
        error: ErrorCode,
    }
}

nullable!(Cursor, -1);
