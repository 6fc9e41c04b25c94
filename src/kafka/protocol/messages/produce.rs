//! Produce.

use bytes::Bytes;

use crate::base::{Offset, Timestamp, Uuid};
use crate::kafka::protocol::ErrorCode;

/// The first version that is served. Earlier ones carry message formats that Kafka 4 has dropped
/// too.
pub const SERVED_FROM: i16 = 3;
/// The first version that may carry batches compressed with zstd.
pub const ZSTD_FROM: i16 = 7;
/// From this version on, a topic is identified by its id and not by its name.
pub const PRODUCES_BY_ID_FROM: i16 = 13;

messages! {
    struct ProduceRequest {
        transactional_id: Option<String> [3..],
        acks: i16,
        timeout_ms: i32,
        topics: Vec<ProduceTopic>,
    }

    struct ProduceTopic {
        name: String [..PRODUCES_BY_ID_FROM],
        id: Uuid [PRODUCES_BY_ID_FROM..],
        partitions: Vec<ProducePartition>,
    }

    struct ProducePartition {
        index: i32,
        records: Option<Bytes>,
    }

    struct ProduceResponse {
        topics: Vec<ProducedTopic>,
        throttle_time_ms: i32 [1..],
    }

    struct ProducedTopic {
        name: String [..PRODUCES_BY_ID_FROM],
        id: Uuid [PRODUCES_BY_ID_FROM..],
        partitions: Vec<ProducedPartition>,
    }

    struct ProducedPartition {
        index: i32,
        error: ErrorCode,
        base_offset: Offset = Offset(-1),
        log_append_time: Timestamp [2..] = Timestamp::NONE,
        log_start_offset: Offset [5..] = Offset(-1),
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }

    struct RecordError {
        index: i32,
        message: Option<String>,
    }
}
