//! Creates a topic, adds partitions to it, and deletes it.

use super::{Admin, TIMEOUT_MS, Target, check, only};
use crate::base::Uuid;
use crate::client::Result;
use crate::kafka::protocol::messages::metadata::{MetadataRequest, TopicMetadata, TopicQuery};
use crate::kafka::protocol::messages::topics::*;

impl Admin {
    /// Creates one topic. A count that is `None` takes the broker's default.
    pub async fn create_topics(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        settings: Vec<(String, String)>,
    ) -> Result<()> {
        let config = |(name, value)| NewTopicConfig { name, value: Some(value) };
        let topics = vec![NewTopic {
            name: name.into(),
            partitions: partitions.unwrap_or(-1),
            replication_factor: replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: settings.into_iter().map(config).collect(),
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
        let read = |response: CreateTopicsResponse| {
            let answer = only(name, response.topics)?;
            check(name, answer.error, answer.error_message)
        };
        self.brokers.ask(Target::Controller, &request, read).await?;
        self.await_topic(name, |topic| !topic.partitions.is_empty()).await;
        Ok(())
    }

    /// Raises a topic's number of partitions to `count`. With `validate_only`, it only checks that
    /// it could.
    pub async fn create_partitions(
        &mut self,
        name: &str,
        count: i32,
        validate_only: bool,
    ) -> Result<()> {
        let topics = vec![TopicToGrow { name: name.into(), count, assignments: None }];
        let request = CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only };
        let read = |response: CreatePartitionsResponse| {
            let answer = only(name, response.topics)?;
            check(name, answer.error, answer.error_message)
        };
        self.brokers.ask(Target::Controller, &request, read).await?;
        if !validate_only {
            self.await_topic(name, |topic| topic.partitions.len() >= count as usize).await;
        }
        Ok(())
    }

    pub async fn delete_topics(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest {
            topics: vec![TopicToDelete { name: Some(name.into()), id: Uuid::ZERO }],
            names: vec![name.into()],
            timeout_ms: TIMEOUT_MS,
        };
        let read = |response: DeleteTopicsResponse| {
            let answer = only(name, response.topics)?;
            check(name, answer.error, answer.error_message).map(|()| answer.id)
        };
        let id = self.brokers.ask(Target::Controller, &request, read).await?;
        // Another id means that a producer has already made the topic anew.
        self.await_topic(name, |topic| topic.error.is_error() || topic.id != id).await;
        Ok(())
    }

    /// Waits until `shows` holds for the topic in every broker's metadata.
    async fn await_topic(&mut self, name: &str, shows: impl Fn(&TopicMetadata) -> bool) {
        let topics = Some(vec![TopicQuery { id: Uuid::ZERO, name: Some(name.into()) }]);
        let request = MetadataRequest { topics, allow_auto_creation: false, ..Default::default() };
        self.await_everywhere(&request, |response| response.topics.iter().all(&shows)).await;
    }
}
