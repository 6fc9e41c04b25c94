//! The handlers of the requests of consumer groups. Each passes its request to the group's
//! coordinator, and fits the answer to the request's version.

mod lag;
mod listing;
mod members;
mod offset_changes;
mod offsets;
mod topic_ids;

pub use self::{lag::*, listing::*, members::*, offsets::*};
