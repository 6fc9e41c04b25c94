//! The requests of transactional producers, and of the tools that look at them.

use super::committed_offsets::{OffsetCommitRequest, PartitionCommit, TopicCommit, TopicErrors};
use super::partitions::TopicPartitions;
use crate::base::{Offset, Timestamp};
use crate::kafka::protocol::ErrorCode;

/// From this version on, AddPartitionsToTxn is for brokers, and has a list of transactions.
pub const ADDS_MANY_FROM: i16 = 4;

messages! {
    struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
    }

    struct AddPartitionsToTxnRequest {
        transactions: Vec<PartitionsToAdd> [ADDS_MANY_FROM..],
        transactional_id: String [..ADDS_MANY_FROM],
        producer_id: i64 [..ADDS_MANY_FROM],
        producer_epoch: i16 [..ADDS_MANY_FROM],
        topics: Vec<TopicPartitions> [..ADDS_MANY_FROM],
    }

    struct PartitionsToAdd {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        /// Whether to ask if the partitions are in the transaction, and add none.
        verify_only: bool,
        topics: Vec<TopicPartitions>,
    }

    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode [ADDS_MANY_FROM..],
        transactions: Vec<AddedPartitions> [ADDS_MANY_FROM..],
        topics: Vec<TopicErrors> [..ADDS_MANY_FROM],
    }

    struct AddedPartitions {
        transactional_id: String,
        topics: Vec<TopicErrors>,
    }

    struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group: String,
    }

    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
    }

    struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        is_committed: bool,
    }

    struct EndTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }

    struct TxnOffsetCommitRequest {
        transactional_id: String,
        group: String,
        producer_id: i64,
        producer_epoch: i16,
        member_epoch: i32 [3..] = -1,
        member_id: String [3..],
        instance_id: Option<String> [3..],
        topics: Vec<TxnTopicCommit>,
    }

    struct TxnTopicCommit {
        name: String,
        partitions: Vec<TxnPartitionCommit>,
    }

    struct TxnPartitionCommit {
        index: i32,
        offset: Offset,
        leader_epoch: i32 [2..] = -1,
        metadata: Option<String>,
    }

    struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicErrors>,
    }

    struct WriteTxnMarkersRequest {
        markers: Vec<MarkerToWrite>,
    }

    struct MarkerToWrite {
        producer_id: i64,
        producer_epoch: i16,
        is_committed: bool,
        topics: Vec<TopicPartitions>,
        coordinator_epoch: i32,
        /// At 2, the marker's epoch is the one after the transaction's.
        transaction_version: i8 [2..],
    }

    struct WriteTxnMarkersResponse {
        markers: Vec<WrittenMarker>,
    }

    struct WrittenMarker {
        producer_id: i64,
        topics: Vec<TopicErrors>,
    }

    struct DescribeProducersRequest {
        topics: Vec<TopicPartitions>,
    }

    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicProducers>,
    }

    struct TopicProducers {
        name: String,
        partitions: Vec<PartitionProducers>,
    }

    struct PartitionProducers {
        index: i32,
        error: ErrorCode,
        error_message: Option<String>,
        producers: Vec<DescribedProducer>,
    }

    struct DescribedProducer {
        id: i64,
        epoch: i32,
        last_sequence: i32,
        last_timestamp: Timestamp,
        coordinator_epoch: i32,
        open_from: Offset,
    }

    struct DescribeTransactionsRequest {
        ids: Vec<String>,
    }

    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transactions: Vec<DescribedTransaction>,
    }

    struct DescribedTransaction {
        error: ErrorCode,
        id: String,
        state: String,
        timeout_ms: i32,
        began: Timestamp,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicPartitions>,
    }

    struct ListTransactionsRequest {
        states: Vec<String>,
        producer_ids: Vec<i64>,
        longer_than_ms: i64 [1..] = -1,
        pattern: Option<String> [2..],
    }

    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        unknown_states: Vec<String>,
        transactions: Vec<ListedTransaction>,
    }

    struct ListedTransaction {
        id: String,
        producer_id: i64,
        state: String,
    }
}

impl From<TxnOffsetCommitRequest> for OffsetCommitRequest {
    fn from(request: TxnOffsetCommitRequest) -> Self {
        let TxnOffsetCommitRequest { group, member_epoch, member_id, instance_id, topics, .. } =
            request;
        let partition = |TxnPartitionCommit { index, offset, leader_epoch, metadata }| {
            PartitionCommit { index, offset, leader_epoch, metadata }
        };
        let topics = topics.into_iter().map(|TxnTopicCommit { name, partitions }| TopicCommit {
            name,
            partitions: partitions.into_iter().map(partition).collect(),
        });
        let topics = topics.collect();
        Self { group, member_epoch, member_id, instance_id, topics, ..Default::default() }
    }
}
