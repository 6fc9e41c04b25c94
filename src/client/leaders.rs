//! Tracks which broker leads each partition of one topic, and looks again after a failure.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::brokers::{Brokers, endpoint_of};
use super::retry::Backoff;
use super::{ClientError, Cluster, Result};
use crate::base::Uuid;
use crate::base::config::Endpoint;
use crate::kafka::protocol::ErrorCode;

/// A topic that has been seen counts as deleted once Metadata has lacked it for this long. Until
/// then, the broker that is asked may just be behind the others.
const DELETED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
pub struct Leader {
    pub endpoint: Endpoint,
    pub epoch: i32,
}

pub struct Leaders {
    pub topic: String,
    /// It changes if the topic is deleted and created again.
    pub topic_id: Uuid,
    pub brokers: Brokers,
    /// Whether Metadata asks the broker to create the topic if it is missing.
    may_create: bool,
    /// Each partition's leader, if it has one. It never shrinks, so an index that was valid stays
    /// valid.
    by_partition: Vec<Option<Leader>>,
    missing_since: Option<Instant>,
}

impl Leaders {
    /// Looks up the topic's partitions. Some of them may have no leader.
    pub async fn find(cluster: Cluster, topic: String, may_create: bool) -> Result<Self> {
        let mut leaders = Self {
            topic,
            topic_id: Uuid::ZERO,
            brokers: Brokers::new(cluster),
            may_create,
            by_partition: Vec::new(),
            missing_since: None,
        };
        // A new topic takes a moment to get its partitions.
        leaders.await_partition(0).await?;
        Ok(leaders)
    }

    /// The leader of a partition, or `None` while it has none that is up.
    pub fn leader(&self, index: i32) -> Option<&Leader> {
        self.by_partition.get(index as usize)?.as_ref()
    }

    pub fn partition_count(&self) -> i32 {
        self.by_partition.len() as i32
    }

    pub fn check_partition(&self, index: i32) -> Result<()> {
        let count = self.partition_count();
        (0..count).contains(&index).then_some(()).ok_or(ClientError::NoPartition { index, count })
    }

    /// Waits until the metadata has a partition that another client has seen, since the topic may
    /// have grown.
    pub async fn await_partition(&mut self, index: i32) -> Result<()> {
        if index < self.partition_count() {
            return self.check_partition(index);
        }
        let is_known = async |leaders: &mut Self| {
            let missing = || ClientError::no_leader(format!("partition {index}"));
            leaders.check_partition(index).map_err(|_| missing())
        };
        self.retry_from(true, is_known).await
    }

    /// Groups these partitions by the broker that leads them.
    pub fn by_leader(&self, partitions: impl Iterator<Item = i32>) -> HashMap<Endpoint, Vec<i32>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        let nodes = self.brokers.nodes();
        for index in partitions {
            // Any broker refuses a partition that has no leader, and that is retried.
            let any = || endpoint_of(nodes.first()?.node_id, nodes);
            let leader = self.leader(index).map(|leader| leader.endpoint.clone()).or_else(any);
            groups.entry(leader.expect("a broker has answered")).or_default().push(index);
        }
        groups
    }

    /// Runs `attempt` under the retry policy, and refreshes the leaders before each new try.
    pub async fn retry<T>(
        &mut self,
        attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.retry_from(false, attempt).await
    }

    async fn retry_from<T>(
        &mut self,
        mut is_stale: bool,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            let outcome = async {
                if is_stale {
                    self.refresh().await?;
                }
                attempt(self).await
            };
            match outcome.await {
                Ok(value) => return Ok(value),
                Err(error) => {
                    let waiting = self.brokers.prepare_retry(error, &mut backoff);
                    waiting.await.map_err(|error| self.explain(error))?;
                }
            }
            is_stale = true;
        }
    }

    /// Names the topic as missing, if that is what the error says.
    fn explain(&self, error: ClientError) -> ClientError {
        match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => ClientError::NoTopic(self.topic.clone()),
            _ => error,
        }
    }

    /// Sends Metadata once. The leaders stay as they were if that fails.
    pub async fn refresh(&mut self) -> Result<()> {
        let names = [self.topic.as_str()];
        let mut response = self.brokers.try_metadata(Some(&names), self.may_create).await?;
        let mut topic = response.topics.pop().unwrap_or_default();
        if topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && !self.may_create {
            let missing_for = self.missing_since.get_or_insert_with(Instant::now).elapsed();
            if self.by_partition.is_empty() || missing_for >= DELETED_AFTER {
                return Err(ClientError::NoTopic(self.topic.clone()));
            }
        } else {
            self.missing_since = None;
        }
        if !topic.error.is_error() && topic.partitions.is_empty() {
            topic.error = ErrorCode::LEADER_NOT_AVAILABLE;
        }
        ClientError::check(topic.error, None, || format!("topic {:?}", self.topic))?;
        self.topic_id = topic.id;
        self.by_partition = vec![None; self.by_partition.len().max(topic.partitions.len())];
        for partition in topic.partitions {
            if let Some(leader) = self.by_partition.get_mut(partition.index as usize) {
                let endpoint = endpoint_of(partition.leader, &response.brokers);
                *leader =
                    endpoint.map(|endpoint| Leader { endpoint, epoch: partition.leader_epoch });
            }
        }
        Ok(())
    }
}
