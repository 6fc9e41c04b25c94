//! The records of `__consumer_offsets`, in Kafka's layouts. A key's version says what kind of
//! record it is, and a null value deletes the key.

use bytes::Bytes;

use super::Versioned;
use super::messages::classic_group::Protocol;
use super::messages::consumer_group::IdAssignment;
use crate::base::{Offset, Timestamp, Uuid};

/// The kinds of key. Kafka has more, which say nothing that cannot be worked out again, or belong
/// to other types of group.
pub mod kind {
    pub const OLD_COMMIT: i16 = 0;
    pub const COMMIT: i16 = 1;
    pub const CLASSIC_GROUP: i16 = 2;
    pub const GROUP_EPOCH: i16 = 3;
    pub const MEMBER: i16 = 5;
    pub const TARGET_EPOCH: i16 = 6;
    pub const TARGET: i16 = 7;
    pub const PROGRESS: i16 = 8;

    pub const ALL: [i16; 8] =
        [OLD_COMMIT, COMMIT, CLASSIC_GROUP, GROUP_EPOCH, MEMBER, TARGET_EPOCH, TARGET, PROGRESS];
}

/// The versions of values that Kafka 4.4 writes. Those of consumer groups are all 0.
pub const COMMIT_VERSION: i16 = 4;
/// The only version in which a commit has an expiry time of its own.
pub const EXPIRING_COMMIT_VERSION: i16 = 1;
pub const CLASSIC_GROUP_VERSION: i16 = 3;

messages! {
    struct Key {
        group: String,
        topic: String [..=kind::COMMIT],
        partition: i32 [..=kind::COMMIT],
        member_id: String [[kind::MEMBER, kind::TARGET, kind::PROGRESS]],
    }

    struct CommitValue {
        offset: Offset,
        leader_epoch: i32 [3..] = -1,
        metadata: String,
        time: Timestamp,
        expires: Timestamp [1..=1] = Timestamp::NONE,
    } + tag 0 topic_id: Uuid;

    struct ClassicGroupValue {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        state_since: Timestamp [2..] = Timestamp::NONE,
        members: Vec<ClassicMemberValue>,
    }

    struct ClassicMemberValue {
        member_id: String,
        instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32,
        metadata: Bytes,
        assignment: Bytes,
    }

    /// The epoch of a consumer group, or of its target assignment.
    struct EpochValue {
        epoch: i32,
    }

    /// What a member of a consumer group has said about itself in its heartbeats.
    struct MemberValue {
        instance_id: Option<String>,
        rack: Option<String>,
        client_id: String,
        client_host: String,
        topics: Vec<String>,
        pattern: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        assignor: Option<String>,
    } + tag 0 classic: Option<ClassicDetails>;

    struct ClassicDetails {
        session_timeout_ms: i32,
        protocols: Vec<Protocol>,
    }

    /// A member's current assignment, on the way to its target.
    struct ProgressValue {
        epoch: i32,
        previous_epoch: i32,
        state: i8,
        assigned: Vec<HeldPartitions>,
        revoking: Vec<HeldPartitions>,
    }

    struct HeldPartitions {
        topic: Uuid,
        partitions: Vec<i32>,
    } + tag 0 since_epochs: Option<Vec<i32>>;
}

impl MemberValue {
    /// The details of a member that uses the classic protocol. Kafka writes the tag as null for any
    /// other member, since it reads a missing tag as empty details.
    pub fn classic_details(&self) -> Option<&ClassicDetails> {
        self.classic.as_ref()?.as_ref()
    }
}

pub type TargetValue = IdAssignment;

nullable!(ClassicDetails, 0);

macro_rules! flexible_from {
    ($($name:ident $version:literal),*) => {$(
        impl Versioned for $name {
            const FLEXIBLE_FROM: i16 = $version;
        }
    )*};
}

impl Versioned for Key {}
flexible_from!(CommitValue 4, ClassicGroupValue 4, EpochValue 0, MemberValue 0, TargetValue 0, ProgressValue 0);
