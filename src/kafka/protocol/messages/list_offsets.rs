//! ListOffsets and OffsetForLeaderEpoch.

use crate::base::{Offset, Timestamp};
use crate::kafka::protocol::ErrorCode;

// ListOffsets takes these timestamps to mean a place in the log.
pub const LATEST: Timestamp = Timestamp(-1);
pub const EARLIEST: Timestamp = Timestamp(-2);
pub const MAX_TIMESTAMP: Timestamp = Timestamp(-3);
pub const EARLIEST_LOCAL: Timestamp = Timestamp(-4);
pub const LATEST_TIERED: Timestamp = Timestamp(-5);
pub const EARLIEST_PENDING_UPLOAD: Timestamp = Timestamp(-6);

messages! {
    struct ListOffsetsRequest {
        replica_id: i32 = -1,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    struct ListOffsetsPartition {
        index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: Timestamp,
    }

    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListedTopic>,
    }

    struct ListedTopic {
        name: String,
        partitions: Vec<ListedOffset>,
    }

    struct ListedOffset {
        index: i32,
        error: ErrorCode,
        timestamp: Timestamp = Timestamp::NONE,
        offset: Offset = Offset(-1),
        leader_epoch: i32 [4..] = -1,
    }

    struct OffsetForLeaderEpochRequest {
        replica_id: i32 [3..] = -2,
        topics: Vec<EpochQueryTopic>,
    }

    struct EpochQueryTopic {
        name: String,
        partitions: Vec<EpochQuery>,
    }

    struct EpochQuery {
        index: i32,
        current_leader_epoch: i32 = -1,
        leader_epoch: i32,
    }

    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<EpochEndTopic>,
    }

    struct EpochEndTopic {
        name: String,
        partitions: Vec<EpochEnd>,
    }

    struct EpochEnd {
        error: ErrorCode,
        index: i32,
        leader_epoch: i32 = -1,
        end_offset: Offset = Offset(-1),
    }
}
