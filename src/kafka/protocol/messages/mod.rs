//! Kafka's requests and responses, with a file for each family, and the table of their keys and
//! versions.
//!
//! The types of a request have the name that Kafka's specification gives it. `declare.rs` explains
//! how to read a declaration.

pub mod acls;
pub mod api_versions;
pub mod classic_group;
pub mod client_quotas;
pub mod cluster;
pub mod committed_offsets;
pub mod configs;
pub mod consumer_group;
pub mod fetch;
pub mod find_coordinator;
pub mod group_lag;
pub mod groups;
pub mod list_offsets;
pub mod log_dirs;
pub mod metadata;
pub mod partitions;
pub mod produce;
pub mod replicas;
pub mod retention;
pub mod sasl;
pub mod scram_credentials;
pub mod topics;
pub mod transactions;

#[cfg(test)]
mod tests;

pub use self::{
    acls::*, api_versions::*, classic_group::*, client_quotas::*, cluster::*, committed_offsets::*,
    configs::*, consumer_group::*, fetch::*, find_coordinator::*, group_lag::*, groups::*,
    list_offsets::*, log_dirs::*, metadata::*, partitions::*, produce::*, replicas::*,
    retention::*, sasl::*, scram_credentials::*, topics::*, transactions::*,
};
use super::{Api, Request};

/// The request with this key, if the broker serves it.
pub fn find_api(key: i16) -> Option<Api> {
    APIS.iter().find(|api| api.key == key).copied()
}

/// Lets a fuzz target do the same thing for every type of request.
#[cfg(any(test, fuzzing))]
pub trait RequestVisitor {
    fn visit<R: Request + Default>(&mut self);
}

/// Declares each request: its key, its name, the versions that we speak, the first version with the
/// flexible encoding, and its two types. `client N` keeps our own client from going beyond version N.
macro_rules! apis {
    ($($key:literal $name:ident $min:literal..=$max:literal $(client $client:literal)?
        flexible $flexible:literal: $request:ident, $response:ident;)*) => {
        /// Every request that the broker serves.
        pub const APIS: &[Api] = &[$($request::API,)*];

        #[cfg(any(test, fuzzing))]
        pub fn for_each_request(visitor: &mut impl RequestVisitor) {
            $(visitor.visit::<$request>();)*
        }

        $(impl Request for $request {
            const API: Api = Api {
                key: $key,
                name: stringify!($name),
                min_version: $min,
                max_version: [$($client,)? $max][0],
                max_served_version: $max,
                flexible_from: $flexible,
            };
            type Response = $response;
        })*

        $(const _: () = assert!(
            stringify!($request).eq_ignore_ascii_case(concat!(stringify!($name), "Request"))
                && stringify!($response).eq_ignore_ascii_case(concat!(stringify!($name), "Response")),
            "a request's types must have the name that Kafka's specification gives it",
        );)*
    };
}

