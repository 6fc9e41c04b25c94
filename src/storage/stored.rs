//! The layout of a log's state inside a checkpoint file.
//!
//! These types are the stored format. postcard writes their fields in order and without names, so
//! adding, removing or moving a field here makes a new format, which needs a new kind of
//! checkpoint record. The live types in `segment` and `log` convert to and from these, and are
//! free to change.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::base::{Offset, Position, Timestamp};

/// Converts both ways between a live type and its stored twin, field by field. A new live field
/// does not compile until someone has decided how it is restored.
macro_rules! convert {
    ($live:ty, $stored:ty, { $($field:ident),* }) => {
        impl From<$stored> for $live {
            fn from(stored: $stored) -> Self {
                Self { $($field: stored.$field.into()),* }
            }
        }

        impl From<$live> for $stored {
            fn from(live: $live) -> Self {
                Self { $($field: live.$field.into()),* }
            }
        }
    };
}
pub(super) use convert;

/// The stored form of [`super::segment::Segment`], which explains the fields.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    pub base: Offset,
    pub next: Offset,
    pub size: Position,
    pub max_timestamp: Timestamp,
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    pub largest_batch: u32,
    pub indexes: [Digest; 4],
    pub tombstones_expire: Option<Timestamp>,
    pub open_from: Offset,
}

/// The length and CRC-32 of an index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub bytes: u64,
    pub crc: u32,
}

/// The stored form of [`super::segment::ActiveSegment`].
#[derive(Serialize, Deserialize)]
pub struct ActiveSegment {
    pub segment: Segment,
    pub pending: [Vec<u8>; 4],
    pub indexed_on_disk: Position,
    pub last_indexed: Position,
    pub last_time_entry: Timestamp,
    pub max_timestamp_at: Offset,
    pub first_batch_timestamp: Timestamp,
}

/// The stored form of `LogHead`.
#[derive(Serialize, Deserialize)]
pub struct LogHead {
    pub active: ActiveSegment,
    /// By producer id, the longest silent first. It is a list because the decoder of the live map
    /// would allocate by a count that it has not checked.
    pub producers: Vec<(i64, Producer)>,
    pub transactions: Transactions,
}

/// What a partition remembers of one idempotent producer.
#[derive(Serialize, Deserialize)]
pub struct Producer {
    pub epoch: i16,
    pub last_append: Timestamp,
    pub next_sequence: i32,
    pub batches: VecDeque<RecentBatch>,
    pub coordinator_epoch: Option<i32>,
}

/// One of a producer's last few batches: enough to recognise a retry of it, and to answer that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecentBatch {
    pub first_sequence: i32,
    pub last_offset_delta: i32,
    pub base_offset: Offset,
    pub max_timestamp: Timestamp,
}

/// The stored form of [`super::log::Transactions`].
#[derive(Serialize, Deserialize)]
pub struct Transactions {
    pub open: BTreeMap<i64, OpenTransaction>,
    pub committed_end: Offset,
}

/// A transaction that has records in a partition, and no marker there yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub epoch: i16,
    /// The offset of its first record.
    pub first: Offset,
    /// When its first record was appended.
    pub since: Timestamp,
    /// The offset after its last record.
    pub end: Offset,
}

/// The later part of a timeline. It replaces whatever the checkpoint has from offset `from` on.
#[derive(Serialize, Deserialize)]
pub struct TimelineExcerpt {
    pub from: Offset,
    /// Packed as `log/timeline/bucket.rs` describes.
    pub buckets: Vec<u8>,
}
