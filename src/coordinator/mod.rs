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

pub mod group;
pub mod lag;
mod memory;
mod outbox;
mod regex;
mod timers;
pub mod transaction;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::time::Instant;

pub use self::group::{
    ClientInfo, ConsumerId, GroupActivity, GroupCoordinator, GroupReport, LostRecords, WorkPeriod,
};
pub use self::memory::{Headroom, MemoryUse};
pub use self::outbox::{Outbox, PendingWrite, Reply};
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
    pub headroom: Headroom,
}

/// What a driver needs of either kind of coordinator.
pub trait CoordinatorState {
    /// Collects the records of the log, from which the coordinator is then loaded.
    type Loader: Default;

    /// Gives the loader the next record, and returns whether it could be decoded. `open_producer`
    /// is the id of its producer if it is in a transaction that is still open.
    fn replay(loader: &mut Self::Loader, record: Record<'_>, open_producer: Option<i64>) -> bool;
    fn load(loader: Self::Loader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self;
    /// The memory left for this kind, given what all coordinators of the kind use together.
    fn headroom(config: &BrokerConfig, used: MemoryUse) -> Headroom;
    fn usage(&self) -> MemoryUse;
    fn outbox(&mut self) -> &mut Outbox;
    /// When [`Self::catch_up`] next has something to do, unless the catalog changes first.
    fn next_deadline(&self) -> Option<Instant>;
    /// Acts on passed deadlines and on changes to the catalog. Call it before every request.
    fn catch_up(&mut self, cx: CoordinatorContext<'_>);
}

/// The partition of the coordinators' topic that holds a group or a transactional id. This is
/// Java's `String.hashCode`, so that the records are where Kafka would look for them.
pub fn partition_of(name: &str, partitions: usize) -> usize {
    let hash = |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    name.encode_utf16().fold(0, hash).checked_abs().unwrap_or(0) as usize % partitions
}
