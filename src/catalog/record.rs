//! The catalog's stored format.
//!
//! Records are encoded with postcard, which goes by the order of variants and fields. So none may
//! be moved, removed or given a new field: a new layout is a new variant at the end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::config::Overrides;
use crate::base::expiry::ExpiryState;
use crate::base::{Offset, Uuid};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::security::SecurityRecord;

/// One change to the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CatalogRecord {
    /// Says whose data directory this is. Kafka takes any text for a cluster's id.
    Identity { cluster_id: String, node_id: i32 },
    /// Adds a topic, with an entry in `partitions` for each of its partitions.
    TopicCreated { name: String, id: Uuid, overrides: Overrides, partitions: Vec<Leadership> },
    /// Producer ids below `next` may have been given out.
    ProducerIds { next: i64 },
    /// Hides a topic from clients. Its files may remain, so its name is still taken.
    TopicDeleted { id: Uuid },
    /// Frees a deleted topic's name, once its files are durably gone.
    TopicPurged { id: Uuid },
    /// Adds partitions after those that a topic has.
    PartitionsAdded { id: Uuid, partitions: Vec<Leadership> },
    /// Replaces all of a topic's overrides.
    TopicConfigured { id: Uuid, overrides: Overrides },
    /// Replaces all the dynamic settings of one node or, with `None`, the cluster's defaults.
    BrokerConfigured { node_id: Option<i32>, overrides: Overrides },
    /// Replaces all of a group's overrides. The group need not exist.
    GroupConfigured { group: String, overrides: Overrides },
    /// Ends each commit with a rising number, which shows whether a catalog or its copy is newer.
    Revision { number: u64 },
    /// Changes a user, an ACL or a quota.
    Security(SecurityRecord),
    /// Replaces the broker settings that came with an import or a restore: those that decide how
    /// long things are kept, and the other defaults of topics. The broker's own win over them.
    Inherited { settings: Overrides },
    /// Stores the expiry clock and its hold. An import that does not know Kafka's settings writes
    /// this with `Hold::Import`.
    Expiry(ExpiryState),
    /// Marks a directory that an import has made. Without it, the first start would take the
    /// directory for a restored backup, and put a `Hold` on its expiry.
    Imported,
    /// The broker has started, and has begun `leader_epoch` in its partitions.
    Started {
        /// The inheritable settings that the broker was given or had inherited.
        settings: Overrides,
        leader_epoch: i32,
        /// How far `leader_epoch` is ahead of the clock's epoch, because the clock has gone back.
        epoch_lead: i32,
        /// For each topic, the offsets that each partition's segments span. The epoch begins at
        /// their end. A partition that could not be recovered has `None`, and keeps its epoch.
        logs: Vec<(Uuid, Vec<Option<Range<Offset>>>)>,
    },
}

/// The nodes that hold a partition, the one that leads it, and the leader epochs of its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leadership {
    pub replicas: Vec<i32>,
    pub leader: i32,
    pub epochs: LeaderEpochs,
}
