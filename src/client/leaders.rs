//! Which broker leads each partition of a topic, and finding out again when that changes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use tokio::time::Instant;

use super::{ClientError, Connection};
use crate::config::Endpoint;
use crate::format::Uuid;
use crate::protocol::messages::metadata::{MetadataRequest, TopicQuery};
use crate::protocol::{ErrorCode, Request};

/// Long enough for a broker to restart.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_millis(100);

pub struct Leaders {
    pub topic: String,
    pub topic_id: Uuid,
    bootstrap: Vec<Endpoint>,
    may_create: bool,
    by_partition: Vec<Endpoint>,
    connections: HashMap<Endpoint, Connection>,
    failing_since: Option<Instant>,
}

impl Leaders {
    pub async fn find(
        bootstrap: Vec<Endpoint>,
        topic: String,
        may_create: bool,
    ) -> Result<Self, ClientError> {
        let mut leaders = Self {
            topic,
            topic_id: Uuid::ZERO,
            bootstrap,
            may_create,
            by_partition: Vec::new(),
            connections: HashMap::new(),
            failing_since: None,
        };
        match leaders.refresh().await {
            // A new topic takes a moment to get its leaders. A wrong address should fail at once.
            Err(error @ ClientError::Refused { .. }) => leaders.recover(error).await?,
            found => found?,
        }
        Ok(leaders)
    }

    pub fn partition_count(&self) -> i32 {
        self.by_partition.len() as i32
    }

    pub fn check_partition(&self, index: i32) -> Result<(), ClientError> {
        let count = self.partition_count();
        (0..count).contains(&index).then_some(()).ok_or(ClientError::NoPartition { index, count })
    }

    /// These partitions, by the broker that leads them.
    pub fn group(&self, partitions: impl Iterator<Item = i32>) -> HashMap<Endpoint, Vec<i32>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for index in partitions {
            groups.entry(self.by_partition[index as usize].clone()).or_default().push(index);
        }
        groups
    }

    pub async fn call<R: Request>(
        &mut self,
        broker: &Endpoint,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let connection = match self.connections.entry(broker.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::open(broker).await?),
        };
        connection.call(request).await.inspect_err(|_| drop(self.connections.remove(broker)))
    }

    /// Asks the first bootstrap broker that can be reached.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let mut index = 0;
        loop {
            match self.call(&self.bootstrap[index].clone(), request).await {
                Err(ClientError::Unreachable { .. }) if index + 1 < self.bootstrap.len() => {
                    index += 1
                }
                answer => return answer,
            }
        }
    }

    /// Runs `attempt` until it succeeds, fails for good, or has failed for too long.
    pub async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.failing_since = None;
        loop {
            match attempt(self).await {
                Ok(done) => return Ok(done),
                Err(error) => self.recover(error).await?,
            }
        }
    }

    async fn recover(&mut self, mut error: ClientError) -> Result<(), ClientError> {
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        while error.is_retriable() && since.elapsed() < RETRY_FOR {
            tokio::time::sleep(RETRY_EVERY).await;
            match self.refresh().await {
                Ok(()) => return Ok(()),
                Err(again) => error = again,
            }
        }
        match error {
            ClientError::Refused { code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, .. } => {
                Err(ClientError::NoTopic(self.topic.clone()))
            }
            error => Err(error),
        }
    }

    async fn refresh(&mut self) -> Result<(), ClientError> {
        let request = MetadataRequest {
            topics: Some(vec![TopicQuery { id: Uuid::ZERO, name: Some(self.topic.clone()) }]),
            allow_auto_creation: self.may_create,
            ..Default::default()
        };
        let mut response = self.call_any(&request).await?;
        let mut topic = response.topics.pop().unwrap_or_default();
        if topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && !self.may_create {
            return Err(ClientError::NoTopic(self.topic.clone()));
        }
        topic.partitions.sort_by_key(|partition| partition.index);
        let leaders = topic.partitions.iter().map(|partition| {
            let broker = response.brokers.iter().find(|it| it.node_id == partition.leader)?;
            Some(Endpoint { host: broker.host.clone(), port: broker.port.try_into().ok()? })
        });
        let leaders = leaders.collect::<Option<Vec<_>>>().unwrap_or_default();
        if !topic.error.is_error() && leaders.len() < self.by_partition.len().max(1) {
            topic.error = ErrorCode::LEADER_NOT_AVAILABLE;
        }
        ClientError::check(topic.error, None, || format!("topic {:?}", self.topic))?;
        (self.topic_id, self.by_partition) = (topic.id, leaders);
        Ok(())
    }
}
