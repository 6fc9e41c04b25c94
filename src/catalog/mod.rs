//! What exists: the cluster's identity, its topics, the settings of topics and groups, users,
//! ACLs and quotas, and the producer ids that have been given out.
//!
//! It changes only by applying records. One [`Writer`] makes them durable, and then publishes an
//! immutable [`Snapshot`] that every shard reads without a lock.

mod copy;
mod draft;
mod policy;
mod record;
mod snapshot;
mod start;
mod writer;

#[cfg(test)]
mod tests;

pub use copy::{check_not_behind, store_both};
pub use draft::{
    Draft, METADATA_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicError, check_name, is_internal,
};
pub use policy::Full;
pub use record::{History, Leadership, Record};
pub use snapshot::{Snapshot, Topic, TopicPartition};
pub use start::{RecoveredLogs, time_left_in_epoch};
pub use writer::{Catalog, Writer};
