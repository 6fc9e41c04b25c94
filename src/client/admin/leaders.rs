//! Asks many brokers for the parts of one answer: the leaders of some partitions, or all coordinators.
//!
//! A broker that fails costs only its own part of the answer. The brokers are asked again while a
//! failure may pass, as when a leader has moved, or has died and has a replica to take over.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::{Admin, try_topic};
use crate::base::config::Endpoint;
use crate::client::brokers::{Brokers, endpoint_of};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::metadata::{PartitionMetadata, TopicMetadata};
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// The partitions that one broker leads.
#[derive(Default)]
pub(super) struct Led {
    pub node_id: i32,
    pub topics: Vec<TopicPartitions>,
    /// A group or transactional id for each partition that it may just have taken over. Kafka names
    /// a new coordinator a moment before that one knows, and its lists then lack the partition
    /// without an error. A question about one id gets an error until it is ready.
    pub probe_ids: Vec<String>,
    /// Whether another broker takes over some of them if this one is down.
    can_fail_over: bool,
}

impl Admin {
    /// Runs `ask` for each leader of these topics' partitions, and returns why some failed. It may
    /// run several times for one partition.
    pub(super) async fn ask_leaders(
        &mut self,
        topics: &[TopicMetadata],
        ask: impl AsyncFnMut(&mut Brokers, &Endpoint, &Led) -> Result<()>,
    ) -> Vec<ClientError> {
        let mut topics = Cow::Borrowed(topics);
        let mut is_first = true;
        let locate = async |brokers: &mut Brokers| {
            if !std::mem::take(&mut is_first) {
                refresh_leaders(brokers, topics.to_mut()).await?;
            }
            Ok(by_leader(&topics))
        };
        self.ask_each(locate, ask).await
    }

    /// Runs `ask` for each broker, and returns why some failed. `state_topic` is where the
    /// coordinators keep their records. A partition of it with no leader is a failure too, since no
    /// broker speaks for it.
    pub(super) async fn ask_coordinators(
        &mut self,
        state_topic: &str,
        ask: impl AsyncFnMut(&mut Brokers, &Endpoint, &Led) -> Result<()>,
    ) -> Vec<ClientError> {
        let mut is_first = true;
        let locate = async |brokers: &mut Brokers| {
            let metadata = brokers.try_metadata(Some(&[state_topic]), false).await?;
            let mut leaders = by_leader(&metadata.topics);
            if !std::mem::take(&mut is_first) {
                let partitions = metadata.topics.first().map_or(&[][..], |topic| &topic.partitions);
                for partition in partitions {
                    let id = id_in_partition(partition.index, partitions.len());
                    leaders.entry(partition.leader).and_modify(|led| led.probe_ids.extend(id));
                }
            }
            // The topic may not exist, or be hidden from this user. If it is known, a broker that
            // leads none of it loses nothing by dying, and is soon dropped from the metadata.
            let can_fail_over = !leaders.is_empty();
            for node_id in metadata.brokers.iter().map(|node| node.node_id) {
                leaders.entry(node_id).or_insert(Led { node_id, can_fail_over, ..Led::default() });
            }
            Ok(leaders)
        };
        self.ask_each(locate, ask).await
    }

    async fn ask_each(
        &mut self,
        mut locate: impl AsyncFnMut(&mut Brokers) -> Result<BTreeMap<i32, Led>>,
        mut ask: impl AsyncFnMut(&mut Brokers, &Endpoint, &Led) -> Result<()>,
    ) -> Vec<ClientError> {
        let mut errors = Vec::new();
        let mut has_asked = false;
        let round = async |brokers: &mut Brokers| {
            errors.clear();
            let mut passing = Ok(());
            let leaders = locate(brokers).await?;
            let is_first = !std::mem::replace(&mut has_asked, true);
            for led in leaders.into_values() {
                let Some(broker) = endpoint_of(led.node_id, brokers.nodes()) else {
                    errors.extend(led.topics.iter().map(leaderless));
                    continue;
                };
                match ask(brokers, &broker, &led).await {
                    Ok(()) => {}
                    Err(error) if passing.is_ok() && led.may_recover(&error, is_first) => {
                        passing = Err(error)
                    }
                    Err(error) => errors.push(error),
                }
            }
            passing
        };
        let last = self.brokers.retry(round).await;
        errors.extend(last.err());
        errors
    }
}

/// An id that hashes to this one of a state topic's `count` partitions. Java's hash of a single
/// UTF-16 unit is its value.
fn id_in_partition(index: i32, count: usize) -> Option<String> {
    let unit = usize::from(b'A').next_multiple_of(count) + usize::try_from(index).ok()?;
    String::from_utf16(&[unit.try_into().ok()?]).ok()
}

/// Brings the partitions' leaders up to date. A deleted topic is an error if it is the only one,
/// and otherwise loses its partitions.
async fn refresh_leaders(brokers: &mut Brokers, topics: &mut [TopicMetadata]) -> Result<()> {
    let names = Vec::from_iter(topics.iter().filter_map(|topic| topic.name.as_deref()));
    let fresh = match names[..] {
        [name] => vec![try_topic(brokers, name).await?],
        _ => brokers.try_metadata(Some(&names), false).await?.topics,
    };
    let mut partitions = HashMap::<_, &PartitionMetadata>::new();
    for topic in &fresh {
        let keyed = topic.partitions.iter().map(|found| ((&topic.name, found.index), found));
        partitions.extend(keyed);
    }
    for TopicMetadata { name, partitions: stale, .. } in topics {
        let find = |old: &PartitionMetadata| partitions.get(&(&*name, old.index)).copied();
        *stale = stale.iter().filter_map(find).cloned().collect();
    }
    Ok(())
}

impl Led {
    fn may_recover(&self, error: &ClientError, is_first: bool) -> bool {
        // Only the connection may have closed. If a lone broker is restarting, the next round waits
        // for its metadata.
        if is_first && matches!(error, ClientError::Unreachable { .. }) {
            return true;
        }
        // A broker that is down, or whose disk has failed, may stay so for hours.
        let is_lost = error.code().is_none_or(|code| code == ErrorCode::KAFKA_STORAGE_ERROR);
        error.is_retriable() && (self.can_fail_over || !is_lost)
    }
}

/// Groups partitions by their leader's id, which is −1 for those that have none.
pub(super) fn by_leader(topics: &[TopicMetadata]) -> BTreeMap<i32, Led> {
    let mut leaders = BTreeMap::<_, Led>::new();
    for topic in topics {
        let name = topic.name.as_deref().unwrap_or_default();
        for partition in &topic.partitions {
            let node_id = partition.leader;
            let led = leaders.entry(node_id).or_insert(Led { node_id, ..Led::default() });
            led.can_fail_over |= partition.in_sync_replicas.len() > 1;
            match led.topics.last_mut().filter(|last| last.name == name) {
                Some(last) => last.partitions.push(partition.index),
                None => {
                    let partitions = vec![partition.index];
                    led.topics.push(TopicPartitions { name: name.into(), partitions });
                }
            }
        }
    }
    leaders
}

fn leaderless(TopicPartitions { name, partitions }: &TopicPartitions) -> ClientError {
    ClientError::no_leader(format!("partitions {partitions:?} of {name:?}"))
}
