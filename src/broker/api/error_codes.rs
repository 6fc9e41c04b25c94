//! Our errors as Kafka's error codes. The matches list every variant, so that a new one has to
//! choose its code.

use crate::base::config::{AlterConfigError, ConfigResourceType};
use crate::catalog::TopicError;
use crate::kafka::format::validate::BatchError;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::READ_COMMITTED;
use crate::storage::{AppendError, Isolation, ProducerError, ReadError, StorageError};

impl From<&BatchError> for ErrorCode {
    fn from(error: &BatchError) -> Self {
        match error {
            BatchError::Corrupt(_) => Self::CORRUPT_MESSAGE,
            BatchError::Invalid(_)
            | BatchError::InvalidRecord { .. }
            | BatchError::Expands { .. } => Self::INVALID_RECORD,
            BatchError::TooLarge { .. }
            | BatchError::AboveAnyLimit { .. }
            | BatchError::GrowsTooLarge { .. }
            | BatchError::NeedsMemory { .. } => Self::MESSAGE_TOO_LARGE,
            BatchError::TimestampOutOfRange { .. } | BatchError::ClaimsLogAppendTime => {
                Self::INVALID_TIMESTAMP
            }
            BatchError::ZstdTooEarly => Self::UNSUPPORTED_COMPRESSION_TYPE,
            BatchError::Undecodable(_) => Self::UNKNOWN_SERVER_ERROR,
        }
    }
}

impl From<&StorageError> for ErrorCode {
    fn from(error: &StorageError) -> Self {
        match error {
            StorageError::Closed => Self::NOT_LEADER_OR_FOLLOWER,
            StorageError::Removed => Self::UNKNOWN_TOPIC_OR_PARTITION,
            StorageError::Disk(_)
            | StorageError::Damaged { .. }
            | StorageError::Inconsistent { .. }
            | StorageError::Refused { .. } => Self::KAFKA_STORAGE_ERROR,
        }
    }
}

impl From<&AppendError> for ErrorCode {
    fn from(error: &AppendError) -> Self {
        match error {
            AppendError::Producer(ProducerError::OutOfOrder { .. }) => {
                Self::OUT_OF_ORDER_SEQUENCE_NUMBER
            }
            AppendError::Producer(ProducerError::OldEpoch { .. }) => Self::INVALID_PRODUCER_EPOCH,
            AppendError::Producer(ProducerError::NotInTransaction) => Self::TRANSACTION_ABORTABLE,
            AppendError::Producer(ProducerError::TransactionOpen) => Self::INVALID_TXN_STATE,
            AppendError::Storage(error) => error.into(),
            // The code must not be retriable, or a later batch could find room and pass this one.
            AppendError::TooManyProducers => Self::POLICY_VIOLATION,
            AppendError::NoPartition => Self::UNKNOWN_TOPIC_OR_PARTITION,
        }
    }
}

impl From<&ReadError> for ErrorCode {
    fn from(error: &ReadError) -> Self {
        match error {
            ReadError::OutOfRange(_) => Self::OFFSET_OUT_OF_RANGE,
            ReadError::Storage(error) => error.into(),
        }
    }
}

impl From<&TopicError> for ErrorCode {
    fn from(error: &TopicError) -> Self {
        match error {
            TopicError::BadName
            | TopicError::Reserved
            | TopicError::Internal
            | TopicError::Collides(_)
            | TopicError::NameTooLongForCount => Self::INVALID_TOPIC_EXCEPTION,
            TopicError::Exists(_) | TopicError::BeingDeleted(_) => Self::TOPIC_ALREADY_EXISTS,
            TopicError::NoIncrease { .. } => Self::INVALID_PARTITIONS,
            TopicError::TooManyPartitions { .. } => Self::POLICY_VIOLATION,
        }
    }
}

/// The code for a refused change of settings. Kafka calls a bad value for a broker a bad request,
/// and one for a topic or a group a bad setting.
pub fn for_config_error(error: &AlterConfigError, kind: ConfigResourceType) -> ErrorCode {
    match error {
        AlterConfigError::Unknown { .. } | AlterConfigError::NotAList(_) => {
            ErrorCode::INVALID_CONFIG
        }
        AlterConfigError::Null(_)
        | AlterConfigError::BadValue { .. }
        | AlterConfigError::TooLong(_)
        | AlterConfigError::RemoteStorage
        | AlterConfigError::Static(_)
        | AlterConfigError::LagsCross { .. }
        | AlterConfigError::OutOfBounds { .. }
        | AlterConfigError::SlowHeartbeat => match kind {
            ConfigResourceType::Topic | ConfigResourceType::Group => ErrorCode::INVALID_CONFIG,
            ConfigResourceType::Broker => ErrorCode::INVALID_REQUEST,
        },
    }
}

pub fn isolation(level: i8) -> Isolation {
    if level == READ_COMMITTED { Isolation::ReadCommitted } else { Isolation::ReadUncommitted }
}
