//! SapwoodRetention, our own request behind `sapwood retention`. Kafka has nothing like it.

use crate::kafka::protocol::ErrorCode;

messages! {
    struct SapwoodRetentionRequest {
        /// Lifts the hold on expiry. Otherwise the request only asks.
        resume: bool,
    }

    /// As things stood before the request.
    struct SapwoodRetentionResponse {
        error: ErrorCode,
        error_message: Option<String>,
        hold: Option<String>,
        explanation: Option<String>,
        /// How far expiry is behind the wall clock.
        lag_ms: i64,
        /// What would go at the next check, with no hold.
        topics: Vec<ExpiringTopic>,
        groups: Vec<ExpiringGroup>,
        /// Partitions and coordinators that did not say, since they are offline or busy.
        unanswered: i32,
    }

    struct ExpiringTopic {
        name: String,
        /// -1 for no limit, as for `retention_bytes`.
        retention_ms: i64,
        retention_bytes: i64,
        is_compacted: bool,
        /// With the offsets that compaction has emptied.
        records: i64,
        bytes: i64,
        records_left: i64,
    }

    struct ExpiringGroup {
        name: String,
        offsets: i32,
    }
}
