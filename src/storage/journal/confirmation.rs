//! A frame that says how far each partition is durable. One follows every commit within a tick.
//!
//! The last write before a crash may be torn, so recovery cuts it if it is bad. A confirmation shows
//! that a write was not the last, and that it is damaged. It also shows which partitions had no part in
//! a journal frame that has been lost.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::{Offset, PartitionId};

/// The most that one partition takes in postcard's encoding, and likewise the rest.
const PARTITION_BYTES: usize = 32;
const FIXED_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    /// Every partition that has batches in these frames is listed.
    pub frames: Range<u64>,
    pub partitions: Vec<Confirmed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirmed {
    pub partition: PartitionId,
    pub durable: Offset,
    /// The frames have later batches too, which wait for a direct commit before them.
    pub has_more: bool,
}

impl Confirmation {
    /// Leaves what fits in `room` bytes, and gives back the rest. Neither part is a whole list then.
    pub fn split_off(&mut self, room: usize) -> Option<Self> {
        let most = (room - FIXED_BYTES) / PARTITION_BYTES;
        (self.partitions.len() > most).then(|| {
            self.frames = 0..0;
            Self { frames: 0..0, partitions: self.partitions.split_off(most) }
        })
    }
}
