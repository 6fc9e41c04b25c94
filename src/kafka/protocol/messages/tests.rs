//! Checks our codec against the `kafka-protocol` crate, which is generated from Kafka's schemas.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable, Message};
use proptest::prelude::*;

use super::*;
use crate::kafka::protocol::wire::{Wire, Writer};
use crate::kafka::protocol::{Api, DecodeError, Reader, Records, Request, RequestHeader};

fn encode(message: &impl Wire, api: Api, version: i16) -> Bytes {
    let mut writer = Writer::frame(version);
    writer.flexible = version >= api.flexible_from;
    message.write(&mut writer);
    Bytes::from(writer.finish().concat()).slice(4..)
}

/// In every version, the crate must decode what we encode and encode it to the same bytes, and so
/// must we. The interoperability suite checks the versions that are newer than the crate.
fn agree<Theirs: Decodable + Encodable + Message, Ours: Wire>(api: Api, ours: Ours) {
    let first = if api.key == 0 { SERVED_FROM } else { api.min_version };
    for version in first..=api.max_served_version.min(Theirs::VERSIONS.max) {
        let place = format!("{} version {version}", std::any::type_name::<Ours>());
        let bytes = encode(&ours, api, version);
        let mut again = BytesMut::new();
        let read = Theirs::decode(&mut bytes.clone(), version).expect(&place);
        read.encode(&mut again, version).expect(&place);
        assert_eq!(again, bytes, "{place}");

        let mut reader = Reader::new(bytes.clone(), 1 << 20);
        reader.set_version(version, api.flexible_from);
        assert_eq!(encode(&reader.read::<Ours>().expect(&place), api, version), bytes, "{place}");
    }
}

/// A struct with the given fields, and defaults for the rest.
macro_rules! with {
    ($type:ident $(, $field:ident = $value:expr)*) => {{
        #[allow(clippy::needless_update)]
        $type { $($field: $value,)* ..Default::default() }
    }};
}

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

/// Checks a request and its response, each against the crate's type of the same name. Both are
/// written as in [`with!`].
macro_rules! exchange {
    ($request:ident $(($($request_fields:tt)*))? => $response:ident $(($($response_fields:tt)*))?) => {
        agree::<theirs::$request, _>($request::API, with!($request $(, $($request_fields)*)?));
        agree::<theirs::$response, _>($request::API, with!($response $(, $($response_fields)*)?));
    };
}

#[test]
fn reads_and_writes_match_an_independent_codec_in_every_version() {
    let name = || "topic".to_owned();
    let records = with!(ProducePartition, records = Some(vec![1; 5000].into()));
    let produced = vec![with!(ProducedPartition, record_errors = one())];
    exchange!(ProduceRequest(topics = vec![with!(ProduceTopic, name = name(), partitions = vec![records])]) =>
        ProduceResponse(topics = vec![with!(ProducedTopic, partitions = produced)]));
    let topics = vec![with!(FetchTopic, name = name(), partitions = one())];
    let forgotten = vec![with!(ForgottenTopic, partitions = one())];
    let records = Records(vec![vec![1; 10].into(), vec![2; 9000].into(), vec![3; 4000].into()]);
    let fetched = with!(FetchedPartition, records = records, aborted_transactions = Some(one()));
    exchange!(FetchRequest(topics = topics, forgotten_topics = forgotten) =>
        FetchResponse(topics = vec![with!(FetchedTopic, partitions = vec![fetched; 2])]));
    exchange!(ListOffsetsRequest(topics = vec![ListOffsetsTopic { name: name(), partitions: one() }]) =>
        ListOffsetsResponse(topics = vec![with!(ListedTopic, partitions = one())]));
    let topics = vec![EpochQueryTopic { name: name(), partitions: one() }];
    exchange!(OffsetForLeaderEpochRequest(topics = topics) =>
        OffsetForLeaderEpochResponse(topics = vec![with!(EpochEndTopic, partitions = one())]));
}

#[test]
fn discovery_matches_an_independent_codec_in_every_version() {
    let name = || "topic".to_owned();
    let partitions = vec![with!(PartitionMetadata, replicas = one(), in_sync_replicas = one())];
    let topics = vec![with!(TopicMetadata, name = Some("t".into()), partitions = partitions)];
    exchange!(MetadataRequest(topics = Some(vec![with!(TopicQuery, name = Some(name()))])) =>
        MetadataResponse(brokers = one(), topics = topics));
    exchange!(FindCoordinatorRequest(keys = vec![name()]) =>
        FindCoordinatorResponse(coordinators = one()));
    exchange!(ApiVersionsRequest =>
        ApiVersionsResponse(apis = one(), supported_features = Some(one()), features_epoch = Some(1), finalized_features = Some(one())));
}

