//! What every other folder builds on: ids, settings, counters, memory budgets and clocks.

pub mod clock;
pub mod config;
pub mod expiry;
mod ids;
pub mod local_path;
pub mod lru;
pub mod memory;
pub mod metrics;
pub mod printable;
pub mod shared_map;
pub mod worker;

pub use ids::{Offset, PartitionId, Position, Timestamp, Uuid};
