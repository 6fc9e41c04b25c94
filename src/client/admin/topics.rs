//! Creates a topic, adds partitions to it, and deletes it.

use super::{Admin, TIMEOUT_MS, check, only};
use crate::base::Uuid;
use crate::client::Result;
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
        let answer = only(name, self.call_controller(&request).await?.topics)?;
        check(name, answer.error, answer.error_message)?;
        self.await_partitions(name, 1).await;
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
        let answer = only(name, self.call_controller(&request).await?.topics)?;
        check(name, answer.error, answer.error_message)?;
        if !validate_only {
            self.await_partitions(name, count as usize).await;
        }
        Ok(())
    }

    pub async fn delete_topics(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest {
            topics: vec![TopicToDelete { name: Some(name.into()), id: Uuid::ZERO }],
            names: vec![name.into()],
            timeout_ms: TIMEOUT_MS,
        };
        let answer = only(name, self.call_controller(&request).await?.topics)?;
        check(name, answer.error, answer.error_message)?;
        // Another id means that a producer has already made the topic anew.
        let is_gone = async |admin: &mut Self| {
            !admin.topic(name).await.is_ok_and(|topic| topic.id == answer.id)
        };
        self.await_propagation(is_gone).await;
        Ok(())
    }

    /// Waits until the metadata shows at least `count` partitions.
    async fn await_partitions(&mut self, name: &str, count: usize) {
        let shows = async |admin: &mut Self| {
            admin.topic(name).await.is_ok_and(|topic| topic.partitions.len() >= count)
        };
        self.await_propagation(shows).await;
    }
}
