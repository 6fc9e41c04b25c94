//! The bounds on a group's memory and time. `docs/groups.md` states each of them.

pub use crate::coordinator::memory::ENTRY_BYTES;

/// The size of the ids that a classic group has given out and not yet seen again. Beyond it, the
/// oldest is forgotten. It has room for as many ids as the group has for members.
pub const MAX_PENDING_BYTES: usize = MAX_GROUP_BYTES / 8;
/// The size of one member's protocols. Kafka allows a whole group this much, since the group's
/// record must fit `message.max.bytes`.
pub const MAX_MEMBER_BYTES: usize = 1 << 20;
/// The size of one member of a consumer group. It must leave space for a classic member's
/// protocols.
pub const MAX_CONSUMER_BYTES: usize = 2 * MAX_MEMBER_BYTES;
/// The size of all of a group's members. They are stored as one batch, and sent in one response.
pub const MAX_GROUP_BYTES: usize = 32 << 20;
/// The most protocols, which are assignors, that a classic member may offer.
pub const MAX_PROTOCOLS: usize = 32;
/// The size of the records of one OffsetCommit.
pub const MAX_COMMIT_BYTES: usize = 32 << 20;
/// The most pairs of a member and a topic that it reads. The assignor takes time in proportion.
pub const MAX_SUBSCRIPTIONS: usize = 2_000_000;

/// What a live group counts for, besides its name and contents.
pub const GROUP_BYTES: usize = 1024;
/// What a member counts for, besides its strings and bytes.
pub const MEMBER_BYTES: usize = 1024;
