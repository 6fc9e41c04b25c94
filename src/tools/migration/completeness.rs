//! Whether a Kafka node has everything that its cluster had.
//!
//! A node's metadata ends when the node stops. So it proves something only if the rest of the
//! cluster had stopped by then: any broker that still ran may have gone on to lead its partitions,
//! or to hold new ones.

use std::collections::BTreeSet;

use super::error::{MigrationError, listing};
use super::node::KafkaNode;
use crate::kafka::format::names;
use crate::kafka::protocol::metadata_records::PartitionRecord;

/// What `--accept-loss` calls the topics and partitions that the node has not heard of. No topic
/// can have this name.
const UNKNOWN: &str = "@unknown";

/// What the node may lack.
#[derive(Default)]
pub struct PossibleLosses {
    /// The other brokers that were running, as far as the node knew.
    running: Vec<i32>,
    /// The partitions for which the node was not in sync.
    behind: Vec<String>,
    /// The partitions that may have gone on without the node.
    outlived: Vec<String>,
    /// The topics of those partitions, and the topics that have no metadata.
    topics: BTreeSet<String>,
}

impl PossibleLosses {
    pub fn of(node: &KafkaNode) -> Self {
        let brokers = node.image.iter().flat_map(|image| &image.brokers);
        let running = brokers.filter(|(id, broker)| **id != node.id() && broker.is_running());
        Self { running: running.map(|(id, _)| *id).collect(), ..Self::default() }
    }

    /// Examines a partition that the node `own` holds, by its metadata if there is any.
    pub fn examine(&mut self, own: i32, topic: &str, record: Option<&PartitionRecord>) {
        if let Some(PartitionRecord { index, replicas, in_sync, eligible, .. }) = record {
            // An eligible replica has all that was committed, though it has left the in-sync set.
            let is_complete =
                in_sync.iter().chain(eligible.iter().flatten().flatten()).any(|id| *id == own);
            let may_have_other_leader = in_sync.iter().any(|id| *id != own)
                || replicas.iter().any(|id| self.running.contains(id));
            if *replicas == [own] || (is_complete && !may_have_other_leader) {
                return;
            }
            let list = if is_complete { &mut self.outlived } else { &mut self.behind };
            list.push(names::partition_dir(topic, *index));
        }
        self.topics.insert(topic.into());
    }

    /// Refuses unless `accepted` names everything that may be incomplete. Returns a note for the
    /// operator if there is any such thing.
    pub fn check(
        self,
        node: &KafkaNode,
        accepted: &[String],
    ) -> Result<Option<String>, MigrationError> {
        let Self { running, behind, outlived, topics } = self;
        let mut reasons = Vec::new();
        if node.image.is_none() {
            reasons.push("only ZooKeeper knows which partitions exist, and whether this node was in sync for them".into());
        }
        reasons
            .extend(listing(&behind, "this node's copy is not in sync, and may lack records, for"));
        reasons.extend(listing(&outlived, "another replica may have taken later records for"));
        if !running.is_empty() {
            reasons.push(format!("brokers {running:?} were running when this node stopped, and may hold newer topics and partitions"));
        }
        let reasons = reasons.join("; ");
        let has_unknown = node.image.is_none() || !running.is_empty();
        let names = Vec::from_iter(topics.into_iter().chain(has_unknown.then(|| UNKNOWN.into())));
        let accepted = BTreeSet::from_iter(accepted);
        if names.iter().all(|name| accepted.contains(name)) {
            return Ok((!names.is_empty()).then(|| format!("a loss has been accepted: {reasons}")));
        }
        let remedy = if node.identity.is_kraft {
            "Start the cluster until this node has caught up, and stop the other brokers before it"
        } else {
            "With this node caught up and the other brokers stopped, save the output of `kafka-topics \
             --describe`, and give that file as --source-topics"
        };
        Err(MigrationError::Incomplete { reasons, remedy, names })
    }
}
