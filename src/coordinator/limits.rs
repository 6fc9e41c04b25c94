//! What bounds the coordinators' memory and time. `docs/groups.md` states each limit.

use crate::config::GroupsConfig;

/// Whatever the settings say. A join or a rebalance takes time in proportion.
pub const MAX_MEMBERS: usize = 10_000;
/// Ids that a classic group has given out and not yet seen again. The oldest is forgotten.
pub const MAX_INVITED: usize = 1024;
/// Kafka's limit on a whole group, whose record must fit `message.max.bytes`.
pub const MAX_MEMBER_BYTES: usize = 1 << 20;
/// A group's members are stored as one batch, and sent to its leader in one response.
pub const MAX_GROUP_BYTES: usize = 32 << 20;
pub const MAX_PROTOCOLS: usize = 32;
/// The records of one OffsetCommit.
pub const MAX_COMMIT_BYTES: usize = 16 << 20;
/// Distinct ones in a group. Each is matched against every topic when the topics change.
pub const MAX_PATTERNS: usize = 64;
/// For each stage of compiling a pattern. It holds a list of some 200 names.
pub const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// Pairs of a member and a topic that it reads. The assignor takes time in proportion.
pub const MAX_SUBSCRIPTIONS: usize = 2_000_000;

// What each thing counts for, besides its strings and bytes.
pub const GROUP_BYTES: usize = 1024;
pub const MEMBER_BYTES: usize = 1024;
/// A topic for which a group has offsets.
pub const TOPIC_BYTES: usize = 1024;
/// An offset, a subscribed topic, an assigned partition or a protocol.
pub const ENTRY_BYTES: usize = 128;

/// What the broker's groups may still take, all together.
#[derive(Clone, Copy)]
pub struct Room {
    pub for_a_group: bool,
    pub bytes: usize,
}

impl Room {
    pub const NONE: Self = Self { for_a_group: false, bytes: 0 };

    /// New groups are refused first, so that those that exist can still grow.
    pub fn left(config: &GroupsConfig, (groups, bytes): (usize, usize)) -> Self {
        let for_a_group = groups < config.max_groups && bytes < config.memory_bytes / 4 * 3;
        Self { for_a_group, bytes: config.memory_bytes.saturating_sub(bytes) }
    }
}
