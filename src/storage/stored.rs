//! The layout of a log's state inside a checkpoint file.
//!
//! These types are the stored format. postcard writes their fields in order and without names, so
//! adding, removing or moving a field here makes a new format, which needs a new kind of
//! checkpoint record. The live types in `segment` and `log` convert to and from these, and are
//! free to change.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::{Offset, Position, Timestamp};

/// An idempotent producer may have this many batches in flight, and may retry any of them.
pub const REMEMBERED_BATCHES: usize = 5;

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

/// A `LogHead` without its producers and its open transactions.
#[derive(Serialize, Deserialize)]
pub struct ActiveHead {
    pub active: ActiveSegment,
    /// The offset after the last record that is committed, or in no transaction.
    pub committed_end: Offset,
}

/// What has happened to some of a partition's producers since the checkpoint last heard of them.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    /// By producer id.
    pub producers: Vec<(i64, KnownProducer)>,
    /// For each producer id, the transaction that it now has open.
    pub transactions: Vec<(i64, Option<OpenTransaction>)>,
    /// The ids of producers that have expired.
    pub forgotten: Vec<i64>,
}

/// [`Changes`] in postcard's encoding, so that a fold can pass over them without decoding them.
#[derive(Serialize, Deserialize)]
pub struct PackedChanges(Bytes);

impl From<&Changes> for PackedChanges {
    fn from(changes: &Changes) -> Self {
        Self(postcard::to_stdvec(changes).expect("changes are only numbers").into())
    }
}

impl PackedChanges {
    pub fn unpack(&self) -> Option<Changes> {
        postcard::from_bytes(&self.0).ok()
    }
}

/// What a partition remembers of one idempotent producer, in memory too. `log/producers/known.rs`
/// has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownProducer {
    pub last_append: Timestamp,
    pub epoch: i16,
    pub next_sequence: i32,
    /// The epoch of the coordinator that wrote the producer's last marker.
    pub coordinator_epoch: Option<i32>,
    /// The offset after its last batch.
    pub end: Offset,
    /// Its last batches, the newest first. Those that it has yet to send have no records.
    pub batches: [BatchSpan; REMEMBERED_BATCHES],
    /// On a topic with `LogAppendTime`: the time of the newest batch, and then for each of the
    /// others, how long before the next it came.
    pub append_times: Option<[i64; REMEMBERED_BATCHES]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchSpan {
    pub records: u32,
    /// How many offsets lie between the producer's previous batch and this one.
    pub gap: u64,
}

/// A whole `LogHead`, as format 1 has it. It is only read.
#[derive(Serialize, Deserialize)]
pub struct LogHead {
    pub active: ActiveSegment,
    /// By producer id.
    pub producers: Vec<(i64, Producer)>,
    pub transactions: Transactions,
}

/// A producer in a [`LogHead`].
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
    /// It is needed only if it is the broker's time, and may otherwise be [`Timestamp::NONE`].
    pub max_timestamp: Timestamp,
}

/// The transactions in a [`LogHead`].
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
