//! The topics of a Kafka node, each with all of its partitions.

use std::collections::BTreeMap;

use super::completeness::Doubts;
use super::node::Node;
use super::{MigrationError, some_of};
use crate::base::Uuid;
use crate::base::config::KafkaConfig;
use crate::catalog::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_name};
use crate::kafka::format::names;
use crate::kafka::protocol::metadata_records::PartitionRecord;
use crate::storage::offline::transfer::KafkaLog;

/// Clients may have seen elections that a node which was not its partition's only one has not.
const UNSEEN_EPOCHS: i32 = 1000;
/// There are no share groups here.
const SHARE_GROUPS_TOPIC: &str = "__share_group_state";
const TIERS_TOPIC: &str = "__remote_log_metadata";

pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub log: KafkaLog,
    /// The highest leader epoch that the node has recorded, and by how much to pass it.
    epoch: (i32, i32),
}

impl Partition {
    /// Above any that a client can have seen, given the highest among its batches.
    pub fn next_epoch(&self, highest: i32) -> i32 {
        let (recorded, step) = self.epoch;
        recorded.max(highest).saturating_add(step)
    }
}

/// A partition that should be here, and what the metadata says of it.
type Expected<'a> = (i32, Option<&'a PartitionRecord>);

#[derive(Default)]
struct Objections {
    elsewhere: Vec<String>,
    missing: Vec<String>,
}

/// Refuses a node that lacks a part of any, or that may lack one whose loss is not `accepted`.
pub async fn gather(
    node: &Node,
    config: Option<&KafkaConfig>,
    accepted: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<Topic>, MigrationError> {
    let (mut topics, mut objections, own) =
        (Vec::new(), Objections::default(), node.identity.node_id);
    let mut doubts = Doubts::about(node);
    // Which topics have it is in ZooKeeper.
    if node.image.is_none() && node.partitions.contains_key(&(TIERS_TOPIC.into(), 0)) {
        return Err(MigrationError::Tiered(format!("a topic that {TIERS_TOPIC} lists")));
    }
    for (name, (mut id, expected)) in expected(node, config) {
        check_name(name).map_err(|_| MigrationError::BadName(name.into()))?;
        let mut partitions = Vec::new();
        for (index, record) in expected {
            let dir = names::partition_dir(name, index);
            match node.log(name, index).await? {
                _ if record.is_some_and(|it| !it.replicas.contains(&own)) => {
                    objections.elsewhere.push(dir)
                }
                // With another id, it is what is left of a deleted topic.
                Some((log, found))
                    if found.is_none_or(|found| found == *id.get_or_insert(found)) =>
                {
                    doubts.examine(name, index, record);
                    let epoch = match record.filter(|_| node.identity.is_kraft) {
                        Some(record) if record.replicas == [own] => (record.leader_epoch, 1),
                        Some(record) => (record.leader_epoch, UNSEEN_EPOCHS),
                        None => (last_epoch_in_file(&log).await?, UNSEEN_EPOCHS),
                    };
                    partitions.push(Partition { log, epoch });
                }
                _ => objections.missing.push(dir),
            }
        }
        let id = id.unwrap_or_else(|| Uuid::random(&mut fastrand::Rng::new()));
        topics.push(Topic { name: name.into(), id, partitions });
    }
    match objections {
        Objections { elsewhere: partitions, .. } if !partitions.is_empty() => {
            return Err(MigrationError::Elsewhere { partitions, node: own });
        }
        Objections { missing, .. } if !missing.is_empty() => {
            return Err(MigrationError::Missing(missing));
        }
        _ => notes.extend(doubts.check_accepted(accepted)?),
    }
    let is_taken = |(name, index): &&(String, i32)| {
        let topic = topics.binary_search_by(|it| it.name.cmp(name));
        topic.is_ok_and(|at| (*index as usize) < topics[at].partitions.len())
    };
    let others = node.partitions.keys().filter(|key| !is_taken(key));
    let others = Vec::from_iter(others.map(|(name, index)| names::partition_dir(name, *index)));
    if !others.is_empty() {
        // A description, unlike a metadata log, may be out of date or of only some topics.
        if !node.identity.is_kraft && node.image.is_some() {
            return Err(MigrationError::Undescribed(others));
        }
        notes.push(format!(
            "left out, since they are of deleted topics or of share groups: {}",
            some_of(&others)
        ));
    }
    Ok(topics)
}

/// By name, with the id if that is known.
fn expected<'a>(
    node: &'a Node,
    config: Option<&KafkaConfig>,
) -> BTreeMap<&'a str, (Option<Uuid>, Vec<Expected<'a>>)> {
    let limit = node.partitions.len() as i32 + 100_000;
    let all = |last: i32| 0..=last.min(limit);
    let mut topics = BTreeMap::new();
    if let Some(image) = &node.image {
        for (id, topic) in &image.topics {
            let Some(last) = topic.partitions.keys().next_back() else { continue };
            let partitions = all(*last).map(|index| (index, topic.partitions.get(&index)));
            topics.insert(&*topic.name, (Some(*id), partitions.collect()));
        }
    } else {
        let lasts =
            BTreeMap::from_iter(node.partitions.keys().map(|(name, index)| (&**name, *index)));
        for (name, last) in lasts {
            // With too few, every group would be looked for in the wrong one.
            let count = match name {
                OFFSETS_TOPIC => config.and_then(|it| it.given("offsets.topic.num.partitions")),
                TRANSACTIONS_TOPIC => {
                    config.and_then(|it| it.given("transaction.state.log.num.partitions"))
                }
                _ => None,
            };
            let last =
                last.max(count.and_then(|it| it.parse::<u16>().ok()).map_or(0, i32::from) - 1);
            topics.insert(name, (None, all(last).map(|index| (index, None)).collect()));
        }
    }
    topics.remove(SHARE_GROUPS_TOPIC);
    topics
}

async fn last_epoch_in_file(log: &KafkaLog) -> Result<i32, MigrationError> {
    let file = log.volume.read_if_there(&format!("{}/{}", log.dir, names::LEADER_EPOCHS)).await?;
    let text = String::from_utf8_lossy(file.as_deref().unwrap_or_default());
    Ok(text.lines().filter_map(|line| line.split_once(' ')?.0.parse().ok()).max().unwrap_or(0))
}