#[test]
fn topic_administration_matches_an_independent_codec_in_every_version() {
    let name = || "topic".to_owned();
    let assignments = vec![with!(ReplicaAssignment, brokers = one())];
    let topics = vec![with!(NewTopic, assignments = assignments, configs = one())];
    exchange!(CreateTopicsRequest(topics = topics) =>
        CreateTopicsResponse(topics = vec![with!(CreatedTopic, configs = Some(one()))]));
    exchange!(DeleteTopicsRequest(topics = one(), names = one()) =>
        DeleteTopicsResponse(topics = vec![with!(DeletedTopic, name = Some(name()))]));
    let assignments = Some(vec![NewReplicas { brokers: one() }]);
    exchange!(CreatePartitionsRequest(topics = vec![with!(TopicToGrow, assignments = assignments)]) =>
        CreatePartitionsResponse(topics = one()));
    exchange!(DeleteRecordsRequest(topics = vec![with!(TopicToTrim, partitions = one())]) =>
        DeleteRecordsResponse(topics = vec![with!(TrimmedTopic, partitions = one())]));
    for cursor in [None, Some(Cursor { topic: name(), partition: 7 })] {
        let topics = vec![with!(DescribedTopic, partitions = one())];
        exchange!(DescribeTopicPartitionsRequest(topics = one(), cursor = cursor.clone()) =>
            DescribeTopicPartitionsResponse(topics = topics, next_cursor = cursor));
    }
}

#[test]
fn settings_match_an_independent_codec_in_every_version() {
    let configs = vec![with!(DescribedConfig, synonyms = one())];
    exchange!(DescribeConfigsRequest(resources = vec![with!(ConfigQuery, keys = Some(one()))]) =>
        DescribeConfigsResponse(resources = vec![with!(DescribedResource, configs = configs)]));
    exchange!(AlterConfigsRequest(resources = vec![with!(ResourceConfigs, configs = one())]) =>
        AlterConfigsResponse(resources = one()));
    let resources = vec![with!(ResourceEdits, edits = one())];
    exchange!(IncrementalAlterConfigsRequest(resources = resources) =>
        IncrementalAlterConfigsResponse(resources = one()));
    exchange!(ListConfigResourcesRequest(resource_types = one()) =>
        ListConfigResourcesResponse(resources = one()));
}

#[test]
fn cluster_administration_matches_an_independent_codec_in_every_version() {
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    let outcomes = || vec![with!(TopicOutcomes, partitions = one())];
    exchange!(DescribeClusterRequest => DescribeClusterResponse(brokers = one()));
    let quorum = vec![with!(QuorumPartition, voters = one(), observers = one())];
    let topics = vec![with!(QuorumTopic, partitions = quorum)];
    let nodes = vec![with!(QuorumNode, listeners = one())];
    exchange!(DescribeQuorumRequest(topics = vec![with!(QuorumQuery, partitions = one())]) =>
        DescribeQuorumResponse(topics = topics, nodes = nodes));
    let topics = vec![with!(LogDirTopic, partitions = one())];
    exchange!(DescribeLogDirsRequest(topics = Some(partitions())) =>
        DescribeLogDirsResponse(dirs = vec![with!(LogDir, topics = topics)]));
    exchange!(AlterReplicaLogDirsRequest(dirs = vec![with!(Destination, topics = partitions())]) =>
        AlterReplicaLogDirsResponse(topics = vec![with!(TopicErrors, partitions = one())]));
    exchange!(ElectLeadersRequest(topics = Some(partitions())) =>
        ElectLeadersResponse(topics = outcomes()));
    exchange!(AlterPartitionReassignmentsRequest(topics = vec![with!(TopicToReassign, partitions = one())]) =>
        AlterPartitionReassignmentsResponse(topics = outcomes()));
    let topics = vec![with!(ReassigningTopic, partitions = one())];
    exchange!(ListPartitionReassignmentsRequest(topics = Some(partitions())) =>
        ListPartitionReassignmentsResponse(topics = topics));
}

#[test]
fn group_membership_matches_an_independent_codec_in_every_version() {
    exchange!(JoinGroupRequest(protocols = one()) => JoinGroupResponse(members = one()));
    exchange!(SyncGroupRequest(assignments = one()) => SyncGroupResponse);
    exchange!(HeartbeatRequest => HeartbeatResponse);
    exchange!(LeaveGroupRequest(members = one()) => LeaveGroupResponse(members = one()));
    let partitions = || vec![with!(IdPartitions, partitions = one())];
    for assignment in [None, Some(IdAssignment { topics: partitions() })] {
        exchange!(ConsumerGroupHeartbeatRequest(topics = Some(one()), owned = Some(partitions())) =>
            ConsumerGroupHeartbeatResponse(assignment = assignment));
    }
}

