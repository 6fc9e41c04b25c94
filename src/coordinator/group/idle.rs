//! What is kept of a group that nobody is using, besides its offsets. It packs into about 20 bytes.

use serde::{Deserialize, Serialize};

use super::lost_records::LostRecords;
use super::pace::Pace;
use crate::base::Timestamp;
use crate::kafka::protocol::messages::CONSUMER_PROTOCOL;

#[derive(Default, Serialize, Deserialize)]
pub struct IdleGroup {
    pub kind: EmptyGroup,
    pub rebalances: u64,
    pub pace: Pace,
    pub lost_records: LostRecords,
}

/// What is left of a group's membership when its last member has gone.
#[derive(Default, Serialize, Deserialize)]
pub enum EmptyGroup {
    /// The log has no record of the group itself.
    #[default]
    Unrecorded,
    Classic {
        /// `None` stands for `consumer`, which it nearly always is.
        protocol_type: Option<String>,
        generation: i32,
        since: Timestamp,
    },
    Consumer {
        epoch: i32,
        /// `None` if the log has no record of it.
        target_epoch: Option<i32>,
    },
}

impl EmptyGroup {
    pub fn classic(protocol_type: &str, generation: i32, since: Timestamp) -> Self {
        let protocol_type = (protocol_type != CONSUMER_PROTOCOL).then(|| protocol_type.into());
        Self::Classic { protocol_type, generation, since }
    }
}
