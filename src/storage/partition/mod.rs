//! One partition on its shard: its log, its state, its files, and who is waiting on it.
//!
//! A [`Partition`] tells producers and readers about each change to its log that concerns them. It
//! does no I/O itself: while it is served, a [`Writer`] makes every change to its active segment.

mod completion;
mod files;
mod handle;
pub mod ready_set;
pub mod slow_reads;
mod state;
mod status;
mod table;
pub mod writer;

pub use self::completion::{AppendCompletion, AppendOutcome, AppendRequest, Appended};
pub use self::files::Files;
pub use self::handle::{Partition, PartitionSpec};
pub use self::state::{CheckRequest, State};
pub use self::status::{Bounds, Isolation, PartitionStatus};
pub use self::table::PartitionTable;
pub use self::writer::Writer;
