//! Fetch.

use crate::base::{Offset, Uuid};
use crate::kafka::protocol::{ErrorCode, Records};

/// From this version on, a topic is identified by its id and not by its name.
pub const TOPIC_IDS_FROM: i16 = 13;
/// The isolation level, here and in ListOffsets, that leaves out what is not committed.
pub const READ_COMMITTED: i8 = 1;

messages! {
    struct FetchRequest {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }

    struct FetchTopic {
        name: String [..TOPIC_IDS_FROM],
        id: Uuid [TOPIC_IDS_FROM..],
        partitions: Vec<FetchPartition>,
    }

    struct FetchPartition {
        index: i32,
        current_leader_epoch: i32 [9..] = -1,
        offset: Offset,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: Offset [5..] = Offset(-1),
        max_bytes: i32,
    }

    struct ForgottenTopic {
        name: String [..TOPIC_IDS_FROM],
        id: Uuid [TOPIC_IDS_FROM..],
        partitions: Vec<i32>,
    }

    struct FetchResponse {
        throttle_time_ms: i32,
        error: ErrorCode [7..],
        session_id: i32 [7..],
        topics: Vec<FetchedTopic>,
    }

    struct FetchedTopic {
        name: String [..TOPIC_IDS_FROM],
        id: Uuid [TOPIC_IDS_FROM..],
        partitions: Vec<FetchedPartition>,
    }

    struct FetchedPartition {
        index: i32,
        error: ErrorCode,
        high_watermark: Offset = Offset(-1),
        last_stable_offset: Offset = Offset(-1),
        log_start_offset: Offset [5..] = Offset(-1),
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    }

    struct AbortedTransaction {
        producer_id: i64,
        first_offset: Offset,
    }
}
