//! The classic group protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and what consumers
//! put in its opaque bytes.

use bytes::Bytes;

use super::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Versioned};

/// The protocol type of groups whose bytes are a [`Subscription`] and an [`Assignment`].
pub const CONSUMER_PROTOCOL: &str = "consumer";
/// The newest version of [`Subscription`] and [`Assignment`].
pub const CONSUMER_PROTOCOL_VERSION: i16 = 3;

messages! {
    struct JoinGroupRequest {
        group: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        instance_id: Option<String> [5..],
        protocol_type: String,
        /// The member's protocols, with the one that it prefers first.
        protocols: Vec<Protocol>,
        reason: Option<String> [8..],
    }

    struct Protocol {
        name: String,
        metadata: Bytes,
    }

    struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error: ErrorCode,
        generation: i32 = -1,
        protocol_type: Option<String> [7..],
        /// It must not be null before version 7.
        protocol: Option<String> = Some(String::new()),
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        /// Only the group's leader is sent the members.
        members: Vec<JoinedMember>,
    }

    struct JoinedMember {
        member_id: String,
        instance_id: Option<String> [5..],
        metadata: Bytes,
    }

    struct SyncGroupRequest {
        group: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }

    struct MemberAssignment {
        member_id: String,
        assignment: Bytes,
    }

    struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignment: Bytes,
    }

    struct HeartbeatRequest {
        group: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
    }

    struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
    }

    struct LeaveGroupRequest {
        group: String,
        member_id: String [..=2],
        members: Vec<LeavingMember> [3..],
    }

    struct LeavingMember {
        member_id: String,
        instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        members: Vec<LeftMember> [3..],
    }

    struct LeftMember {
        member_id: String,
        instance_id: Option<String>,
        error: ErrorCode,
    }

    struct Subscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        /// The partitions that a cooperative member keeps while it rejoins.
        owned: Vec<TopicPartitions> [1..],
        generation: i32 [2..] = -1,
        rack: Option<String> [3..],
    }

    struct Assignment {
        topics: Vec<TopicPartitions>,
        user_data: Option<Bytes>,
    }
}

impl Versioned for Subscription {}
impl Versioned for Assignment {}
