//! SapwoodGroupLag, our own request for why a group is behind. Kafka has nothing like it.

use super::partitions::TopicPartitions;
use crate::kafka::protocol::ErrorCode;

messages! {
    struct SapwoodGroupLagRequest {
        group: String,
    }

    /// It has no causes if the group keeps up, or does not exist.
    struct SapwoodGroupLagResponse {
        error: ErrorCode,
        causes: Vec<LagCause>,
        /// The partitions in which only markers and aborted records follow the group's offset.
        only_markers_left: Vec<TopicPartitions>,
    }

    struct LagCause {
        topic: String,
        partitions: Vec<i32>,
        /// Such as `slow_member`. It is empty if only the explanation is known.
        cause: String,
        /// What is at fault, such as a member's id. It is empty if there is none to name.
        subject: String,
        client_id: String,
        explanation: String,
        remedy: String,
    }
}
