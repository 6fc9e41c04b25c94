//! Checks our codec against the `kafka-protocol` crate, which is generated from Kafka's schemas.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable};
use proptest::prelude::*;

use super::acls::*;
use super::api_versions::*;
use super::classic_group::*;
use super::cluster::*;
use super::commits::*;
use super::configs::*;
use super::consumer_group::*;
use super::coordinator::*;
use super::fetch::*;
use super::groups::*;
use super::log_dirs::*;
use super::metadata::*;
use super::offsets::*;
use super::partitions::*;
use super::produce::*;
use super::quotas::*;
use super::replicas::*;
use super::sasl::*;
use super::topics::*;
use super::transactions::*;
use super::users::*;
use crate::kafka::protocol::wire::{Wire, Writer};
use crate::kafka::protocol::{Api, DecodeError, Reader, Records, Request, RequestHeader};

fn encode(message: &impl Wire, api: Api, version: i16) -> Bytes {
    let mut writer = Writer::frame(version);
    writer.flexible = version >= api.flexible_from;
    message.write(&mut writer);
    Bytes::from(writer.finish().concat()).slice(4..)
}

/// In every version, they must read all that we write and write the same, and so must we.
fn agree<Theirs: Decodable + Encodable, Ours: Wire>(api: Api, ours: Ours) {
    let first = if api.key == 0 { SERVED_FROM } else { api.min_version };
    for version in first..=api.max_version {
        let place = format!("{} version {version}", std::any::type_name::<Ours>());
        let bytes = encode(&ours, api, version);
        let mut again = BytesMut::new();
        let read = Theirs::decode(&mut bytes.clone(), version).expect(&place);
        read.encode(&mut again, version).expect(&place);
        assert_eq!(again, bytes, "{place}");

        let mut reader = Reader::new(bytes.clone(), 1 << 20);
        (reader.version, reader.flexible) = (version, version >= api.flexible_from);
        assert_eq!(encode(&reader.read::<Ours>().expect(&place), api, version), bytes, "{place}");
    }
}

/// A struct with the given fields, and defaults for the rest.
macro_rules! with {
    ($type:ident $(, $field:ident = $value:expr)*) => {
        $type { $($field: $value,)* ..Default::default() }
    };
}

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

#[test]
fn requests_match_an_independent_codec_in_every_version() {
    fn check<Theirs: Decodable + Encodable, Ours: Request>(request: Ours) {
        agree::<Theirs, Ours>(Ours::API, request);
    }
    let name = || "topic".to_owned();
    let records = with!(ProducePartition, records = Some(vec![1; 5000].into()));
    check::<theirs::ProduceRequest, _>(with!(
        ProduceRequest,
        topics = vec![ProduceTopic { name: name(), partitions: vec![records] }]
    ));
    check::<theirs::FetchRequest, _>(with!(
        FetchRequest,
        topics = vec![with!(FetchTopic, name = name(), partitions = one())],
        forgotten_topics = vec![with!(ForgottenTopic, partitions = one())]
    ));
    check::<theirs::ListOffsetsRequest, _>(with!(
        ListOffsetsRequest,
        topics = vec![ListOffsetsTopic { name: name(), partitions: one() }]
    ));
    check::<theirs::OffsetForLeaderEpochRequest, _>(with!(
        OffsetForLeaderEpochRequest,
        topics = vec![EpochQueryTopic { name: name(), partitions: one() }]
    ));
    check::<theirs::MetadataRequest, _>(with!(
        MetadataRequest,
        topics = Some(vec![with!(TopicQuery, name = Some(name()))])
    ));
    let assignments = vec![with!(ReplicaAssignment, brokers = one())];
    check::<theirs::CreateTopicsRequest, _>(with!(
        CreateTopicsRequest,
        topics = vec![with!(NewTopic, assignments = assignments, configs = one())]
    ));
    check::<theirs::FindCoordinatorRequest, _>(with!(FindCoordinatorRequest, keys = vec![name()]));
    check::<theirs::ApiVersionsRequest, _>(with!(ApiVersionsRequest));
    check::<theirs::InitProducerIdRequest, _>(with!(InitProducerIdRequest));
}

