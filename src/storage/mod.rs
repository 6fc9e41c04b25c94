//! Partition logs on disk. Each shard has one [`Store`], which only its thread touches.
//!
//! The promise is that an append is acknowledged, and shown to readers, only once it and everything
//! before it in its partition would survive a power cut. To follow an append, start at `write`. To
//! follow a start after a crash, start at `recovery`.
//!
//! Each folder uses only those below it:
//!
//! | Folder | Job |
//! |---|---|
//! | `offline` | Verifying, repairing and copying logs that no shard is serving |
//! | `store.rs` | One shard's parts, put together |
//! | `recovery` | Bringing the last run's logs up to date after a crash, and checking their files |
//! | `maintenance` | Timed rolls, retention, compaction and deletion |
//! | `write` | Appends, group commit, rolls and write-behind |
//! | `read` | Reads by offset and by time, and the indexes |
//! | `checkpoint` | The record of how far each log is synced |
//! | `partition` | One partition's state, its waiting clients, and the writer of its files |
//! | `journal` | The file that makes small appends to many partitions durable together |
//! | `log` | One log's state in memory, without I/O |
//! | `segment` | What is known of a segment, and the checked reading of its file |
//!
//! These words mean one thing throughout:
//!
//! | Word | Meaning |
//! |---|---|
//! | Run | The time from one start of the broker to the next. The *manifest* names the last one |
//! | Tail | The latest bytes of a log, in memory |
//! | Head | What a log's batches add up to: its active segment, producers and open transactions |
//! | Marks | How far a log's bytes are submitted, written, synced and durable |
//! | Frame | One write to the journal. It has an *entry* for each partition in it |
//! | Confirmation | A frame that says how far each partition is durable, to tell damage from a torn write |
//! | Held entry | An entry that an offline partition could not replay, kept in the checkpoint |
//! | Direct commit | One that writes and syncs the segment, and does not use the journal |
//! | Trailer | The end of a write's padding, which says how much was durable before that write |
//! | Date | The broker's time when a batch was appended |
//! | At rest | Idle, and as a clean stop would leave it. Other partitions are *awake* |
//! | Stall | Appended bytes cannot be written for want of space, until a retry succeeds |
//! | Swap | Putting compacted or repaired segments in the place of the old ones |
//! | Aside | Where recovery and repair keep the bytes that they take out of a log |
//!
//! Run a store's futures to their end. Dropping one frees its locks while its writes go on.

pub mod aside;
mod checkpoint;
mod env;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journal;
pub mod layout;
mod log;
mod maintenance;
pub mod offline;
mod partition;
mod read;
mod recovery;
pub mod segment;
pub mod state_log;
mod store;
mod stored;
mod tasks;
mod write;

#[cfg(test)]
mod tests;

#[cfg(test)]
pub use checkpoint::Checkpoint;
pub use env::StoreEnv;
pub use error::{AppendError, ProducerError, ReadError, Refusal, StorageError};
pub use log::{
    ClientKey, FormerProducers, ProducerLimit, ProducerList, ProducerState, TransactionGrant,
};
pub use maintenance::{Expiring, FIRST_CHECK_AFTER};
pub use partition::ready_set::{ReadySet, Subscription};
pub use partition::{
    AppendOutcome, AppendRequest, Bounds, Isolation, Partition, PartitionSpec, PartitionStatus,
};
pub use read::{Backlog, Fetched, Origin, ReadLimit, ReadQuery, SlowRead, TimeSearch};
pub use recovery::{RecoveredPartition, check_shard, log_recovery, recover_shard};
pub use store::Store;
