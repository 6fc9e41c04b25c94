//! The client's errors. Each message names the cause and, where there is one, the remedy.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Offset;
use crate::base::config::Endpoint;
use crate::base::printable::is_unprintable;
use crate::kafka::protocol::{DecodeError, ErrorCode};

pub type Result<T, E = ClientError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot reach a broker at {broker}: {cause}; check that it is running, and --bootstrap"
    )]
    Unreachable { broker: Endpoint, cause: Arc<io::Error> },
    #[error(
        "{broker} has not answered {api} in {} seconds; look for the cause in its log", .waited.as_secs()
    )]
    Silent { broker: Endpoint, api: &'static str, waited: Duration },
    #[error(
        "{0} closed the connection during the TLS handshake; check that the broker is running, and that this listener has TLS, as security.protocol in --command-config says"
    )]
    ClosedInHandshake(Endpoint),
    /// A certificate was refused, or the two sides have no TLS in common.
    #[error(
        "no TLS connection could be made to {broker}: {cause}; check security.protocol and the ssl settings in --command-config"
    )]
    Tls { broker: Endpoint, cause: Arc<io::Error> },
    #[error("{0} closed the connection; if it asks for a login, give one with --command-config")]
    ClosedBeforeLogin(Endpoint),
    /// The server's last SCRAM message, or its first, was not what a holder of the password would
    /// send.
    #[error("the broker could not show that it knows the password; check --bootstrap")]
    BadServerProof,
    #[error(
        "{broker} is not a plaintext Kafka listener: {cause}; if it has TLS, pass --command-config"
    )]
    NotKafka { broker: Endpoint, cause: DecodeError },
    #[error("{broker} sent a response that cannot be read: {cause}")]
    BadResponse { broker: Endpoint, cause: DecodeError },
    #[error("there is no broker {id} that is up; those that are have the ids {up:?}")]
    NoBroker { id: i32, up: Vec<i32> },
    #[error("{broker} has no version of {api} in common with this client")]
    Unsupported { broker: Endpoint, api: &'static str },
    #[error("the broker's answer leaves out {0}")]
    Unanswered(String),
    /// The broker answered with an error code. `subject` says what the request was about.
    #[error("the broker answered {code} for {subject}{}{}", detail(.message), remedy(*.code))]
    Refused { subject: String, code: ErrorCode, message: Option<String> },
    #[error("there is no topic {0:?}; check the name, or create it")]
    NoTopic(String),
    #[error("topic {0:?} already exists; choose another name, or pass --if-not-exists")]
    TopicExists(String),
    #[error("there is no partition {index}; the topic has 0 to {}", .count - 1)]
    NoPartition { index: i32, count: i32 },
    #[error("offset {offset} is outside partition {index}, which runs from {} to {}", .range.start(), .range.end())]
    OutOfRange { index: i32, offset: Offset, range: RangeInclusive<Offset> },
    #[error(
        "partition {index} no longer has offset {offset}, since records were deleted before they were read; run again to go on with what is left"
    )]
    OffsetDeleted { index: i32, offset: Offset },
    #[error(
        "partition {index} of {topic:?} has no offset to shift; leave it out, or use --to-offset"
    )]
    NothingToShift { topic: String, index: i32 },
    #[error("the batch at offset {offset} of partition {index} is damaged, or too large to expand")]
    BadBatch { index: i32, offset: Offset },
    #[error(
        "partition {index} has message format {magic} at offset {offset}, from before Kafka 0.11, which sapwood does not read; start after those records with --offset, or copy them with Kafka's own tools"
    )]
    OldFormat { index: i32, offset: Offset, magic: i8 },
    #[error(
        "topic {0:?} was deleted and created again while it was being read; run again to read the new topic"
    )]
    TopicReplaced(String),
    #[error("there is no consumer group {0:?}; check the name with `sapwood group list`")]
    NoGroup(String),
    #[error(
        "group {0:?} has live members; stop them, and try again once `sapwood group describe` shows none"
    )]
    GroupInUse(String),
    #[error(
        "members of group {group:?} subscribe to topic {topic:?}; stop or unsubscribe them first"
    )]
    TopicInUse { group: String, topic: String },
    #[error(
        "the members of group {0:?} are not consumers that offer the range assignor; add it to their partition.assignment.strategy, or use another group"
    )]
    OtherAssignor(String),
    #[error("the leader of group {0:?} sent an assignment that cannot be read; use another group")]
    BadAssignment(String),
}