#[test]
fn responses_match_an_independent_codec_in_every_version() {
    let produced = vec![with!(ProducedPartition, record_errors = one())];
    agree::<theirs::ProduceResponse, _>(
        ProduceRequest::API,
        with!(ProduceResponse, topics = vec![with!(ProducedTopic, partitions = produced)]),
    );
    let records = Records(vec![vec![1; 10].into(), vec![2; 9000].into(), vec![3; 4000].into()]);
    let fetched = with!(FetchedPartition, records = records, aborted_transactions = Some(one()));
    agree::<theirs::FetchResponse, _>(
        FetchRequest::API,
        with!(FetchResponse, topics = vec![with!(FetchedTopic, partitions = vec![fetched; 2])]),
    );
    agree::<theirs::ListOffsetsResponse, _>(
        ListOffsetsRequest::API,
        with!(ListOffsetsResponse, topics = vec![with!(ListedTopic, partitions = one())]),
    );
    agree::<theirs::OffsetForLeaderEpochResponse, _>(
        OffsetForLeaderEpochRequest::API,
        with!(
            OffsetForLeaderEpochResponse,
            topics = vec![with!(EpochEndTopic, partitions = one())]
        ),
    );
    let partitions = vec![with!(PartitionMetadata, replicas = one(), in_sync_replicas = one())];
    let topics = vec![with!(TopicMetadata, name = Some("t".into()), partitions = partitions)];
    agree::<theirs::MetadataResponse, _>(
        MetadataRequest::API,
        with!(MetadataResponse, brokers = one(), topics = topics),
    );
    agree::<theirs::CreateTopicsResponse, _>(
        CreateTopicsRequest::API,
        with!(CreateTopicsResponse, topics = vec![with!(CreatedTopic, configs = Some(one()))]),
    );
    agree::<theirs::FindCoordinatorResponse, _>(
        FindCoordinatorRequest::API,
        with!(FindCoordinatorResponse, coordinators = one()),
    );
    agree::<theirs::ApiVersionsResponse, _>(
        ApiVersionsRequest::API,
        with!(
            ApiVersionsResponse,
            apis = one(),
            supported_features = Some(one()),
            features_epoch = Some(1),
            finalized_features = Some(one())
        ),
    );
    agree::<theirs::InitProducerIdResponse, _>(
        InitProducerIdRequest::API,
        with!(InitProducerIdResponse),
    );
}

/// Checks a request and its response.
macro_rules! exchange {
    ($their_request:ident, $their_response:ident: $request:expr, $response:expr) => {{
        fn api<R: Request>(_: &R) -> Api {
            R::API
        }
        let request = $request;
        agree::<theirs::$their_response, _>(api(&request), $response);
        agree::<theirs::$their_request, _>(api(&request), request);
    }};
}

#[test]
fn topic_administration_matches_an_independent_codec_in_every_version() {
    let name = || "topic".to_owned();
    exchange!(DeleteTopicsRequest, DeleteTopicsResponse:
        with!(DeleteTopicsRequest, topics = one(), names = one()),
        with!(DeleteTopicsResponse, topics = vec![with!(DeletedTopic, name = Some(name()))]));
    let assignments = Some(vec![NewReplicas { brokers: one() }]);
    exchange!(CreatePartitionsRequest, CreatePartitionsResponse:
        with!(CreatePartitionsRequest, topics = vec![with!(TopicToGrow, assignments = assignments)]),
        with!(CreatePartitionsResponse, topics = one()));
    exchange!(DeleteRecordsRequest, DeleteRecordsResponse:
        with!(DeleteRecordsRequest, topics = vec![with!(TopicToTrim, partitions = one())]),
        with!(DeleteRecordsResponse, topics = vec![with!(TrimmedTopic, partitions = one())]));
    for cursor in [None, Some(Cursor { topic: name(), partition: 7 })] {
        let topics = vec![with!(DescribedTopic, partitions = one())];
        exchange!(DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse:
            with!(DescribeTopicPartitionsRequest, topics = one(), cursor = cursor.clone()),
            with!(DescribeTopicPartitionsResponse, topics = topics, next_cursor = cursor));
    }
}

