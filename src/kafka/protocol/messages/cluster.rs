//! DescribeCluster and DescribeQuorum.

use super::metadata::NOT_ASKED;
use crate::base::{Offset, Timestamp, Uuid};
use crate::kafka::protocol::ErrorCode;

pub const BROKER_ENDPOINTS: i8 = 1;
pub const CONTROLLER_ENDPOINTS: i8 = 2;

messages! {
    struct DescribeClusterRequest {
        include_cluster_operations: bool,
        endpoint_type: i8 [1..] = BROKER_ENDPOINTS,
        include_fenced_brokers: bool [2..],
    }

    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = BROKER_ENDPOINTS,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<ClusterBroker>,
        cluster_operations: i32 = NOT_ASKED,
    }

    struct ClusterBroker {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
    }

    struct DescribeQuorumRequest {
        topics: Vec<QuorumQuery>,
    }

    struct QuorumQuery {
        name: String,
        partitions: Vec<QuorumPartitionQuery>,
    }

    struct QuorumPartitionQuery {
        index: i32,
    }

    struct DescribeQuorumResponse {
        error: ErrorCode,
        error_message: Option<String> [2..],
        topics: Vec<QuorumTopic>,
        nodes: Vec<QuorumNode> [2..],
    }

    struct QuorumTopic {
        name: String,
        partitions: Vec<QuorumPartition>,
    }

    struct QuorumPartition {
        index: i32,
        error: ErrorCode,
        error_message: Option<String> [2..],
        leader: i32,
        leader_epoch: i32,
        high_watermark: Offset,
        voters: Vec<QuorumMember>,
        observers: Vec<QuorumMember>,
    }

    struct QuorumMember {
        node_id: i32,
        directory_id: Uuid [2..],
        log_end: Offset,
        last_fetch: Timestamp [1..] = Timestamp::NONE,
        last_caught_up: Timestamp [1..] = Timestamp::NONE,
    }

    struct QuorumNode {
        node_id: i32,
        listeners: Vec<QuorumListener>,
    }

    struct QuorumListener {
        name: String,
        host: String,
        port: u16,
    }
}
