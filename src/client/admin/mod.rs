//! The admin client: topics, their settings and offsets, the list of groups, users and the hold on
//! expiry. A change to a topic returns once the broker's metadata shows it, so that the next
//! command sees it.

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
use super::{ClientError, Cluster, Result};
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::{ErrorCode, Request};

/// How long a broker may work on a request. It is less than a connection waits for a response.
const TIMEOUT_MS: i32 = 25_000;
/// How long to wait for a change to show. Kafka's controller answers before its brokers have heard
/// of it.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Admin {
    brokers: Brokers,
    /// The brokers that were up at the last Metadata response.
    nodes: Vec<BrokerMetadata>,
    controller_id: i32,
}

impl Admin {
    pub async fn connect(cluster: Cluster) -> Result<Self> {
        let mut admin =
            Self { brokers: Brokers::new(cluster), nodes: Vec::new(), controller_id: -1 };
        admin.metadata(Some(&[])).await?;
        Ok(admin)
    }

    /// The metadata of all topics, in order of name.
    pub async fn topics(&mut self) -> Result<Vec<TopicMetadata>> {
        let mut topics = self.metadata(None).await?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// The metadata of one topic, with its partitions in order.
    pub async fn topic(&mut self, name: &str) -> Result<TopicMetadata> {
        let mut topic = only(name, self.metadata(Some(&[name])).await?)?;
        check(name, topic.error, None)?;
        topic.partitions.sort_by_key(|partition| partition.index);
        Ok(topic)
    }

    /// Sends Metadata, and keeps its list of brokers and its controller.
    async fn metadata(&mut self, names: Option<&[&str]>) -> Result<Vec<TopicMetadata>> {
        let response = self.brokers.metadata(names, false).await?;
        ClientError::check(response.error, None, || "the cluster's metadata".into())?;
        self.nodes = response.brokers;
        self.controller_id = response.controller_id;
        Ok(response.topics)
    }

    /// Sends a request to the controller, since under ZooKeeper no other broker takes changes. A
    /// lone broker is asked at the address that is known to work, whatever it advertises.
    async fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        match endpoint_of(self.controller_id, &self.nodes).filter(|_| self.nodes.len() > 1) {
            // KRaft names any broker as the controller, perhaps one that has just died. Any other
            // will do as well.
            Some(broker) if self.brokers.connect(&broker).await.is_ok() => {
                self.brokers.call(&broker, request).await
            }
            _ => self.brokers.call_any(request).await,
        }
    }

    /// Polls until `shows` is true, or the time is up. That is no error, since the change has been
    /// made either way.
    async fn await_propagation(&mut self, mut shows: impl AsyncFnMut(&mut Self) -> bool) {
        let since = Instant::now();
        while !shows(self).await && since.elapsed() < PROPAGATION_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Takes the single answer out of a response to a request about one topic.
fn only<T>(topic: &str, mut answers: Vec<T>) -> Result<T> {
    answers.pop().ok_or_else(|| ClientError::Unanswered(format!("topic {topic:?}")))
}

/// Turns a topic's error code into the most specific `ClientError`.
fn check(topic: &str, code: ErrorCode, message: Option<String>) -> Result<()> {
    match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Err(ClientError::NoTopic(topic.into())),
        ErrorCode::TOPIC_ALREADY_EXISTS => Err(ClientError::TopicExists(topic.into())),
        _ => ClientError::check(code, message, || format!("topic {topic:?}")),
    }
}
