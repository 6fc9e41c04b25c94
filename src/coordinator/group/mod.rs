//! The group coordinator: consumer groups of both protocols, and their committed offsets.
//!
//! Start at `coordinator.rs`, which has a method for each request. It finds the group (`state.rs`),
//! whose members (`membership.rs`) follow either the `classic/` or the `consumer/` protocol.

mod classic;
mod consumer;
mod context;
mod coordinator;
mod decisions;
pub(super) mod limits;
mod load;
mod lost_records;
mod member;
mod membership;
mod offsets;
mod pace;
mod pending_offsets;
mod report;
mod state;
mod throughput;

pub use self::consumer::{Heartbeat, Requester};
pub use self::coordinator::GroupCoordinator;
pub use self::load::GroupLoader;
pub use self::lost_records::LostRecords;
pub use self::member::{ClientInfo, Join, join_refusal, sync_refusal};
pub use self::report::{ConsumersReport, GroupReport, MemberReport, OffsetReport};
pub use self::throughput::{ConsumerId, GroupActivity, WorkPeriod};
