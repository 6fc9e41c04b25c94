//! Partition logs on disk. Each shard has one [`Store`], which only its thread touches.
//!
//! An append is acknowledged, and shown to readers, once it and everything before it in its
//! partition would survive a power cut. `docs/architecture.md` follows one through.
//!
//! Run a store's futures to their end. Dropping one frees its locks while its writes go on.

pub mod aside;
pub mod audit;
mod checkpoint;
mod cleaner;
mod env;
mod error;
mod files;
mod former_producers;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod indexes;
mod journal;
pub mod layout;
mod lifecycle;
mod log;
mod pace;
mod partition;
mod priority;
pub mod privacy;
mod read;
mod receipt;
mod recent;
pub mod record_log;
mod recovery;
mod removal;
mod retention;
mod salvage;
mod scanner;
mod shredder;
mod store;
mod tail_cache;
pub mod transfer;
mod watch;
mod window;
mod worker;
mod write;
mod writer;

#[cfg(test)]
mod tests;

pub use env::Env;
pub use error::{AppendError, ReadError, StorageError};
pub use former_producers::FormerProducers;
pub use log::{Enrolment, ProducerError, ProducerState};
pub use partition::{Bounds, Isolation, Partition, PartitionId, Spec};
pub use read::{Fetched, Limit};
pub use receipt::{Appended, Outcome, Receipts};
pub use recovery::{Recovered, recover_shard};
pub use retention::{Expiring, FIRST_CHECK_AFTER};
pub use store::Store;
pub use watch::{Chime, Watcher};
pub use worker::Worker;
