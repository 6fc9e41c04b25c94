//! Consumer groups and their offsets, as state machines without I/O or a clock.
//!
//! [`Groups`] holds those of one partition of `__consumer_offsets`. Each call takes a [`Scene`],
//! changes the state at once, and leaves records and replies in the [`Outbox`]. Whoever drives it
//! makes each round's records durable, in order, before sending its replies. If that fails, the
//! replies are dropped and the state is built anew from the log, with a [`Loader`].

mod classic;
mod commits;
mod consumer;
mod group;
mod groups;
mod limits;
mod load;
mod member;
mod outbox;
mod pace;
mod turn;

#[cfg(test)]
mod tests;

pub use consumer::{Heartbeat, Refusal};
pub use group::Report;
pub use groups::{Groups, partition_of};
pub use limits::Room;
pub use load::Loader;
pub use member::{Client, Join, join_refusal, sync_refusal};
pub use outbox::{Outbox, Reply};
pub use pace::{Committer, Effort, Stretch};
pub use turn::Scene;