#[test]
fn commits_and_group_administration_match_an_independent_codec_in_every_version() {
    let errors = || vec![with!(TopicErrors, partitions = one())];
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    let by_id = vec![with!(TopicIdCommit, partitions = one())];
    exchange!(OffsetCommitRequest(topics = vec![with!(TopicCommit, partitions = one())], topics_by_id = by_id) =>
        OffsetCommitResponse(topics = errors(), topics_by_id = vec![with!(TopicIdErrors, partitions = one())]));
    let committed = || vec![with!(CommittedTopic, partitions = one())];
    let asked = vec![with!(CommitsQuery, topics = Some(partitions()), topics_by_id = Some(one()))];
    let by_id = vec![with!(CommittedTopicId, partitions = one())];
    let groups = vec![with!(CommittedGroup, topics = committed(), topics_by_id = by_id)];
    exchange!(OffsetFetchRequest(topics = Some(partitions()), groups = asked) =>
        OffsetFetchResponse(topics = committed(), groups = groups));
    exchange!(OffsetDeleteRequest(topics = partitions()) =>
        OffsetDeleteResponse(topics = errors()));
    exchange!(ListGroupsRequest(states = one(), types = one()) =>
        ListGroupsResponse(groups = one()));
    exchange!(DescribeGroupsRequest(groups = one()) =>
        DescribeGroupsResponse(groups = vec![with!(DescribedGroup, members = one())]));
    exchange!(DeleteGroupsRequest(groups = one()) => DeleteGroupsResponse(groups = one()));
    let members = vec![with!(DescribedConsumer, target = NamedAssignment { topics: one() })];
    exchange!(ConsumerGroupDescribeRequest(groups = one()) =>
        ConsumerGroupDescribeResponse(groups = vec![with!(DescribedConsumers, members = members)]));
}

#[test]
fn transactions_match_an_independent_codec_in_every_version() {
    let errors = || vec![with!(TopicErrors, partitions = one())];
    let partitions = || vec![with!(TopicPartitions, partitions = one())];
    exchange!(InitProducerIdRequest => InitProducerIdResponse);
    let transactions = vec![with!(PartitionsToAdd, topics = partitions())];
    exchange!(AddPartitionsToTxnRequest(topics = partitions(), transactions = transactions) =>
        AddPartitionsToTxnResponse(topics = errors(), transactions = vec![with!(AddedPartitions, topics = errors())]));
    exchange!(AddOffsetsToTxnRequest => AddOffsetsToTxnResponse);
    exchange!(EndTxnRequest => EndTxnResponse);
    exchange!(TxnOffsetCommitRequest(topics = vec![with!(TxnTopicCommit, partitions = one())]) =>
        TxnOffsetCommitResponse(topics = errors()));
    exchange!(WriteTxnMarkersRequest(markers = vec![with!(MarkerToWrite, topics = partitions())]) =>
        WriteTxnMarkersResponse(markers = vec![with!(WrittenMarker, topics = errors())]));
    let producers = vec![with!(PartitionProducers, producers = one())];
    exchange!(DescribeProducersRequest(topics = partitions()) =>
        DescribeProducersResponse(topics = vec![with!(TopicProducers, partitions = producers)]));
    let described = vec![with!(DescribedTransaction, topics = partitions())];
    exchange!(DescribeTransactionsRequest(ids = one()) =>
        DescribeTransactionsResponse(transactions = described));
    exchange!(ListTransactionsRequest(states = one(), producer_ids = one()) =>
        ListTransactionsResponse(unknown_states = one(), transactions = one()));
}

#[test]
fn security_matches_an_independent_codec_in_every_version() {
    exchange!(SaslHandshakeRequest => SaslHandshakeResponse(mechanisms = one()));
    exchange!(SaslAuthenticateRequest => SaslAuthenticateResponse);
    exchange!(DescribeAclsRequest =>
        DescribeAclsResponse(resources = vec![with!(ResourceAcls, acls = one())]));
    exchange!(CreateAclsRequest(acls = one()) => CreateAclsResponse(results = one()));
    exchange!(DeleteAclsRequest(filters = one()) =>
        DeleteAclsResponse(results = vec![with!(DeletedAcls, acls = one())]));
    let entries = Some(vec![DescribedQuotas { entity: one(), values: one() }]);
    exchange!(DescribeClientQuotasRequest(filters = one()) =>
        DescribeClientQuotasResponse(entries = entries));
    exchange!(AlterClientQuotasRequest(entries = vec![QuotaEdits { entity: one(), edits: one() }]) =>
        AlterClientQuotasResponse(entries = vec![with!(AlteredQuotas, entity = one())]));
    exchange!(DescribeUserScramCredentialsRequest(users = Some(one())) =>
        DescribeUserScramCredentialsResponse(users = vec![with!(DescribedUser, credentials = one())]));
    exchange!(AlterUserScramCredentialsRequest(deletions = one(), upsertions = one()) =>
        AlterUserScramCredentialsResponse(users = one()));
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
        version in 4i16..=13,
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
