//! A copy of a group's state, for the metrics, the planner and the cause of its lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::lost_records::LostRecords;
use super::throughput::ConsumerId;
use crate::base::{Offset, PartitionId};
use crate::coordinator::lag::{LastFindings, Progress};

pub struct GroupReport {
    pub group: Arc<str>,
    /// How many rebalances it has completed since it was loaded.
    pub rebalances: u64,
    /// Sorted by topic, and then by index.
    pub offsets: Vec<OffsetReport>,
    /// The consumer that has each partition. It is empty unless the caller asked for it.
    pub owners: BTreeMap<PartitionId, ConsumerId>,
    pub lost_records: LostRecords,
    pub consumers: ConsumersReport,
}

pub struct OffsetReport {
    pub topic: Arc<str>,
    pub index: i32,
    pub offset: Offset,
    /// Up to here, only markers and aborted records are known to follow the offset. Many clients
    /// never commit past those, and their age says nothing of the group.
    pub next_record: Offset,
    pub progress: Progress,
    /// The connection or the producer that committed it, if that was no member.
    pub standalone: Option<ConsumerId>,
}

/// Who reads for a group, and at what pace.
pub struct ConsumersReport {
    pub members: Vec<MemberReport>,
    /// Whether it has only ever kept offsets, as it does for consumers that use `assign()`.
    pub has_only_offsets: bool,
    /// How long a classic group's rebalance has been under way.
    pub rebalancing: Option<Duration>,
    /// How long ago it was loaded, rebalanced or rewound.
    pub started: Duration,
    pub commit_interval: Option<Duration>,
    /// `sapwood.groups.lag.threshold.ms`.
    pub lag_threshold: Duration,
    pub last_findings: Arc<LastFindings>,
}

pub struct MemberReport {
    pub id: String,
    pub client_id: String,
    /// The client's address as Kafka prints it, such as `/127.0.0.1`.
    pub host: String,
    /// The partitions that it has, or that it will get and no other member has.
    pub partitions: Vec<PartitionId>,
    /// Whether a rebalance is waiting for it to join.
    pub is_awaited: bool,
}
