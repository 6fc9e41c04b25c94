//! The group and transaction coordinators, as state machines without I/O or a clock.
//!
//! A [`GroupCoordinator`] holds the groups of one partition of `__consumer_offsets`, and a
//! [`TransactionCoordinator`] the transactional ids of one partition of `__transaction_state`. Each
//! call takes a [`CoordinatorContext`], changes the state at once, and leaves records and replies
//! in the [`Outbox`].
//!
//! The driver, in `broker/shard/coordinators`, makes the records durable, in order, before it sends
//! the replies that follow them. If an append fails, the state is ahead of the log, so the driver
//! drops it with its replies and loads it again.
//!
//! A broker may remember millions of ids and offsets, of which few are in use. So a coordinator
//! keeps them all packed (`packed.rs`), and has ordinary structures only for the *live* ones: groups
//! with consumers, and ids with an open transaction. Whatever visits them all does so a [`Page`] at
//! a time.

mod claims;
pub mod group;
pub mod lag;
mod memory;
mod outbox;
mod packed;
mod patterns;
mod regex;
mod timers;
pub mod transaction;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::time::Instant;

pub use self::claims::Claimant;
pub use self::group::{
    ClientInfo, ConsumerId, GroupActivity, GroupCoordinator, GroupReport, LostRecords, WorkPeriod,
};
pub use self::memory::{Headroom, MemoryLimit, MemoryUse};
pub use self::outbox::{Outbox, PendingWrite, Reply};
pub use self::patterns::PatternCache;
pub use self::transaction::TransactionCoordinator;
use crate::base::Timestamp;
use crate::base::config::BrokerConfig;
use crate::base::expiry::ExpiryTime;
use crate::base::metrics::TransactionStats;
use crate::catalog::Snapshot;
use crate::kafka::format::record::Record;

/// All that a coordinator knows of the world outside while it handles one event.
#[derive(Clone, Copy)]
pub struct CoordinatorContext<'a> {
    /// The monotonic time, for timeouts.
    pub now: Instant,
    /// The date to give whatever is stored now.
    pub time: Timestamp,
    /// The time against which offsets and transactional ids expire.
    pub expiry: ExpiryTime,
    pub config: &'a BrokerConfig,
    pub transaction_stats: &'a Arc<TransactionStats>,
    pub catalog: &'a Snapshot,
    pub patterns: &'a PatternCache,
    pub headroom: Headroom,
    /// The client whose request this is, if that is known.
    pub client: Claimant,
}

/// A part of what a coordinator has to list, small enough that making it does not hold up the shard.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The id after which the next page begins, unless this is the last.
    pub next: Option<String>,
}

/// About how many groups, offsets or transactional ids are visited for one [`Page`].
const PAGE_ROWS: usize = 2048;

/// What a driver needs of either kind of coordinator.
pub trait CoordinatorState {
    /// Collects the records of the log, from which the coordinator is then loaded.
    type Loader;

    fn loader(catalog: Arc<Snapshot>) -> Self::Loader;
    /// Gives the loader the next record, and returns whether it could be decoded. `open_producer`
    /// is the id of its producer if it is in a transaction that is still open.
    fn replay(loader: &mut Self::Loader, record: Record<'_>, open_producer: Option<i64>) -> bool;
    fn load(loader: Self::Loader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self;
    /// The limit for this kind, on a broker that has `budget` bytes of memory in all.
    fn limit(config: &BrokerConfig, budget: usize) -> MemoryLimit;
    fn usage(&self) -> MemoryUse;
    fn outbox(&mut self) -> &mut Outbox;
    /// When [`Self::catch_up`] next has something to do, unless the catalog changes first.
    fn next_deadline(&self) -> Option<Instant>;
    /// Acts on passed deadlines and on changes to the catalog. Call it before every request.
    fn catch_up(&mut self, cx: CoordinatorContext<'_>);
    /// Whether [`Self::catch_up`] has begun a search for what has expired or lost its topic.
    fn is_sweeping(&self) -> bool;
    /// Takes that search one short step further. Requests may come between the steps.
    fn sweep(&mut self, cx: CoordinatorContext<'_>);
}

/// The partition of the coordinators' topic that holds a group or a transactional id. This is
/// Java's `String.hashCode`, so that the records are where Kafka would look for them.
pub fn partition_of(name: &str, partitions: usize) -> usize {
    let hash = |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    name.encode_utf16().fold(0, hash).checked_abs().unwrap_or(0) as usize % partitions
}
