//! Consumer groups and transactions, as state machines without I/O or a clock.
//!
//! [`Groups`] holds those of one partition of `__consumer_offsets`, and [`Transactions`] those of one
//! of `__transaction_state`. Each call takes a [`CoordinatorContext`], changes the state at once, and leaves records
//! and replies in the [`Outbox`]. Whoever drives it makes each round's records durable, in order, before
//! sending its replies. If that fails, the replies are dropped and the state is built anew from the log.

mod classic;
mod commits;
mod consumer;
pub mod context;
mod group;
mod groups;
mod limits;
mod load;
mod losses;
mod member;
mod outbox;
mod pace;
mod pending;
mod regex;
pub mod transactions;

#[cfg(test)]
mod tests;

pub use consumer::{Heartbeat, Viewer};
pub use context::CoordinatorContext;
pub use group::Report;
pub use groups::Groups;
pub use limits::Room;
pub use load::Loader;
pub use losses::Losses;
pub use member::{Client, Join, join_refusal, sync_refusal};
pub use outbox::{Outbox, Reply};
pub use pace::{Committer, Effort, Stretch};
pub use regex::Regex;
pub use transactions::Transactions;

/// Kafka's rule, so that a group's or a transactional id's records are where Kafka would look for them.
pub fn partition_of(name: &str, partitions: usize) -> usize {
    let hash = |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    name.encode_utf16().fold(0, hash).checked_abs().unwrap_or(0) as usize % partitions
}
