//! The consumer group protocol of KIP-848: ConsumerGroupHeartbeat and ConsumerGroupDescribe.

use super::metadata::NOT_ASKED;
use crate::base::Uuid;
use crate::kafka::protocol::ErrorCode;

// Member epochs with a meaning of their own.
pub const JOIN_EPOCH: i32 = 0;
pub const LEAVE_EPOCH: i32 = -1;
/// With this epoch, a static member leaves for a while and keeps its partitions.
pub const PAUSE_EPOCH: i32 = -2;

pub const CLASSIC_MEMBER: i8 = 0;
pub const CONSUMER_MEMBER: i8 = 1;

messages! {
    /// A null field, or a timeout of −1, means that it has not changed since the last heartbeat.
    struct ConsumerGroupHeartbeatRequest {
        group: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        topics: Option<Vec<String>>,
        pattern: Option<String> [1..],
        assignor: Option<String>,
        owned: Option<Vec<IdPartitions>>,
    }

    struct IdPartitions {
        topic: Uuid,
        partitions: Vec<i32>,
    }

    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<IdAssignment>,
    }

    struct IdAssignment {
        topics: Vec<IdPartitions>,
    }

    struct ConsumerGroupDescribeRequest {
        groups: Vec<String>,
        include_operations: bool,
    }

    struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumers>,
    }

    struct DescribedConsumers {
        error: ErrorCode,
        error_message: Option<String>,
        group: String,
        state: String,
        epoch: i32,
        assignment_epoch: i32,
        assignor: String,
        members: Vec<DescribedConsumer>,
        operations: i32 = NOT_ASKED,
    }

    struct DescribedConsumer {
        member_id: String,
        instance_id: Option<String>,
        rack: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        topics: Vec<String>,
        pattern: Option<String>,
        assignment: NamedAssignment,
        target: NamedAssignment,
        member_type: i8 [1..] = -1,
    }

    struct NamedAssignment {
        topics: Vec<NamedPartitions>,
    }

    struct NamedPartitions {
        id: Uuid,
        name: String,
        partitions: Vec<i32>,
    }
}

nullable!(IdAssignment, -1);
