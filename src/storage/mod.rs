//! Partition logs on disk. Each shard has one [`Store`], which only its thread touches.
//!
//! An append is acknowledged, and shown to readers, once it and everything before it in its
//! partition would survive a power cut. `docs/architecture.md` follows one through.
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
mod lifecycle;
mod log;
pub mod maintenance;
pub mod offline;
mod pace;
mod partition;
mod read;
mod recovery;
pub mod segment;
pub mod state_log;
mod store;
mod write;

#[cfg(test)]
mod tests;

pub use env::Env;
pub use error::{AppendError, ReadError, Refusal, StorageError};
pub use log::former_producers::FormerProducers;
pub use log::{ProducerError, ProducerState, TransactionGrant};
pub use maintenance::retention::{Expiring, FIRST_CHECK_AFTER};
pub use partition::completion::{AppendCompletions, Appended, Outcome};
pub use partition::watch::{ReadySet, Watcher};
pub use partition::{Bounds, Isolation, Partition, Spec};
pub use read::{Fetched, Limit};
pub use recovery::{Recovered, recover_shard};
pub use store::Store;
