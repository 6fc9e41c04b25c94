//! The answers to why a group is behind, and the words for them.

use serde::{Deserialize, Serialize};

use crate::kafka::protocol::messages::group_lag::LagCause;

/// The six causes. If a group has several, the first is the one to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    RecordsLost,
    NoMember,
    OpenTransaction,
    Quota,
    HotPartition,
    SlowMember,
}

/// What has been observed. Of two reasons with one cause and subject, the first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    RecordsLost,
    NoMember,
    OpenTransaction,
    Quota,
    HotPartition,
    DelaysRebalance,
    Stuck,
    Slow,
    Paused,
    /// This and the rest settle no cause. They arise when the broker does not show enough.
    SlowOrThrottled,
    NoCommitSeen,
    Rebalancing,
}

/// One reason, and the partitions of a topic to which it applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    /// What is at fault: a member's id, a partition's number, a quota's entity or a transactional
    /// id. It is empty if there is no such thing, or it is not known.
    pub subject: String,
    /// The client id of the consumer that is behind, or empty.
    pub client_id: String,
    pub partitions: Vec<i32>,
}

impl Finding {
    /// The finding as SapwoodGroupLag sends it, and `sapwood group describe` shows it.
    pub fn into_message(self, topic: &str) -> LagCause {
        let cause = self.reason.cause();
        LagCause {
            topic: topic.into(),
            partitions: self.partitions,
            cause: cause.map_or("", Cause::name).into(),
            subject: self.subject,
            client_id: self.client_id,
            explanation: self.reason.explanation().into(),
            remedy: cause.map_or("", Cause::remedy).into(),
        }
    }
}

impl Cause {
    const ALL: [Self; 6] = [
        Self::RecordsLost,
        Self::NoMember,
        Self::OpenTransaction,
        Self::Quota,
        Self::HotPartition,
        Self::SlowMember,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }

    /// The cause's name in metrics and in the commands' output.
    pub fn name(self) -> &'static str {
        match self {
            Self::RecordsLost => "records_lost",
            Self::NoMember => "no_member",
            Self::OpenTransaction => "open_transaction",
            Self::Quota => "quota",
            Self::HotPartition => "hot_partition",
            Self::SlowMember => "slow_member",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::RecordsLost => "raise the topic's retention, and resend what was lost",
            Self::NoMember => "start a consumer, or delete offsets that are not needed",
            Self::OpenTransaction => "end it in its producer, or use sapwood transaction terminate",
            Self::Quota => "raise consumer_byte_rate with sapwood quota",
            Self::HotPartition => "spread the keys; more partitions will not help",
            Self::SlowMember => "speed up or restart its handler, or add members",
        }
    }
}

impl Reason {
    pub fn cause(self) -> Option<Cause> {
        Some(match self {
            Self::RecordsLost => Cause::RecordsLost,
            Self::NoMember => Cause::NoMember,
            Self::OpenTransaction => Cause::OpenTransaction,
            Self::Quota => Cause::Quota,
            Self::HotPartition => Cause::HotPartition,
            Self::DelaysRebalance | Self::Stuck | Self::Slow | Self::Paused => Cause::SlowMember,
            Self::SlowOrThrottled | Self::NoCommitSeen | Self::Rebalancing => return None,
        })
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::RecordsLost => "records were deleted before the group had committed them",
            Self::NoMember => "no consumer is reading for the group",
            Self::OpenTransaction => "the group stands at the start of an open transaction",
            Self::Quota => "the consumer spends most of its time waiting for its quota",
            Self::HotPartition => {
                "one partition takes far more records than the others, and swamps its consumer"
            }
            Self::DelaysRebalance => {
                "a rebalance is waiting for the member, which is stuck or dead"
            }
            Self::Stuck => "the consumer has stopped making progress",
            Self::Slow => "the consumer is making progress, but its records wait long",
            Self::Paused => "the consumer reads its other partitions, and may have paused these",
            Self::SlowOrThrottled => {
                "the consumer is making progress, but its records wait long. It cannot be told \
                 from here whether a quota is holding it back"
            }
            Self::NoCommitSeen => {
                "no offset moved while this command watched. This broker does not show whether a \
                 consumer is stuck, gone, or only commits rarely"
            }
            Self::Rebalancing => "the group is rebalancing",
        }
    }
}
