//! The cluster's metadata: its identity, its topics, the settings of topics, groups and brokers,
//! users, ACLs and quotas, and the producer ids that have been given out.
//!
//! - [`CatalogState`] is the state machine. It changes only by applying a [`CatalogRecord`], and
//!   depends on nothing else, so any node that applies the same records has the same state.
//! - A [`Snapshot`] holds that state, and what this node derives from it: each partition's shard
//!   and counters, and each topic's settings as resolved against this node's own file.
//! - A [`CatalogDraft`] checks a requested change against a snapshot, and turns it into records.
//!   It also describes each as a [`Change`], for the log.
//! - The one [`CatalogWriter`] makes those records durable, and then publishes the new snapshot.
//!   A published snapshot is immutable, so every shard reads it without a lock.
//! - Those who derive something from the catalog ask a snapshot what has changed since a
//!   [`Version`], so that they too pay only for the change.

mod change;
mod copy;
mod draft;
mod limits;
mod names;
mod recent;
mod record;
mod snapshot;
mod state;
mod topic;
mod topic_table;
mod writer;

#[cfg(test)]
mod large_tests;
#[cfg(test)]
mod tests;

pub use change::Change;
pub use copy::{check_not_older_than_copy, create_with_copy};
pub use draft::{CatalogDraft, RecoveredLogs, Start, time_left_in_epoch};
pub use limits::{EntryKind, EntryLimitError, max_entry_bytes};
pub use names::{
    METADATA_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicError, check_topic_name, is_internal,
};
pub use recent::{TopicEvent, Version};
pub use record::{CatalogRecord, Leadership};
pub use snapshot::{MIN_INSYNC_REPLICAS, Snapshot};
pub use state::CatalogState;
pub use topic::{PartitionInfo, Topic};
pub use writer::{Catalog, CatalogWriter};
