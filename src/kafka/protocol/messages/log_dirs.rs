//! DescribeLogDirs and AlterReplicaLogDirs.

use super::{TopicErrors, TopicPartitions};
use crate::kafka::protocol::ErrorCode;

messages! {
    struct DescribeLogDirsRequest {
        /// Null means all partitions.
        topics: Option<Vec<TopicPartitions>>,
    }

    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error: ErrorCode [3..],
        dirs: Vec<LogDir>,
    }

    struct LogDir {
        error: ErrorCode,
        path: String,
        topics: Vec<LogDirTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        /// Whether the directory takes no new partitions.
        is_cordoned: bool [5..],
    }

    struct LogDirTopic {
        name: String,
        partitions: Vec<LogDirPartition>,
    }

    struct LogDirPartition {
        index: i32,
        size_bytes: i64,
        offset_lag: i64,
        is_future: bool,
    }

    struct AlterReplicaLogDirsRequest {
        dirs: Vec<Destination>,
    }

    struct Destination {
        path: String,
        topics: Vec<TopicPartitions>,
    }

    struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicErrors>,
    }
}
