//! Recovering one shard of the last run. It starts from the checkpoint, and reads only the journal
//! and whatever lies past each segment's recorded end. No log is read from its start.
//!
//! A partition that the last run left at rest needs no recovery, and the start does not touch its
//! files. The [`Checker`] compares them with the checkpoint later. [`recover_shard`] takes every other
//! partition through three steps:
//!
//! 1. **Reconcile.** Clear up what a crash left half done, compare the directory with the checkpoint,
//!    and take in the intact batches that follow the recorded end of the active segment.
//! 2. **Replay.** Append the journal's batches that the segment lacks.
//! 3. **Finish.** Deal with a bad batch or a gap, if there was one, then write and sync the segment.
//!
//! For example, the checkpoint says that `orders-0` was synced up to offset 100, at byte 50,000. The
//! file has 61,440 bytes, and the journal has entries for offsets 100 to 149:
//!
//! | Step | Finds | The log then ends at |
//! |---|---|---|
//! | Reconcile | Good batches for offsets 100 to 119, up to byte 60,000, then padding, which it cuts | 120 |
//! | Replay | Entries for 100 to 119, which it skips, and 120 to 149, which it appends to the tail | 150 |
//! | Finish | No gap. It writes the tail, and syncs the file | 150 |
//!
//! If the journal also had an entry at 400, the direct commit of 150 to 399 would be missing. Unless
//! something shows that it was durable (see `torn_end.rs`), 400 was never acknowledged either. It is
//! set aside, and the log ends at 150.
//!
//! Recovery only adds what the journal holds, isolates what is damaged, and cuts what may never have
//! been acknowledged. The old checkpoint stays in force until the new run has begun, so a crash in
//! the middle only means that it is done again.

mod checker;
mod dates;
mod leftovers;
mod partition;
mod recovered;
mod shard;
mod summary;
mod survey;
mod torn_end;

pub(super) use self::checker::Checker;
pub(super) use self::leftovers::finish_swap;
pub(super) use self::recovered::PartitionFaults;
pub use self::recovered::RecoveredPartition;
pub use self::shard::{check_shard, recover_shard};
pub use self::summary::log_recovery;