#[test]
fn settings_match_an_independent_codec_in_every_version() {
    let configs = vec![with!(DescribedConfig, synonyms = one())];
    exchange!(DescribeConfigsRequest, DescribeConfigsResponse:
        with!(DescribeConfigsRequest, resources = vec![with!(ConfigQuery, keys = Some(one()))]),
        with!(DescribeConfigsResponse, resources = vec![with!(DescribedResource, configs = configs)]));
    exchange!(AlterConfigsRequest, AlterConfigsResponse:
        with!(AlterConfigsRequest, resources = vec![with!(ResourceConfigs, configs = one())]),
        with!(AlterConfigsResponse, resources = one()));
    let resources = vec![with!(ResourceEdits, edits = one())];
    exchange!(IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse:
        with!(IncrementalAlterConfigsRequest, resources = resources),
        with!(AlterConfigsResponse, resources = one()));
    exchange!(ListConfigResourcesRequest, ListConfigResourcesResponse:
        ListConfigResourcesRequest { resource_types: one() },
        with!(ListConfigResourcesResponse, resources = one()));
}

#[test]
fn cluster_administration_matches_an_independent_codec_in_every_version() {
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    let outcomes = || vec![with!(TopicOutcomes, partitions = one())];
    exchange!(DescribeClusterRequest, DescribeClusterResponse:
        with!(DescribeClusterRequest), with!(DescribeClusterResponse, brokers = one()));
    let quorum = vec![with!(QuorumPartition, voters = one(), observers = one())];
    let topics = vec![with!(QuorumTopic, partitions = quorum)];
    let nodes = vec![with!(QuorumNode, listeners = one())];
    exchange!(DescribeQuorumRequest, DescribeQuorumResponse:
        DescribeQuorumRequest { topics: vec![with!(QuorumQuery, partitions = one())] },
        with!(DescribeQuorumResponse, topics = topics, nodes = nodes));
    let topics = vec![with!(LogDirTopic, partitions = one())];
    exchange!(DescribeLogDirsRequest, DescribeLogDirsResponse:
        DescribeLogDirsRequest { topics: Some(partitions()) },
        with!(DescribeLogDirsResponse, dirs = vec![with!(LogDir, topics = topics)]));
    exchange!(AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse:
        AlterReplicaLogDirsRequest { dirs: vec![with!(Destination, topics = partitions())] },
        with!(AlterReplicaLogDirsResponse, topics = vec![with!(MovedTopic, partitions = one())]));
    exchange!(ElectLeadersRequest, ElectLeadersResponse:
        with!(ElectLeadersRequest, topics = Some(partitions())),
        with!(ElectLeadersResponse, topics = outcomes()));
    exchange!(AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse:
        with!(AlterPartitionReassignmentsRequest, topics = vec![with!(TopicToReassign, partitions = one())]),
        with!(AlterPartitionReassignmentsResponse, topics = outcomes()));
    let topics = vec![with!(ReassigningTopic, partitions = one())];
    exchange!(ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse:
        with!(ListPartitionReassignmentsRequest, topics = Some(partitions())),
        with!(ListPartitionReassignmentsResponse, topics = topics));
}

#[test]
fn group_membership_matches_an_independent_codec_in_every_version() {
    exchange!(JoinGroupRequest, JoinGroupResponse:
        with!(JoinGroupRequest, protocols = one()), with!(JoinGroupResponse, members = one()));
    exchange!(SyncGroupRequest, SyncGroupResponse:
        with!(SyncGroupRequest, assignments = one()), with!(SyncGroupResponse));
    exchange!(HeartbeatRequest, HeartbeatResponse: with!(HeartbeatRequest), with!(HeartbeatResponse));
    exchange!(LeaveGroupRequest, LeaveGroupResponse:
        with!(LeaveGroupRequest, members = one()), with!(LeaveGroupResponse, members = one()));
    let partitions = || vec![with!(IdPartitions, partitions = one())];
    for assignment in [None, Some(IdAssignment { topics: partitions() })] {
        exchange!(ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse:
            with!(ConsumerGroupHeartbeatRequest, topics = Some(one()), owned = Some(partitions())),
            with!(ConsumerGroupHeartbeatResponse, assignment = assignment));
    }
}

