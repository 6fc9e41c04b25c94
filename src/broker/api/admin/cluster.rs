//! DescribeCluster and DescribeQuorum. The node is its own controller, and the only voter.

use super::Context;
use crate::base::Offset;
use crate::broker::api::metadata::cluster_operations;
use crate::catalog::METADATA_TOPIC;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::cluster::*;

pub fn describe_cluster(cx: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        let error_message =
            Some("sapwood has only broker endpoints; use --bootstrap-server.".into());
        return DescribeClusterResponse { error, error_message, ..Default::default() };
    }
    let catalog = cx.shard.catalog();
    DescribeClusterResponse {
        cluster_id: catalog.cluster_id.clone(),
        controller_id: catalog.node_id,
        brokers: vec![ClusterBroker {
            node_id: catalog.node_id,
            host: cx.advertised.host.clone(),
            port: cx.advertised.port.into(),
            rack: cx.config.rack.clone(),
            is_fenced: false,
        }],
        cluster_operations: cluster_operations(cx, request.include_cluster_operations),
        ..Default::default()
    }
}

/// Describes the catalog as if it were Kafka's metadata log.
pub fn describe_quorum(cx: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let partitions = vec![QuorumPartitionQuery { index: 0 }];
    if request.topics != [QuorumQuery { name: METADATA_TOPIC.into(), partitions }] {
        let error = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let unknown = |index| QuorumPartition { index, error, ..Default::default() };
        // A partition's answer is twenty times the size of its query, so only the first of each
        // topic is answered.
        let topics = request.topics.into_iter().map(|QuorumQuery { name, partitions }| {
            let first = partitions.first().map(|query| unknown(query.index));
            QuorumTopic { name, partitions: Vec::from_iter(first) }
        });
        return DescribeQuorumResponse { topics: topics.collect(), ..Default::default() };
    }
    let catalog = cx.shard.catalog();
    let now = cx.shard.clock.now();
    let node_id = catalog.node_id;
    let end = Offset(catalog.records_applied);
    let voter = QuorumMember {
        node_id,
        log_end: end,
        last_fetch: now,
        last_caught_up: now,
        ..Default::default()
    };
    let quorum = QuorumPartition {
        leader: node_id,
        high_watermark: end,
        voters: vec![voter],
        ..Default::default()
    };
    let name = cx.config.listeners[cx.listener].name.clone();
    let host = cx.advertised.host.clone();
    let listeners = vec![QuorumListener { name, host, port: cx.advertised.port }];
    DescribeQuorumResponse {
        topics: vec![QuorumTopic { name: METADATA_TOPIC.into(), partitions: vec![quorum] }],
        nodes: vec![QuorumNode { node_id, listeners }],
        ..Default::default()
    }
}
