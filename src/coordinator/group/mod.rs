//! The group coordinator: consumer groups of both protocols, and their committed offsets.
//!
//! Start at `coordinator.rs`, which has a method for each request. It finds the group (`groups.rs`,
//! `state.rs`), whose members (`membership.rs`) follow either the `classic/` or the `consumer/`
//! protocol. Committed offsets, and the groups that are idle, lie packed in `table.rs`.

mod classic;
mod consumer;
mod context;
mod coordinator;
mod decisions;
mod groups;
mod idle;
pub(super) mod limits;
mod load;
mod lost_records;
mod member;
mod members;
mod membership;
mod offsets;
mod pace;
mod pending_offsets;
mod report;
mod state;
mod sweep;
mod table;
mod throughput;
mod topic_numbers;

pub use self::consumer::{Heartbeat, Requester};
pub use self::coordinator::GroupCoordinator;
pub use self::load::GroupLoader;
pub use self::lost_records::LostRecords;
pub use self::member::{ClientInfo, Join, join_refusal, sync_refusal};
pub use self::report::{ConsumersReport, GroupReport, MemberReport, OffsetReport};
pub use self::throughput::{ConsumerId, GroupActivity, WorkPeriod};
