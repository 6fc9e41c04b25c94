//! Work on the files of logs that no shard is serving: verifying, repairing and copying them.

pub mod privacy;
pub mod repair;
pub mod transfer;
