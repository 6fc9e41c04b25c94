//! Compaction, which keeps only the last record of each key.
//!
//! A pass first maps each key in the log's dirty range to its last offset. It then rewrites the
//! closed segments up to there, oldest first, without the records that have been superseded.
//!
//! Keys are kept whole, so no two are ever confused. When they fill their memory, the pass stops
//! short, and the next one goes on from there.

mod compactor;
mod emptied;
mod filter;
mod keys;
mod output;
mod pass;
mod swap;

pub use self::compactor::Compactor;
pub use self::pass::PassContext;
