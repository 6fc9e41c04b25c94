//! A file per family of messages, and the table of their keys and versions.

pub mod acls;
pub mod api_versions;
pub mod classic_group;
pub mod cluster;
pub mod commits;
pub mod configs;
pub mod consumer_group;
pub mod coordinator;
pub mod fetch;
pub mod groups;
pub mod log_dirs;
pub mod metadata;
pub mod offsets;
pub mod partitions;
pub mod produce;
pub mod quotas;
pub mod replicas;
pub mod retention;
pub mod sasl;
pub mod topics;
pub mod transactions;
pub mod users;

#[cfg(test)]
mod tests;

use super::{Api, Request};

#[cfg(any(test, fuzzing))]
pub trait RequestVisitor {
    fn visit<R: Request + Default>(&mut self);
}

macro_rules! apis {
    ($($key:literal $name:ident $min:literal..=$max:literal flexible $flexible:literal:
        $module:ident::{$request:ident, $response:ident};)*) => {
        /// Everything that we serve.
        pub const APIS: &[Api] = &[$($module::$request::API,)*];

        #[cfg(any(test, fuzzing))]
        pub fn for_each_request(visitor: &mut impl RequestVisitor) {
            $(visitor.visit::<$module::$request>();)*
        }

        $(impl Request for $module::$request {
            const API: Api = Api {
                key: $key,
                name: stringify!($name),
                min_version: $min,
                max_version: $max,
                flexible_from: $flexible,
            };
            type Response = $module::$response;
        })*
    };
}

