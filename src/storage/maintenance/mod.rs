//! The work on logs beside appends and reads: timed rolls, retention, compaction, and deleting
//! files.
//!
//! Each change to a log's files is decided by one durable record, and the files follow it. After a
//! crash, recovery finishes what was decided and undoes the rest.

mod compaction;
mod deadlines;
mod deletion;
mod file_deleter;
mod retention;
mod upkeep;

pub use self::compaction::{Compactor, PassContext};
pub use self::deletion::move_to_trash;
pub use self::file_deleter::FileDeleter;
pub use self::retention::{Expiring, FIRST_CHECK_AFTER, Retention};
pub use self::upkeep::Upkeep;
