//! Tracks which broker leads each partition of one topic, and looks again after a failure.

use std::collections::HashMap;

use super::brokers::{Brokers, endpoint_of};
use super::{ClientError, Cluster, Result, retry};
use crate::base::Uuid;
use crate::base::config::Endpoint;
use crate::kafka::protocol::ErrorCode;

pub struct Leaders {
    pub topic: String,
    pub topic_id: Uuid,
    pub brokers: Brokers,
    /// Whether Metadata asks the broker to create the topic if it is missing.
    may_create: bool,
    /// The leader of each partition. It never shrinks, so an index that was valid stays valid.
    by_partition: Vec<Endpoint>,
}

impl Leaders {
    /// Looks up the leaders, and waits until every partition has one.
    pub async fn find(cluster: Cluster, topic: String, may_create: bool) -> Result<Self> {
        let mut leaders = Self {
            topic,
            topic_id: Uuid::ZERO,
            brokers: Brokers::new(cluster),
            may_create,
            by_partition: Vec::new(),
        };
        match leaders.refresh().await {
            // A new topic takes a moment to get its leaders. A wrong address should fail at once.
            Err(ClientError::Refused { .. }) => leaders.await_partition(0).await?,
            found => found?,
        }
        Ok(leaders)
    }

    /// The leader of a partition, which must be below [`Self::partition_count`].
    pub fn of(&self, index: i32) -> &Endpoint {
        &self.by_partition[index as usize]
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
        let is_known = async |leaders: &mut Self| {
            if index < leaders.partition_count() {
                return leaders.check_partition(index);
            }
            Err(ClientError::no_leader(format!("partition {index}")))
        };
        self.retry(is_known).await
    }

    /// Groups these partitions by the broker that leads them.
    pub fn by_leader(&self, partitions: impl Iterator<Item = i32>) -> HashMap<Endpoint, Vec<i32>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for index in partitions {
            groups.entry(self.of(index).clone()).or_default().push(index);
        }
        groups
    }

    /// Runs `attempt` under the retry policy, and refreshes the leaders before each new try.
    pub async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut is_stale = false;
        let result = retry(async || {
            if std::mem::replace(&mut is_stale, true) {
                self.refresh().await?;
            }
            attempt(self).await
        });
        result.await.map_err(|error| match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => ClientError::NoTopic(self.topic.clone()),
            _ => error,
        })
    }

    /// Sends Metadata. The leaders stay as they were unless every partition has one.
    async fn refresh(&mut self) -> Result<()> {
        let mut response = self.brokers.metadata(Some(&[&self.topic]), self.may_create).await?;
        let mut topic = response.topics.pop().unwrap_or_default();
        if topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && !self.may_create {
            return Err(ClientError::NoTopic(self.topic.clone()));
        }
        topic.partitions.sort_by_key(|partition| partition.index);
        let nodes = topic.partitions.iter().map(|partition| partition.leader);
        let leaders = nodes.map(|node| endpoint_of(node, &response.brokers));
        let leaders = leaders.collect::<Option<Vec<_>>>().unwrap_or_default();
        if !topic.error.is_error() && leaders.len() < self.by_partition.len().max(1) {
            topic.error = ErrorCode::LEADER_NOT_AVAILABLE;
        }
        ClientError::check(topic.error, None, || format!("topic {:?}", self.topic))?;
        self.topic_id = topic.id;
        self.by_partition = leaders;
        Ok(())
    }
}