apis! {
    // Produce 0 to 2 are listed but not served: librdkafka before 2.11.1 turns off gzip, snappy
    // and lz4 without them.
    0 Produce 0..=12 flexible 9: produce::{ProduceRequest, ProduceResponse};
    1 Fetch 4..=17 flexible 12: fetch::{FetchRequest, FetchResponse};
    2 ListOffsets 1..=10 flexible 6: offsets::{ListOffsetsRequest, ListOffsetsResponse};
    3 Metadata 0..=13 flexible 9: metadata::{MetadataRequest, MetadataResponse};
    8 OffsetCommit 2..=9 flexible 8: commits::{OffsetCommitRequest, OffsetCommitResponse};
    9 OffsetFetch 1..=9 flexible 6: commits::{OffsetFetchRequest, OffsetFetchResponse};
    10 FindCoordinator 0..=6 flexible 3: coordinator::{FindCoordinatorRequest, FindCoordinatorResponse};
    11 JoinGroup 0..=9 flexible 6: classic_group::{JoinGroupRequest, JoinGroupResponse};
    12 Heartbeat 0..=4 flexible 4: classic_group::{HeartbeatRequest, HeartbeatResponse};
    13 LeaveGroup 0..=5 flexible 4: classic_group::{LeaveGroupRequest, LeaveGroupResponse};
    14 SyncGroup 0..=5 flexible 4: classic_group::{SyncGroupRequest, SyncGroupResponse};
    15 DescribeGroups 0..=6 flexible 5: groups::{DescribeGroupsRequest, DescribeGroupsResponse};
    16 ListGroups 0..=5 flexible 3: groups::{ListGroupsRequest, ListGroupsResponse};
    17 SaslHandshake 0..=1 flexible 2: sasl::{SaslHandshakeRequest, SaslHandshakeResponse};
    18 ApiVersions 0..=4 flexible 3: api_versions::{ApiVersionsRequest, ApiVersionsResponse};
    19 CreateTopics 2..=7 flexible 5: topics::{CreateTopicsRequest, CreateTopicsResponse};
    20 DeleteTopics 1..=6 flexible 4: topics::{DeleteTopicsRequest, DeleteTopicsResponse};
    21 DeleteRecords 0..=2 flexible 2: partitions::{DeleteRecordsRequest, DeleteRecordsResponse};
    22 InitProducerId 0..=5 flexible 2: transactions::{InitProducerIdRequest, InitProducerIdResponse};
    23 OffsetForLeaderEpoch 2..=4 flexible 4: offsets::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
    24 AddPartitionsToTxn 0..=3 flexible 3: transactions::{AddPartitionsToTxnRequest, PartitionErrorsResponse};
    25 AddOffsetsToTxn 0..=4 flexible 3: transactions::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
    26 EndTxn 0..=5 flexible 3: transactions::{EndTxnRequest, EndTxnResponse};
    27 WriteTxnMarkers 1..=1 flexible 1: transactions::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
    28 TxnOffsetCommit 0..=5 flexible 3: transactions::{TxnOffsetCommitRequest, PartitionErrorsResponse};
    29 DescribeAcls 1..=3 flexible 2: acls::{AclFilter, DescribeAclsResponse};
    30 CreateAcls 1..=3 flexible 2: acls::{CreateAclsRequest, CreateAclsResponse};
    31 DeleteAcls 1..=3 flexible 2: acls::{DeleteAclsRequest, DeleteAclsResponse};
    32 DescribeConfigs 1..=4 flexible 4: configs::{DescribeConfigsRequest, DescribeConfigsResponse};
    33 AlterConfigs 0..=2 flexible 2: configs::{AlterConfigsRequest, AlterConfigsResponse};
    34 AlterReplicaLogDirs 1..=2 flexible 2: log_dirs::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
    35 DescribeLogDirs 1..=4 flexible 2: log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResponse};
    36 SaslAuthenticate 0..=2 flexible 2: sasl::{SaslAuthenticateRequest, SaslAuthenticateResponse};
    37 CreatePartitions 0..=3 flexible 2: topics::{CreatePartitionsRequest, CreatePartitionsResponse};
    42 DeleteGroups 0..=2 flexible 2: groups::{DeleteGroupsRequest, DeleteGroupsResponse};
    43 ElectLeaders 0..=2 flexible 2: replicas::{ElectLeadersRequest, ElectLeadersResponse};
    44 IncrementalAlterConfigs 0..=1 flexible 1: configs::{IncrementalAlterConfigsRequest, AlterConfigsResponse};
    45 AlterPartitionReassignments 0..=1 flexible 0: replicas::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
    46 ListPartitionReassignments 0..=0 flexible 0: replicas::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
    47 OffsetDelete 0..=0 flexible 1: commits::{OffsetDeleteRequest, OffsetDeleteResponse};
    48 DescribeClientQuotas 0..=1 flexible 1: quotas::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
    49 AlterClientQuotas 0..=1 flexible 1: quotas::{AlterClientQuotasRequest, AlterClientQuotasResponse};
    50 DescribeUserScramCredentials 0..=0 flexible 0: users::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};
    51 AlterUserScramCredentials 0..=0 flexible 0: users::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};
    55 DescribeQuorum 0..=2 flexible 0: cluster::{DescribeQuorumRequest, DescribeQuorumResponse};
    60 DescribeCluster 0..=2 flexible 0: cluster::{DescribeClusterRequest, DescribeClusterResponse};
    61 DescribeProducers 0..=0 flexible 0: transactions::{DescribeProducersRequest, DescribeProducersResponse};
    65 DescribeTransactions 0..=0 flexible 0: transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse};
    66 ListTransactions 0..=2 flexible 0: transactions::{ListTransactionsRequest, ListTransactionsResponse};
    68 ConsumerGroupHeartbeat 0..=1 flexible 0: consumer_group::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
    69 ConsumerGroupDescribe 0..=1 flexible 0: consumer_group::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
    74 ListConfigResources 0..=1 flexible 0: configs::{ListConfigResourcesRequest, ListConfigResourcesResponse};
    75 DescribeTopicPartitions 0..=0 flexible 0: partitions::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
    // Far above Kafka's keys, and clear of them in the metrics' table of 128.
    10111 SapwoodRetention 0..=0 flexible 0: retention::{SapwoodRetentionRequest, SapwoodRetentionResponse};
}
