//! What the log says of the errors whose responses do not explain them.
//!
//! Every error code of every response is looked up in [`remedy`]. Three kinds of refusal are
//! missing there on purpose, since they are logged where more is known of them: those of the ACLs,
//! of a change to the catalog, and of an invalid batch. The other missing codes are part of a
//! client's ordinary life, such as REBALANCE_IN_PROGRESS.

use crate::kafka::format::validate::BatchError;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};

/// The cause of an error and its remedy, or `None` if the error is not to be logged.
pub fn remedy(api: Api, error: ErrorCode) -> Option<&'static str> {
    use ErrorCode as Code;
    Some(match (api, error) {
        (_, Code::INVALID_REQUIRED_ACKS) => "acks must be 0, 1 or all.",
        (ProduceRequest::API | DeleteRecordsRequest::API, Code::INVALID_TOPIC_EXCEPTION) => {
            "Only the broker may change an internal topic. Use another topic."
        }
        (ProduceRequest::API, Code::KAFKA_STORAGE_ERROR) => {
            "The disk is full, or the partition is offline. An earlier line in this log says which."
        }
        (ProduceRequest::API, Code::POLICY_VIOLATION) => {
            "The client or the topic has too many idempotent producers. Reuse producers, lower \
             producer.id.expiration.ms, or raise sapwood.memory.bytes."
        }
        (_, Code::OUT_OF_ORDER_SEQUENCE_NUMBER) => {
            "A batch does not follow its producer's last one. If the producer does not recover by \
             itself, restart it."
        }
        (WriteTxnMarkersRequest::API, Code::INVALID_TXN_STATE | Code::INVALID_PRODUCER_EPOCH) => {
            "The partition has no open transaction of that producer and epoch. Describe its \
             producers, and try again."
        }
        (_, Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH) => {
            "Another producer has taken this transactional.id, or the transaction has timed out or \
             been aborted. Give each producer its own id, or raise its transaction.timeout.ms."
        }
        (_, Code::INVALID_PRODUCER_ID_MAPPING) => {
            "The transactional.id has another producer, or has been idle for \
             transactional.id.expiration.ms. Restart the producer."
        }
        (_, Code::INVALID_TXN_STATE | Code::TRANSACTION_ABORTABLE) => {
            "The request does not fit the state of its transaction, which may have timed out. The \
             producer must abort it."
        }
        (_, Code::INVALID_TRANSACTION_TIMEOUT) => {
            "The producer's transaction.timeout.ms is above the broker's \
             transaction.max.timeout.ms. Lower the one, or raise the other."
        }
        (
            InitProducerIdRequest::API
            | AddPartitionsToTxnRequest::API
            | AddOffsetsToTxnRequest::API
            | TxnOffsetCommitRequest::API,
            Code::POLICY_VIOLATION,
        ) => {
            "The memory for transactions is nearly full, and this application holds much of it. \
             Reuse transactional ids, lower transactional.id.expiration.ms, or raise \
             sapwood.transactions.memory.bytes."
        }

        (_, Code::INVALID_GROUP_ID) => "The group's id is empty. Set group.id.",
        (_, Code::INVALID_SESSION_TIMEOUT) => {
            "The consumer's session.timeout.ms must be from the broker's \
             group.min.session.timeout.ms to its group.max.session.timeout.ms."
        }
        (_, Code::INCONSISTENT_GROUP_PROTOCOL) => {
            "The member shares no assignor with the rest of its group. Check its \
             partition.assignment.strategy, and that no other application has this group.id."
        }
        (_, Code::GROUP_MAX_SIZE_REACHED) => {
            "The group is full, or this application's groups hold too much of the memory for \
             groups. Reuse group ids, or raise group.max.size, group.consumer.max.size, \
             sapwood.groups.max or sapwood.groups.memory.bytes."
        }
        (_, Code::FENCED_INSTANCE_ID | Code::UNRELEASED_INSTANCE_ID) => {
            "Another member has the same group.instance.id. Give each member its own."
        }
        (_, Code::UNSUPPORTED_ASSIGNOR) => {
            "The consumer's group.remote.assignor must be among group.consumer.assignors."
        }
        (_, Code::INVALID_REGULAR_EXPRESSION) => {
            "The pattern is not valid in RE2's syntax, or is too complex. Use a simpler one."
        }
        (_, Code::OFFSET_METADATA_TOO_LARGE) => {
            "Commit less metadata, or raise offset.metadata.max.bytes."
        }
        (_, Code::INVALID_COMMIT_OFFSET_SIZE) => {
            "The commit is too large, or this application's groups hold too much of the memory for \
             groups. Reuse group ids, lower offsets.retention.minutes, or raise \
             sapwood.groups.max or sapwood.groups.memory.bytes."
        }
        (ListGroupsRequest::API | ListTransactionsRequest::API, Code::MESSAGE_TOO_LARGE) => {
            "The list is larger than the broker's memory. Filter it, or raise sapwood.memory.bytes."
        }
        (_, Code::NON_EMPTY_GROUP | Code::GROUP_SUBSCRIBED_TO_TOPIC) => {
            "The group has members. Stop them first."
        }
        (FindCoordinatorRequest::API, Code::INVALID_REQUEST) => {
            "sapwood coordinates only consumer groups and transactions, and has no share groups."
        }

        (DeleteRecordsRequest::API, Code::POLICY_VIOLATION) => {
            "The topic is only compacted. Add delete to its cleanup.policy first."
        }
        (DeleteRecordsRequest::API, Code::OFFSET_OUT_OF_RANGE) => {
            "The offset is negative or beyond the partition's end. Give -1 to delete all records."
        }
        (DescribeConfigsRequest::API, Code::POLICY_VIOLATION) => {
            "Describe fewer resources at a time, or raise sapwood.memory.bytes."
        }
        (AlterPartitionReassignmentsRequest::API, Code::INVALID_REPLICA_ASSIGNMENT) => {
            "There is one broker, so each partition must be assigned to it alone."
        }
        (ListOffsetsRequest::API, Code::UNSUPPORTED_VERSION) => {
            "The timestamp is negative, and means nothing in this version of the request."
        }
        (_, Code::ILLEGAL_SASL_STATE) => {
            "The listener has no SASL, or no exchange is under way. Check the client's \
             security.protocol."
        }
        _ => return None,
    })
}

/// Why a batch is refused, with the remedy.
pub fn explain_batch(error: &BatchError) -> String {
    let remedy = match error {
        BatchError::TooLarge { .. } => "raise that, or lower the producer's batch or request size",
        BatchError::AboveAnyLimit { .. } => {
            "lower the producer's batch.size and max.request.size, or set its compression.type"
        }
        BatchError::GrowsTooLarge { .. } => "raise that, or set its compression.type to producer",
        BatchError::TimestampOutOfRange { .. } => {
            "check the producer's clock and that it counts milliseconds, or raise that setting"
        }
        BatchError::InvalidRecord { .. } => "mend the record, or check the topic's cleanup.policy",
        BatchError::Corrupt(_)
        | BatchError::Invalid(_)
        | BatchError::Undecodable(_)
        | BatchError::ClaimsLogAppendTime => "check the client library, or upgrade it",
        // These name their own.
        BatchError::Expands { .. } | BatchError::NeedsMemory { .. } | BatchError::ZstdTooEarly => {
            return error.to_string();
        }
    };
    format!("{error}; {remedy}")
}
