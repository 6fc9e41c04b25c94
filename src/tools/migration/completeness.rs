//! Whether a node has all that its cluster had.
//!
//! A node's metadata ends when the node does. So it proves something only if the rest of the cluster had
//! stopped by then: any broker that still ran may have gone on to lead its partitions, or to hold new ones.

use std::collections::BTreeSet;

use super::node::Node;
use super::{MigrationError, some_of};
use crate::kafka::format::names;
use crate::kafka::protocol::metadata_records::PartitionRecord;

/// What `--accept-loss` calls the topics and partitions that the node has not heard of. No topic can have
/// this name.
const UNKNOWN: &str = "@unknown";

/// What the node may lack.
pub struct Doubts<'a> {
    node: &'a Node,
    /// The other brokers that were running, as far as the node knew.
    running: Vec<i32>,
    /// Partitions for which it was not in sync.
    behind: Vec<String>,
    /// Partitions that may have gone on without it.
    outlived: Vec<String>,
    /// The topics of both, and those of which nothing is known.
    topics: BTreeSet<String>,
}

impl<'a> Doubts<'a> {
    pub fn about(node: &'a Node) -> Self {
        let brokers = node.image.iter().flat_map(|image| &image.brokers);
        let running = brokers.filter(|(id, it)| **id != node.identity.node_id && it.is_running());
        let running = running.map(|(id, _)| *id).collect();
        Self { node, running, behind: Vec::new(), outlived: Vec::new(), topics: BTreeSet::new() }
    }

    /// Takes a partition that the node holds, and its metadata if there is any.
    pub fn examine(&mut self, topic: &str, index: i32, record: Option<&PartitionRecord>) {
        let own = self.node.identity.node_id;
        if let Some(PartitionRecord { replicas, in_sync, eligible, .. }) = record {
            // An eligible replica has all that was committed, though it has left the in-sync set.
            let is_complete =
                in_sync.iter().chain(eligible.iter().flatten().flatten()).any(|id| *id == own);
            let has_rival = in_sync.iter().any(|id| *id != own)
                || replicas.iter().any(|id| self.running.contains(id));
            if *replicas == [own] || (is_complete && !has_rival) {
                return;
            }
            let list = if is_complete { &mut self.outlived } else { &mut self.behind };
            list.push(names::partition_dir(topic, index));
        }
        self.topics.insert(topic.into());
    }

    /// Refuses unless `accepted` names all that is in doubt. Gives a note on what has been accepted.
    pub fn check_accepted(self, accepted: &[String]) -> Result<Option<String>, MigrationError> {
        let reasons = self.reasons().join("; ");
        let has_unknown = self.node.image.is_none() || !self.running.is_empty();
        let names =
            Vec::from_iter(self.topics.into_iter().chain(has_unknown.then(|| UNKNOWN.into())));
        let accepted = BTreeSet::from_iter(accepted);
        if names.iter().all(|name| accepted.contains(name)) {
            return Ok((!names.is_empty()).then(|| format!("a loss has been accepted: {reasons}")));
        }
        let remedy = if self.node.identity.is_kraft {
            "Start the cluster until this node has caught up, and stop the other brokers before it"
        } else {
            "With this node caught up and the other brokers stopped, save the output of `kafka-topics \
             --describe`, and give that file as --source-topics"
        };
        Err(MigrationError::Incomplete { reasons, remedy, names })
    }

    fn reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        if self.node.image.is_none() {
            reasons.push("only ZooKeeper knows which partitions exist, and whether this node was in sync for them".into());
        }
        if !self.behind.is_empty() {
            reasons.push(format!(
                "this node's copy is not in sync, and may lack records, for {}",
                some_of(&self.behind)
            ));
        }
        if !self.outlived.is_empty() {
            reasons.push(format!(
                "another replica may have taken later records for {}",
                some_of(&self.outlived)
            ));
        }
        if !self.running.is_empty() {
            let running = &self.running;
            reasons.push(format!("brokers {running:?} were running when this node stopped, and may hold newer topics and partitions"));
        }
        reasons
    }
}
