//! The write path, from a validated batch to an acknowledgement.
//!
//! 1. The [`Appender`] checks the batch's sequence, gives it its offset, and copies it into its
//!    partition's tail. If the segment is full, the [`Roller`] starts the next one first.
//! 2. The [`Committer`] makes it durable: in a journal frame that it shares with other partitions if
//!    the commit is small, or else by writing and syncing the segment.
//! 3. [`Partition::advance`](super::Partition::advance) moves the high watermark, acknowledges the
//!    batch, and wakes the fetches that wait for it.
//! 4. The [`TailCache`] later writes journaled batches to their segments, and frees the memory.
//! 5. The [`Checkpointer`](super::checkpoint::Checkpointer) syncs those, and frees the journal.

mod append;
mod commit;
mod producer_ledger;
mod roll;
mod tail_cache;

pub use self::append::Appender;
pub use self::commit::Committer;
pub use self::roll::Roller;
pub use self::tail_cache::TailCache;
