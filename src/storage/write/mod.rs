//! The write path. An append lands in its partition's tail; a commit makes it durable, through
//! the journal or directly; write-behind moves it to the segment; a checkpoint frees the journal.

mod append;
mod commit;
mod confirm;
mod journal_files;
mod roll;
pub mod tail_cache;
mod upkeep;
mod write_behind;
pub mod writer;

use std::time::Duration;

/// How long background work waits after a failure.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);
