//! ListGroups, DescribeGroups and DeleteGroups.

use bytes::Bytes;

use super::metadata::NOT_ASKED;
use crate::kafka::protocol::ErrorCode;

messages! {
    /// An empty filter matches every group.
    struct ListGroupsRequest {
        states: Vec<String> [4..],
        types: Vec<String> [5..],
    }

    struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    struct ListedGroup {
        group: String,
        protocol_type: String,
        state: String [4..],
        group_type: String [5..],
    }

    struct DescribeGroupsRequest {
        groups: Vec<String>,
        include_operations: bool [3..],
    }

    struct DescribeGroupsResponse {
        throttle_time_ms: i32 [1..],
        groups: Vec<DescribedGroup>,
    }

    struct DescribedGroup {
        error: ErrorCode,
        error_message: Option<String> [6..],
        group: String,
        state: String,
        protocol_type: String,
        protocol: String,
        members: Vec<DescribedMember>,
        operations: i32 [3..] = NOT_ASKED,
    }

    struct DescribedMember {
        member_id: String,
        instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        metadata: Bytes,
        assignment: Bytes,
    }

    struct DeleteGroupsRequest {
        groups: Vec<String>,
    }

    struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        groups: Vec<DeletedGroup>,
    }

    struct DeletedGroup {
        group: String,
        error: ErrorCode,
    }
}