// The ranges are those of Kafka 4.3. They must rise together: a client that has inferred a release
// from some of them may send that release's versions of the others without looking.
apis! {
    // Produce 0 to 2 are listed but not served: librdkafka before 2.11.1 turns off gzip, snappy
    // and lz4 without them.
    0 Produce 0..=13 client 12 flexible 9: ProduceRequest, ProduceResponse;
    1 Fetch 4..=18 flexible 12: FetchRequest, FetchResponse;
    2 ListOffsets 1..=11 flexible 6: ListOffsetsRequest, ListOffsetsResponse;
    3 Metadata 0..=13 flexible 9: MetadataRequest, MetadataResponse;
    8 OffsetCommit 2..=10 client 9 flexible 8: OffsetCommitRequest, OffsetCommitResponse;
    9 OffsetFetch 1..=10 client 9 flexible 6: OffsetFetchRequest, OffsetFetchResponse;
    10 FindCoordinator 0..=6 flexible 3: FindCoordinatorRequest, FindCoordinatorResponse;
    11 JoinGroup 0..=9 flexible 6: JoinGroupRequest, JoinGroupResponse;
    12 Heartbeat 0..=4 flexible 4: HeartbeatRequest, HeartbeatResponse;
    13 LeaveGroup 0..=5 flexible 4: LeaveGroupRequest, LeaveGroupResponse;
    14 SyncGroup 0..=5 flexible 4: SyncGroupRequest, SyncGroupResponse;
    15 DescribeGroups 0..=6 flexible 5: DescribeGroupsRequest, DescribeGroupsResponse;
    16 ListGroups 0..=5 flexible 3: ListGroupsRequest, ListGroupsResponse;
    17 SaslHandshake 0..=1 flexible 2: SaslHandshakeRequest, SaslHandshakeResponse;
    18 ApiVersions 0..=4 flexible 3: ApiVersionsRequest, ApiVersionsResponse;
    19 CreateTopics 2..=7 flexible 5: CreateTopicsRequest, CreateTopicsResponse;
    20 DeleteTopics 1..=6 flexible 4: DeleteTopicsRequest, DeleteTopicsResponse;
    21 DeleteRecords 0..=2 flexible 2: DeleteRecordsRequest, DeleteRecordsResponse;
    22 InitProducerId 0..=5 flexible 2: InitProducerIdRequest, InitProducerIdResponse;
    23 OffsetForLeaderEpoch 2..=4 flexible 4: OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse;
    24 AddPartitionsToTxn 0..=5 client 3 flexible 3: AddPartitionsToTxnRequest, AddPartitionsToTxnResponse;
    25 AddOffsetsToTxn 0..=4 flexible 3: AddOffsetsToTxnRequest, AddOffsetsToTxnResponse;
    26 EndTxn 0..=5 flexible 3: EndTxnRequest, EndTxnResponse;
    27 WriteTxnMarkers 1..=2 flexible 1: WriteTxnMarkersRequest, WriteTxnMarkersResponse;
    28 TxnOffsetCommit 0..=5 flexible 3: TxnOffsetCommitRequest, TxnOffsetCommitResponse;
    29 DescribeAcls 1..=3 flexible 2: DescribeAclsRequest, DescribeAclsResponse;
    30 CreateAcls 1..=3 flexible 2: CreateAclsRequest, CreateAclsResponse;
    31 DeleteAcls 1..=3 flexible 2: DeleteAclsRequest, DeleteAclsResponse;
    32 DescribeConfigs 1..=4 flexible 4: DescribeConfigsRequest, DescribeConfigsResponse;
    33 AlterConfigs 0..=2 flexible 2: AlterConfigsRequest, AlterConfigsResponse;
    34 AlterReplicaLogDirs 1..=2 flexible 2: AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse;
    35 DescribeLogDirs 1..=5 flexible 2: DescribeLogDirsRequest, DescribeLogDirsResponse;
    36 SaslAuthenticate 0..=2 flexible 2: SaslAuthenticateRequest, SaslAuthenticateResponse;
    37 CreatePartitions 0..=3 flexible 2: CreatePartitionsRequest, CreatePartitionsResponse;
    42 DeleteGroups 0..=2 flexible 2: DeleteGroupsRequest, DeleteGroupsResponse;
    43 ElectLeaders 0..=2 flexible 2: ElectLeadersRequest, ElectLeadersResponse;
    44 IncrementalAlterConfigs 0..=1 flexible 1: IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse;
    45 AlterPartitionReassignments 0..=1 flexible 0: AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse;
    46 ListPartitionReassignments 0..=0 flexible 0: ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse;
    47 OffsetDelete 0..=0 flexible 1: OffsetDeleteRequest, OffsetDeleteResponse;
    48 DescribeClientQuotas 0..=1 flexible 1: DescribeClientQuotasRequest, DescribeClientQuotasResponse;
    49 AlterClientQuotas 0..=1 flexible 1: AlterClientQuotasRequest, AlterClientQuotasResponse;
    50 DescribeUserScramCredentials 0..=0 flexible 0: DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse;
    51 AlterUserScramCredentials 0..=0 flexible 0: AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse;
    55 DescribeQuorum 0..=2 flexible 0: DescribeQuorumRequest, DescribeQuorumResponse;
    60 DescribeCluster 0..=2 flexible 0: DescribeClusterRequest, DescribeClusterResponse;
    61 DescribeProducers 0..=0 flexible 0: DescribeProducersRequest, DescribeProducersResponse;
    65 DescribeTransactions 0..=0 flexible 0: DescribeTransactionsRequest, DescribeTransactionsResponse;
    66 ListTransactions 0..=2 flexible 0: ListTransactionsRequest, ListTransactionsResponse;
    68 ConsumerGroupHeartbeat 0..=1 flexible 0: ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse;
    69 ConsumerGroupDescribe 0..=1 flexible 0: ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse;
    74 ListConfigResources 0..=1 flexible 0: ListConfigResourcesRequest, ListConfigResourcesResponse;
    75 DescribeTopicPartitions 0..=0 flexible 0: DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse;
    // Our own requests. Their keys are far above Kafka's, and modulo 128 they collide with none of
    // those in the metrics' table.
    10110 SapwoodGroupLag 0..=0 flexible 0: SapwoodGroupLagRequest, SapwoodGroupLagResponse;
    10111 SapwoodRetention 0..=0 flexible 0: SapwoodRetentionRequest, SapwoodRetentionResponse;
}
