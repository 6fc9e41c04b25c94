//! Tracks which broker leads each partition of one topic.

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
/// How long a topic that is being created may take to show. A broker that does not create topics
/// answers just as one that is doing so.
const CREATED_WITHIN: Duration = Duration::from_secs(30);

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
    /// How long Metadata may lack the topic before there counts as none.
    may_be_missing_for: Duration,
    /// Each partition's leader, if it has one. It never shrinks, so an index that was valid stays
    /// valid.
    by_partition: Vec<Option<Leader>>,
    missing_since: Option<Instant>,
}

impl Leaders {
    /// Looks up the topic's partitions. Some of them may have no leader.
    pub async fn find(cluster: Cluster, topic: String, may_create: bool) -> Result<Self> {
        let may_be_missing_for = if may_create { CREATED_WITHIN } else { Duration::ZERO };
        Self::new(cluster, topic, may_create, may_be_missing_for).first_refresh().await
    }

    /// As [`Self::find`], for a topic that has just been created. The broker that is asked may not
    /// have heard of it yet.
    pub async fn find_new(cluster: Cluster, topic: String) -> Result<Self> {
        Self::new(cluster, topic, false, CREATED_WITHIN).first_refresh().await
    }

    fn new(
        cluster: Cluster,
        topic: String,
        may_create: bool,
        may_be_missing_for: Duration,
    ) -> Self {
        Self {
            topic,
            topic_id: Uuid::ZERO,
            brokers: Brokers::new(cluster),
            may_create,
            may_be_missing_for,
            by_partition: Vec::new(),
            missing_since: None,
        }
    }

    async fn first_refresh(mut self) -> Result<Self> {
        let policy = self.brokers.retry_policy();
        let mut backoff = Backoff::new(policy);
        let mut while_missing = Backoff::new(policy.at_most(self.may_be_missing_for));
        // A new topic takes a moment to get its partitions.
        while let Err(error) = self.refresh().await {
            if error.code() == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) {
                let waited = self.brokers.prepare_retry(error, &mut while_missing).await;
                waited.map_err(|_| ClientError::NoTopic(self.topic.clone()))?;
            } else {
                self.brokers.prepare_retry(error, &mut backoff).await?;
            }
        }
        if !self.may_create {
            self.may_be_missing_for = DELETED_AFTER;
        }
        Ok(self)
    }

    /// The leader of a partition, or `None` while it has none that is up.
    pub fn leader(&self, index: i32) -> Option<&Leader> {
        self.by_partition.get(index as usize)?.as_ref()
    }

    pub fn partition_count(&self) -> i32 {
        self.by_partition.len() as i32
    }

    /// Sends Metadata once. The leaders stay as they were if that fails.
    pub async fn refresh(&mut self) -> Result<()> {
        let names = [self.topic.as_str()];
        let mut response = self.brokers.try_metadata(Some(&names), self.may_create).await?;
        let mut topic = response.topics.pop().unwrap_or_default();
        if topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            let missing_for = self.missing_since.get_or_insert_with(Instant::now).elapsed();
            if missing_for >= self.may_be_missing_for {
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