#[test]
fn commits_and_group_administration_match_an_independent_codec_in_every_version() {
    let errors = || vec![with!(TopicErrors, partitions = one())];
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    exchange!(OffsetCommitRequest, OffsetCommitResponse:
        with!(OffsetCommitRequest, topics = vec![with!(TopicCommit, partitions = one())]),
        with!(OffsetCommitResponse, topics = errors()));
    let committed = || vec![with!(CommittedTopic, partitions = one())];
    let asked = vec![with!(CommitsQuery, topics = Some(partitions()))];
    let groups = vec![with!(CommittedGroup, topics = committed())];
    exchange!(OffsetFetchRequest, OffsetFetchResponse:
        with!(OffsetFetchRequest, topics = Some(partitions()), groups = asked),
        with!(OffsetFetchResponse, topics = committed(), groups = groups));
    exchange!(OffsetDeleteRequest, OffsetDeleteResponse:
        with!(OffsetDeleteRequest, topics = partitions()),
        with!(OffsetDeleteResponse, topics = errors()));
    exchange!(ListGroupsRequest, ListGroupsResponse:
        ListGroupsRequest { states: one(), types: one() }, with!(ListGroupsResponse, groups = one()));
    exchange!(DescribeGroupsRequest, DescribeGroupsResponse:
        with!(DescribeGroupsRequest, groups = one()),
        with!(DescribeGroupsResponse, groups = vec![with!(DescribedGroup, members = one())]));
    exchange!(DeleteGroupsRequest, DeleteGroupsResponse:
        DeleteGroupsRequest { groups: one() }, with!(DeleteGroupsResponse, groups = one()));
    let members = vec![with!(DescribedConsumer, target = NamedAssignment { topics: one() })];
    exchange!(ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse:
        with!(ConsumerGroupDescribeRequest, groups = one()),
        with!(ConsumerGroupDescribeResponse, groups = vec![with!(DescribedConsumers, members = members)]));
}

#[test]
fn transactions_match_an_independent_codec_in_every_version() {
    let errors = || vec![with!(TopicErrors, partitions = one())];
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    exchange!(AddPartitionsToTxnRequest, AddPartitionsToTxnResponse:
        with!(AddPartitionsToTxnRequest, topics = partitions()),
        with!(PartitionErrorsResponse, topics = errors()));
    exchange!(AddOffsetsToTxnRequest, AddOffsetsToTxnResponse:
        with!(AddOffsetsToTxnRequest), with!(AddOffsetsToTxnResponse));
    exchange!(EndTxnRequest, EndTxnResponse: with!(EndTxnRequest), with!(EndTxnResponse));
    exchange!(TxnOffsetCommitRequest, TxnOffsetCommitResponse:
        with!(TxnOffsetCommitRequest, topics = vec![with!(TxnTopicCommit, partitions = one())]),
        with!(PartitionErrorsResponse, topics = errors()));
    exchange!(WriteTxnMarkersRequest, WriteTxnMarkersResponse:
        WriteTxnMarkersRequest { markers: vec![with!(MarkerToWrite, topics = partitions())] },
        WriteTxnMarkersResponse { markers: vec![with!(WrittenMarker, topics = errors())] });
    let producers = vec![with!(PartitionProducers, producers = one())];
    exchange!(DescribeProducersRequest, DescribeProducersResponse:
        DescribeProducersRequest { topics: partitions() },
        with!(DescribeProducersResponse, topics = vec![with!(TopicProducers, partitions = producers)]));
    let described = vec![with!(DescribedTransaction, topics = partitions())];
    exchange!(DescribeTransactionsRequest, DescribeTransactionsResponse:
        DescribeTransactionsRequest { ids: one() },
        with!(DescribeTransactionsResponse, transactions = described));
    exchange!(ListTransactionsRequest, ListTransactionsResponse:
        with!(ListTransactionsRequest, states = one(), producer_ids = one()),
        with!(ListTransactionsResponse, unknown_states = one(), transactions = one()));
}

