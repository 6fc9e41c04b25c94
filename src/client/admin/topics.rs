//! Creates a topic, adds partitions to it, and deletes it.
//!
//! A broker refuses each of these the second time. So after a try whose answer was lost, a refusal
//! may mean that the change has been made.

use super::{Admin, TIMEOUT_MS, Target, check, only};
use crate::base::Uuid;
use crate::client::Result;
use crate::kafka::protocol::ErrorCode;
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
        let was_absent = self.look_up(name).await?.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let read = |response: CreateTopicsResponse, is_repeat| {
            let answer = only(name, response.topics)?;
            match answer.error {
                ErrorCode::TOPIC_ALREADY_EXISTS if is_repeat && was_absent => Ok(()),
                code => check(name, code, answer.error_message),
            }
        };
        self.brokers.change(Target::Controller, |_| request.clone(), read).await?;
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
        let read = |response: CreatePartitionsResponse, is_repeat| {
            let answer = only(name, response.topics)?;
            let checked = check(name, answer.error, answer.error_message);
            if is_repeat && answer.error == ErrorCode::INVALID_PARTITIONS {
                Ok(checked.err())
            } else {
                checked.map(|()| None)
            }
        };
        let refusal = self.brokers.change(Target::Controller, |_| request.clone(), read).await?;
        if !validate_only {
            self.await_topic(name, |topic| topic.partitions.len() >= count as usize).await;
        }
        // A count that is too low or too high has the same code as one that the topic has.
        match refusal {
            Some(error) if self.look_up(name).await?.partitions.len() != count as usize => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub async fn delete_topics(&mut self, name: &str) -> Result<()> {
        let before = self.look_up(name).await?;
        let existed = before.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let request = |is_repeat| {
            // A producer may have made the topic anew since the first try, and that one must stay.
            let topic = if is_repeat && before.id != Uuid::ZERO {
                TopicToDelete { name: None, id: before.id }
            } else {
                TopicToDelete { name: Some(name.into()), id: Uuid::ZERO }
            };
            DeleteTopicsRequest {
                topics: vec![topic],
                names: vec![name.into()],
                timeout_ms: TIMEOUT_MS,
            }
        };
        let read = |response: DeleteTopicsResponse, is_repeat| {
            let answer = only(name, response.topics)?;
            match answer.error {
                ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    if is_repeat && existed =>
                {
                    Ok(before.id)
                }
                code => check(name, code, answer.error_message).map(|()| answer.id),
            }
        };
        let id = self.brokers.change(Target::Controller, request, read).await?;
        // Another id means that a producer has already made the topic anew.
        self.await_topic(name, |topic| topic.error.is_error() || topic.id != id).await;
        Ok(())
    }

    /// The topic's entry in Metadata, whatever its error code.
    async fn look_up(&mut self, name: &str) -> Result<TopicMetadata> {
        only(name, self.brokers.metadata(Some(&[name]), false).await?.topics)
    }

    /// Waits until `shows` holds for the topic in every broker's metadata.
    async fn await_topic(&mut self, name: &str, shows: impl Fn(&TopicMetadata) -> bool) {
        let topics = Some(vec![TopicQuery { id: Uuid::ZERO, name: Some(name.into()) }]);
        let request = MetadataRequest { topics, allow_auto_creation: false, ..Default::default() };
        self.await_everywhere(&request, |response| response.topics.iter().all(&shows)).await;
    }
}
