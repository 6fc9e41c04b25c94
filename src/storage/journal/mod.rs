//! A shard's journal: one synchronous write makes small appends to many partitions durable.

mod blocks;
mod confirmation;
mod findings;
mod frame;
mod pool;
mod reader;
mod writer;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::blocks::BadBlocks;
pub use self::confirmation::{Confirmation, Confirmed};
pub use self::findings::JournalFindings;
#[cfg(any(test, fuzzing))]
pub use self::frame::sealed_frame;
pub use self::frame::{ENTRY_HEADER_BYTES, Entry, FrameBuilder};
pub use self::reader::{Found, Hole, JournalReader, check_length};
pub use self::writer::{Journal, MAX_ENTRY_BYTES};

/// How often the journal dates a partition whose commits bypass it.
pub const DATE_EVERY_MS: i64 = 1000;

/// Where recovery starts to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalTail {
    /// Mostly random, and new in each run. It voids all that earlier runs left in the recycled files, and
    /// no producer can guess it to forge a frame inside a record.
    pub journal_id: u64,
    pub sequence: u64,
}

/// Those that a checkpoint lists.
#[derive(Clone, Default)]
pub struct JournalFiles {
    pub numbers: BTreeSet<u64>,
    pub bytes: u64,
}
