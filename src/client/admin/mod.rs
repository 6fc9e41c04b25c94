//! The admin client: topics and their offsets, settings, the list of groups, users, ACLs, quotas,
//! transactions and the hold on expiry.
//!
//! Every request is retried as `Brokers::ask` does it. `leaders` asks many brokers for the parts of
//! one answer. A change returns once every broker shows it, so that the next command sees it.

mod acls;
mod configs;
mod groups;
pub mod lag;
mod leaders;
mod partitions;
mod producers;
mod propagation;
mod quotas;
mod reset;
mod retention;
mod topics;
mod transactions;
mod users;

pub use self::acls::{OpenParts, Unfinished};
pub use self::configs::{ConfigChange, ConfigOwner, source_name};
pub use self::lag::PartitionLag;
pub use self::producers::PartitionProducer;
pub use self::quotas::Entity;
pub use self::reset::ResetTarget;
pub use self::transactions::Transaction;
use super::brokers::{Brokers, Target};
use super::{ClientError, Cluster, Result};
use crate::kafka::protocol::messages::api_versions::*;
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::{ErrorCode, Request};

/// How long a broker may work on a request. It is less than a connection waits for a response.
const TIMEOUT_MS: i32 = 25_000;

pub struct Admin {
    brokers: Brokers,
}

impl Admin {
    pub async fn connect(cluster: Cluster) -> Result<Self> {
        let mut brokers = Brokers::new(cluster);
        brokers.metadata(Some(&[]), false).await?;
        Ok(Self { brokers })
    }

    /// The ids of the brokers that are up.
    pub fn node_ids(&self) -> Vec<i32> {
        self.brokers.nodes().iter().map(|node| node.node_id).collect()
    }

    /// The metadata of all topics, in order of name.
    pub async fn topics(&mut self) -> Result<Vec<TopicMetadata>> {
        let mut topics = self.brokers.metadata(None, false).await?.topics;
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// The metadata of one topic, with its partitions in order.
    pub async fn topic(&mut self, name: &str) -> Result<TopicMetadata> {
        self.brokers.retry(async |brokers| try_topic(brokers, name).await).await
    }

    /// What the broker serves. sapwood lists its own requests too, for a client of this name.
    async fn api_versions(&mut self) -> Result<ApiVersionsResponse> {
        let request = ApiVersionsRequest {
            client_software_name: OWN_SOFTWARE_NAME.into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
        };
        self.brokers.ask(Target::Any, &request, Ok).await
    }

    /// Whether the broker has one of sapwood's own requests. Kafka would close the connection on
    /// it, and log an error.
    async fn serves<R: Request>(&mut self) -> Result<bool> {
        Ok(self.api_versions().await?.apis.iter().any(|api| api.key == R::API.key))
    }

    /// A lone broker is asked at the address that is known to work, whatever it advertises.
    fn node(&self, node_id: i32) -> Target<'static> {
        let is_alone = matches!(self.brokers.nodes(), [only] if only.node_id == node_id);
        if is_alone { Target::Any } else { Target::Node(node_id) }
    }
}

async fn try_topic(brokers: &mut Brokers, name: &str) -> Result<TopicMetadata> {
    let mut topic = only(name, brokers.try_metadata(Some(&[name]), false).await?.topics)?;
    check(name, topic.error, None)?;
    topic.partitions.sort_by_key(|partition| partition.index);
    Ok(topic)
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
