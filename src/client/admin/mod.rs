//! Creates, describes, alters and deletes topics, and lists groups.

mod configs;
mod groups;
mod lag;
mod partitions;
mod reset;
mod retention;
mod topics;
mod users;

use std::time::Duration;

use tokio::time::Instant;

pub use self::configs::{ConfigChange, source_name};
pub use self::lag::PartitionLag;
pub use self::reset::ResetTarget;
use super::brokers::{Brokers, endpoint_of};
use super::{ClientError, Cluster};
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::{ErrorCode, Request};

/// How long a broker may work on a request: less than a connection waits for the answer.
const TIMEOUT_MS: i32 = 25_000;
/// Kafka's controller answers before its brokers have heard of a change.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Admin {
    brokers: Brokers,
    nodes: Vec<BrokerMetadata>,
    controller_id: i32,
}

impl Admin {
    pub async fn connect(cluster: Cluster) -> Result<Self, ClientError> {
        let mut admin =
            Self { brokers: Brokers::new(cluster), nodes: Vec::new(), controller_id: -1 };
        admin.metadata(Some(&[])).await?;
        Ok(admin)
    }

    /// In order of name.
    pub async fn topics(&mut self) -> Result<Vec<TopicMetadata>, ClientError> {
        let mut topics = self.metadata(None).await?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// With its partitions in order.
    pub async fn topic(&mut self, name: &str) -> Result<TopicMetadata, ClientError> {
        let mut topic = only(name, self.metadata(Some(&[name])).await?)?;
        check(name, topic.error, None)?;
        topic.partitions.sort_by_key(|partition| partition.index);
        Ok(topic)
    }

    async fn metadata(
        &mut self,
        names: Option<&[&str]>,
    ) -> Result<Vec<TopicMetadata>, ClientError> {
        let response = self.brokers.metadata(names, false).await?;
        ClientError::check(response.error, None, || "the cluster's metadata".into())?;
        self.nodes = response.brokers;
        self.controller_id = response.controller_id;
        Ok(response.topics)
    }

    /// Under ZooKeeper only the controller takes changes. A lone broker is asked at the address that
    /// is known to work, whatever it advertises.
    async fn call_controller<R: Request>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        match endpoint_of(self.controller_id, &self.nodes).filter(|_| self.nodes.len() > 1) {
            // KRaft names any broker, perhaps one that has just died. Any other will do as well.
            Some(broker) if self.brokers.connect(&broker).await.is_ok() => {
                self.brokers.call(&broker, request).await
            }
            _ => self.brokers.call_any(request).await,
        }
    }

    /// Gives a change time to show, so that the next command sees it. It has been made either way.
    async fn await_propagation(&mut self, mut shows: impl AsyncFnMut(&mut Self) -> bool) {
        let since = Instant::now();
        while !shows(self).await && since.elapsed() < PROPAGATION_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// The answer to a request about one topic.
fn only<T>(topic: &str, mut answers: Vec<T>) -> Result<T, ClientError> {
    answers.pop().ok_or_else(|| ClientError::Unanswered(format!("topic {topic:?}")))
}

fn check(topic: &str, code: ErrorCode, message: Option<String>) -> Result<(), ClientError> {
    match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Err(ClientError::NoTopic(topic.into())),
        ErrorCode::TOPIC_ALREADY_EXISTS => Err(ClientError::TopicExists(topic.into())),
        _ => ClientError::check(code, message, || format!("topic {topic:?}")),
    }
}
