//! What bounds the coordinators' memory and time. `docs/groups.md` and `docs/transactions.md` state
//! each limit.

use crate::base::config::GroupsConfig;

/// Whatever the settings say. A join or a rebalance takes time in proportion.
pub const MAX_MEMBERS: usize = 10_000;
/// Ids that a classic group has given out and not yet seen again. The oldest is forgotten.
pub const MAX_INVITED: usize = 1024;
/// Kafka's limit on a whole group, whose record must fit `message.max.bytes`.
pub const MAX_MEMBER_BYTES: usize = 1 << 20;
/// All of a member of a consumer group, which may be a classic one.
pub const MAX_CONSUMER_BYTES: usize = 2 * MAX_MEMBER_BYTES;
/// A group's members are stored as one batch, and sent to its leader in one response.
pub const MAX_GROUP_BYTES: usize = 32 << 20;
pub const MAX_PROTOCOLS: usize = 32;
/// The records of one OffsetCommit.
pub const MAX_COMMIT_BYTES: usize = 16 << 20;
/// Distinct ones in a group. Each is matched against every topic when the topics change.
pub const MAX_PATTERNS: usize = 64;
/// It holds a list of some 150 names.
pub const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// Some tenths of a second, for a pattern that is made to be slow.
pub const MAX_COMPILING_STEPS: usize = 50_000_000;
/// Pairs of a member and a topic that it reads. The assignor takes time in proportion.
pub const MAX_SUBSCRIPTIONS: usize = 2_000_000;

// What each thing counts for, besides its strings and bytes.
pub const GROUP_BYTES: usize = 1024;
pub const MEMBER_BYTES: usize = 1024;
/// A topic for which a group has offsets.
pub const TOPIC_BYTES: usize = 1024;
pub const TRANSACTIONAL_ID_BYTES: usize = 512;
/// An offset, a subscribed topic, a protocol, or a partition that is assigned or in a transaction.
pub const ENTRY_BYTES: usize = 128;

/// What coordinators may still take. The newest things are refused first, so that the others carry on.
#[derive(Clone, Copy)]
pub struct Room {
    /// A group, or a transactional id.
    pub for_one_more: bool,
    /// For more members, offsets and partitions.
    pub for_newcomers: usize,
    /// For those that are there to grow, as members do in a rebalance.
    pub for_growth: usize,
}

impl Room {
    pub const NONE: Self = Self { for_one_more: false, for_newcomers: 0, for_growth: 0 };

    pub fn left(config: &GroupsConfig, (groups, bytes): (usize, usize)) -> Self {
        let room = Self::of(config.memory_bytes, bytes);
        Self { for_one_more: room.for_one_more && groups < config.max_groups, ..room }
    }

    pub fn of(limit: usize, used: usize) -> Self {
        Self {
            for_one_more: used < limit / 4 * 3,
            for_newcomers: usize::MAX,
            for_growth: usize::MAX,
        }
        .within(limit, used)
    }

    /// Under a further limit, of which `used` is taken.
    pub(super) fn within(self, limit: usize, used: usize) -> Self {
        let for_newcomers = self.for_newcomers.min((limit / 8 * 7).saturating_sub(used));
        Self { for_newcomers, for_growth: self.for_growth.min(limit.saturating_sub(used)), ..self }
    }

    pub(super) fn for_member(self, is_new: bool) -> usize {
        if is_new { self.for_newcomers } else { self.for_growth }
    }
}