/// The broker's own message, with control characters blanked so that it cannot drive the terminal.
fn detail(message: &Option<String>) -> String {
    let said = message.iter().filter(|text| !text.is_empty());
    said.map(|text| format!(": {}", text.replace(is_unprintable, " "))).collect()
}

/// Advice for the codes that come without a message, and that the user can do something about.
fn remedy(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::INVALID_GROUP_ID => "; give the group a name that is not empty",
        ErrorCode::INVALID_TOPIC_EXCEPTION => {
            "; a topic's name has 1 to 249 ASCII letters, digits, '.', '_' or '-', and is not one of the broker's own"
        }
        ErrorCode::GROUP_MAX_SIZE_REACHED => {
            "; stop another member, or raise the broker's group.max.size or group.consumer.max.size"
        }
        ErrorCode::INVALID_SESSION_TIMEOUT => {
            "; the broker's group.min.session.timeout.ms and group.max.session.timeout.ms must allow 45000"
        }
        ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => {
            "; try again, or look for the cause in the broker's log"
        }
        ErrorCode::SASL_AUTHENTICATION_FAILED
        | ErrorCode::UNSUPPORTED_SASL_MECHANISM
        | ErrorCode::ILLEGAL_SASL_STATE => "; check the file in --command-config",
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            "; grant the right with `sapwood acl add`, or log in as another user with --command-config"
        }
        ErrorCode::SECURITY_DISABLED => {
            "; to use ACLs, set authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer on the broker"
        }
        ErrorCode::THROTTLING_QUOTA_EXCEEDED => {
            "; try again later, or raise this client's controller_mutation_rate"
        }
        _ => "",
    }
}

impl ClientError {
    pub(super) fn unreachable(broker: &Endpoint, cause: io::Error) -> Self {
        Self::Unreachable { broker: broker.clone(), cause: cause.into() }
    }

    /// Classifies a failure of the TLS handshake. Only one of the protocol or of a certificate is
    /// final. A forwarder whose broker is restarting accepts the connection, and then closes it.
    pub(super) fn of_handshake(broker: &Endpoint, cause: io::Error) -> Self {
        use io::ErrorKind::*;
        match cause.kind() {
            InvalidData => Self::Tls { broker: broker.clone(), cause: cause.into() },
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::ClosedInHandshake(broker.clone()),
            _ => Self::unreachable(broker, cause),
        }
    }

    /// Turns an error code into `Refused`. `subject` is called only if there is an error.
    pub(super) fn check(
        code: ErrorCode,
        message: Option<String>,
        subject: impl FnOnce() -> String,
    ) -> Result<()> {
        if code.is_error() {
            Err(Self::Refused { subject: subject(), code, message })
        } else {
            Ok(())
        }
    }

    pub(super) fn no_leader(subject: String) -> Self {
        Self::Refused { subject, code: ErrorCode::LEADER_NOT_AVAILABLE, message: None }
    }

    pub(super) fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the sender is not a member of the group's present generation, or soon will not be.
    pub fn demands_rejoin(&self) -> bool {
        use ErrorCode as E;
        let codes = [E::REBALANCE_IN_PROGRESS, E::ILLEGAL_GENERATION, E::UNKNOWN_MEMBER_ID];
        self.code().is_some_and(|code| codes.contains(&code))
    }

    /// Whether the same request may succeed later, as after a restart or a change of leader.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Refused { code, .. } => code.is_retriable(),
            _ => self.unreachable_broker().is_some(),
        }
    }

    /// Whether the broker may have carried out the request all the same.
    pub(super) fn leaves_doubt(&self) -> bool {
        match self {
            Self::Refused { code, .. } => {
                matches!(*code, ErrorCode::REQUEST_TIMED_OUT | ErrorCode::NETWORK_EXCEPTION)
            }
            Self::Unreachable { cause, .. } => cause.kind() != io::ErrorKind::ConnectionRefused,
            _ => matches!(self, Self::Silent { .. } | Self::ClosedBeforeLogin(_)),
        }
    }

    /// The broker, if the error is that it is down, silent, or closed the connection.
    pub fn unreachable_broker(&self) -> Option<&Endpoint> {
        match self {
            Self::Unreachable { broker, .. }
            | Self::Silent { broker, .. }
            | Self::ClosedInHandshake(broker)
            | Self::ClosedBeforeLogin(broker) => Some(broker),
            _ => None,
        }
    }
}
