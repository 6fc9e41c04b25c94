//! The requests of consumer groups. Each goes to the coordinator of its group.

mod commits;
mod listing;
mod members;

pub use self::{commits::*, listing::*, members::*};
