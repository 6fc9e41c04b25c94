//! What a shard records of its partitions, so that recovery reads only what came after.
//!
//! The checkpoint is a [`StateLog`](super::state_log::StateLog): a file of [`CheckpointRecord`]s,
//! which add up to a [`Checkpoint`]. It holds each partition's segments and log head, and the place
//! in the journal from which recovery must replay. Rolls, retention and compaction also decide
//! their changes by a record in it. The [`Checkpointer`] keeps it up to date.
//!
//! For example, the journal's frames 0 to 499 are complete when a checkpoint falls due. Since the
//! last one, `orders-0` has grown to offset 12,000, and 9,000 other partitions have been idle:
//!
//! 1. The checkpointer notes the journal's end, 500, and takes its list of dirty partitions.
//! 2. It copies the active segment of `orders-0`, which has reached 12,040 by now, and the three of
//!    its producers that have written. Then it writes and syncs the segment. Later appends wait for
//!    the next checkpoint. The idle partitions and the silent producers cost nothing.
//! 3. It commits `Active(orders-0, 12,040)`, the `Changes` with those producers, and `Journal(500)`
//!    together. It then frees the journal files that hold only frames before 500.
//!
//! After a crash, recovery trusts the segment up to 12,040, and checks the batches that follow. It
//! replays the frames from 500 on, skipping the batches that the segment already has.

mod changes;
mod checkpointer;
mod record;
mod state;

pub use self::checkpointer::Checkpointer;
pub use self::record::{CheckpointRecord, Ending, HeldEntry};
pub use self::state::{Checkpoint, SavedPartition};
