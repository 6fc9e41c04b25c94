//! What is known of a group's progress in one topic. Each `Duration` is an age: how long ago
//! something happened.

use std::sync::Arc;
use std::time::Duration;

use super::traffic::Traffic;

#[derive(Clone, Default)]
pub struct Facts {
    /// How much later than its own commit interval a consumer may be.
    pub threshold: Duration,
    /// The usual time between two commits of a partition, if that has been seen.
    pub commit_interval: Option<Duration>,
    /// The consumers that the other fields refer to by their place here.
    pub consumers: Vec<Consumer>,
    /// The member that a rebalance is waiting for, and how long that has been under way.
    pub awaited: Option<(usize, Duration)>,
    pub partitions: Vec<PartitionFacts>,
    pub traffic: Arc<Traffic>,
}

/// A member, or a consumer that commits for the group and assigns itself its partitions.
#[derive(Clone, Default)]
pub struct Consumer {
    pub id: String,
    pub client_id: String,
    /// Whether it is known to have stopped fetching.
    pub has_stopped_fetching: bool,
    /// Whether it fetches with `read_committed`, if that is known.
    pub reads_committed: Option<bool>,
    pub throttling: Throttling,
    /// When it last moved an offset, in any topic.
    pub moved: Duration,
}

#[derive(Clone, Default)]
pub enum Throttling {
    #[default]
    NoQuota,
    /// A quota may apply, and its effect cannot be seen.
    Unknown,
    Quota {
        /// Whose quota it is.
        entity: String,
        /// The share of the recent past that the consumer has had to wait, from 0 to 1.
        share: f64,
        /// The oldest delivery that it is known not to have committed.
        unprocessed: Option<Unprocessed>,
    },
}

/// Records that a consumer has been sent, and has not committed.
#[derive(Clone, Copy)]
pub struct Unprocessed {
    pub delivered: Duration,
    /// When their partition was last committed.
    pub committed: Duration,
}

#[derive(Clone)]
pub struct PartitionFacts {
    pub index: i32,
    pub owner: Owner,
    /// Whether records after the committed offset have been deleted.
    pub has_lost: bool,
    /// It is `None` if the group has nothing left to read.
    pub backlog: Option<Backlog>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Nobody,
    Consumer(usize),
    /// No member has the partition, but a consumer that uses `assign()` may be reading it. This
    /// consumer has no id, and holds what is known of such a one.
    Unseen(usize),
    /// A rebalance has yet to decide.
    Undecided,
}

/// The oldest record that the group has not committed in a partition.
#[derive(Clone, Default)]
pub struct Backlog {
    pub appended: Duration,
    /// When its present owner could first have read it. That is later than its append after a
    /// rebalance, a rewind, or the end of a transaction that held it back.
    pub readable: Duration,
    /// It is `None` if the broker does not tell, and no commit has been seen.
    pub progress: Option<Progress>,
    /// The open transaction, if the group has committed all that comes before it and none of it.
    pub transaction: Option<BlockingTransaction>,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// When the partition was last committed. Java repeats a commit whose offset has not changed.
    pub committed: Duration,
    /// When its committed offset last changed.
    pub moved: Duration,
}

#[derive(Clone)]
pub struct BlockingTransaction {
    /// Its transactional id, or else its producer. It is empty if neither is known.
    pub name: String,
    pub opened: Duration,
}
