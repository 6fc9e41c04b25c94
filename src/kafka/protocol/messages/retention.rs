//! SapwoodRetention, our own request behind `sapwood retention`. Kafka has nothing like it.

use crate::kafka::protocol::ErrorCode;

messages! {
    struct SapwoodRetentionRequest {
        /// Whether to lift the hold on expiry. Otherwise the request changes nothing.
        resume: bool,
    }

    /// It describes how things stood before the request.
    struct SapwoodRetentionResponse {
        error: ErrorCode,
        error_message: Option<String>,
        hold: Option<String>,
        explanation: Option<String>,
        /// How far expiry is behind the wall clock.
        lag_ms: i64,
        /// What the next check would delete if there were no hold.
        topics: Vec<ExpiringTopic>,
        groups: Vec<ExpiringGroup>,
        /// How many partitions and coordinators did not answer, because they are offline or busy.
        unanswered: i32,
    }

    struct ExpiringTopic {
        name: String,
        /// It is −1 for no limit, and so is `retention_bytes`.
        retention_ms: i64,
        retention_bytes: i64,
        is_compacted: bool,
        /// The count includes offsets whose records compaction has removed.
        records: i64,
        bytes: i64,
        records_left: i64,
    }

    struct ExpiringGroup {
        name: String,
        offsets: i32,
    }
}
