//! The requests of consumer groups. Each goes to the coordinator of its group.

pub mod commits;
pub mod listing;
pub mod members;
