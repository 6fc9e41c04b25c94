//! Why a request got no useful answer.

use std::io;
use std::ops::RangeInclusive;

use crate::config::Endpoint;
use crate::format::Offset;
use crate::protocol::{DecodeError, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot reach a broker at {broker}: {cause}; check that it is running, and --bootstrap"
    )]
    Unreachable { broker: Endpoint, cause: io::Error },
    #[error("{broker} is not a plaintext Kafka listener: {cause}")]
    NotKafka { broker: Endpoint, cause: DecodeError },
    #[error("{broker} has no version of {api} in common with this client")]
    Unsupported { broker: Endpoint, api: &'static str },
    #[error("the broker's answer leaves out {0}")]
    Unanswered(String),
    #[error("the broker answered {code} for {subject}{}", detail(.message))]
    Refused { subject: String, code: ErrorCode, message: Option<String> },
    #[error("there is no topic {0:?}; check the name, or create it")]
    NoTopic(String),
    #[error("topic {0:?} already exists; choose another name, or pass --if-not-exists")]
    TopicExists(String),
    #[error("there is no partition {index}; the topic has 0 to {}", .count - 1)]
    NoPartition { index: i32, count: i32 },
    #[error("offset {offset} is outside partition {index}, which runs from {} to {}", .range.start(), .range.end())]
    OutOfRange { index: i32, offset: Offset, range: RangeInclusive<Offset> },
    #[error("the batch at offset {offset} of partition {index} is damaged, or too large to expand")]
    BadBatch { index: i32, offset: Offset },
}

fn detail(message: &Option<String>) -> String {
    message.iter().map(|text| format!(": {}", text.replace(char::is_control, " "))).collect()
}

impl ClientError {
    pub(super) fn check(
        code: ErrorCode,
        message: Option<String>,
        subject: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        match code.is_error() {
            true => Err(Self::Refused { subject: subject(), code, message }),
            false => Ok(()),
        }
    }

    pub(super) fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { code, .. } => code.is_retriable(),
            _ => false,
        }
    }
}
