//! The group coordinator: consumer groups of both protocols, and their committed offsets.
//!
//! Start at `coordinator.rs`, which has a method for each request. It finds the group (`state.rs`),
//! whose members (`membership.rs`) follow either the `classic/` or the `consumer/` protocol.

mod classic;
mod consumer;
mod context;
mod coordinator;
pub(super) mod limits;
mod load;
mod lost_records;
mod member;
mod membership;
mod offsets;
mod pending_offsets;
mod state;
mod throughput;

pub use self::consumer::{Heartbeat, Requester};
pub use self::coordinator::{GroupCoordinator, GroupReport};
pub use self::load::GroupLoader;
pub use self::lost_records::LostRecords;
pub use self::member::{ClientInfo, Join, join_refusal, sync_refusal};
pub use self::throughput::{ConsumerId, GroupActivity, WorkPeriod};