#[test]
fn security_matches_an_independent_codec_in_every_version() {
    exchange!(SaslHandshakeRequest, SaslHandshakeResponse:
        with!(SaslHandshakeRequest), with!(SaslHandshakeResponse, mechanisms = one()));
    exchange!(SaslAuthenticateRequest, SaslAuthenticateResponse:
        with!(SaslAuthenticateRequest), with!(SaslAuthenticateResponse));
    exchange!(DescribeAclsRequest, DescribeAclsResponse:
        with!(AclFilter), with!(DescribeAclsResponse, resources = vec![with!(ResourceAcls, acls = one())]));
    exchange!(CreateAclsRequest, CreateAclsResponse:
        CreateAclsRequest { acls: one() }, with!(CreateAclsResponse, results = one()));
    exchange!(DeleteAclsRequest, DeleteAclsResponse:
        DeleteAclsRequest { filters: one() },
        with!(DeleteAclsResponse, results = vec![with!(DeletedAcls, acls = one())]));
    let entries = Some(vec![DescribedQuotas { entity: one(), values: one() }]);
    exchange!(DescribeClientQuotasRequest, DescribeClientQuotasResponse:
        with!(DescribeClientQuotasRequest, filters = one()), with!(DescribeClientQuotasResponse, entries = entries));
    exchange!(AlterClientQuotasRequest, AlterClientQuotasResponse:
        with!(AlterClientQuotasRequest, entries = vec![QuotaEdits { entity: one(), edits: one() }]),
        with!(AlterClientQuotasResponse, entries = vec![with!(AlteredQuotas, entity = one())]));
    exchange!(DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse:
        DescribeUserScramCredentialsRequest { users: Some(one()) },
        with!(DescribeUserScramCredentialsResponse, users = vec![with!(DescribedUser, credentials = one())]));
    exchange!(AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse:
        AlterUserScramCredentialsRequest { deletions: one(), upsertions: one() }, with!(AlterUserScramCredentialsResponse, users = one()));
}

#[test]
fn a_count_is_checked_against_the_frame_and_the_allowance_before_anything_is_allocated() {
    let read = |bytes: Vec<u8>| Reader::new(bytes.into(), 1000).read::<Vec<String>>();
    assert_eq!(read(vec![0x7f, 0xff, 0xff, 0xff, 0, 0]), Err(DecodeError::Truncated));
    assert_eq!(read([&[0, 0, 0, 100][..], &[0; 200]].concat()), Err(DecodeError::TooManyElements));
}

proptest! {
    #[test]
    fn noise_is_decoded_or_refused_and_what_decodes_encodes_stably(
        noise in prop::collection::vec(prop_oneof![0u8..4, any::<u8>()], 0..200),
        version in 4i16..=11,
    ) {
        fn attempt<R: Request + PartialEq + std::fmt::Debug>(noise: &[u8], version: i16) {
            let mut reader = Reader::new([&[0, 0], noise].concat().into(), 1 << 20);
            if let Ok(request) = R::decode(&mut reader, version) {
                let frame = crate::kafka::protocol::encode_request(&request, version, 1).concat();
                let mut reader = Reader::new(Bytes::from(frame).slice(4..), 1 << 20);
                reader.read::<RequestHeader>().unwrap();
                assert_eq!(R::decode(&mut reader, version), Ok(request));
            }
        }
        attempt::<ProduceRequest>(&noise, version);
        attempt::<FetchRequest>(&noise, version);
        attempt::<MetadataRequest>(&noise, version);
        attempt::<ListOffsetsRequest>(&noise, version);
        attempt::<CreateTopicsRequest>(&noise, version);
        attempt::<DeleteTopicsRequest>(&noise, version);
        attempt::<DescribeTopicPartitionsRequest>(&noise, version);
        attempt::<JoinGroupRequest>(&noise, version);
        attempt::<OffsetCommitRequest>(&noise, version);
        attempt::<OffsetFetchRequest>(&noise, version);
        attempt::<ConsumerGroupHeartbeatRequest>(&noise, version);
        attempt::<IncrementalAlterConfigsRequest>(&noise, version);
    }
}
