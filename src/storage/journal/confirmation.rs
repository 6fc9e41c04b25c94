//! A frame that says how far each partition is durable. If the journal can be written, one follows
//! each commit at the store's next tick, which comes every 250 ms.
//!
//! The last write before a crash may be torn, so recovery cuts it off if it is bad. A confirmation
//! shows that a write was not the last, so a bad one is damage and must not be cut. It also shows
//! which partitions had no part in a journal frame that has been lost.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::{Offset, PartitionId};

/// The most bytes that postcard's encoding takes for one partition, and for all but the partitions.
const PARTITION_BYTES: usize = 32;
const FIXED_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    /// Every partition that has batches in the frames with these sequence numbers is listed.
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
    /// Keeps the partitions that fit in `room` bytes, and gives back the rest. Neither part is then
    /// a complete list, so neither names any frames.
    pub fn split_off(&mut self, room: usize) -> Option<Self> {
        let most = (room - FIXED_BYTES) / PARTITION_BYTES;
        (self.partitions.len() > most).then(|| {
            self.frames = 0..0;
            Self { frames: 0..0, partitions: self.partitions.split_off(most) }
        })
    }
}
