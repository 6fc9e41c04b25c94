//! Writes to one partition with several Produce requests in flight, for `sapwood measure`. It
//! retries nothing once it is open, since a retry would hide what is being measured.

use bytes::Bytes;

use super::leaders::Leaders;
use super::producer::produce_request;
use super::{ClientError, Cluster, Connection, Result};
use crate::kafka::protocol::messages::produce::*;

pub struct Pipeline {
    connection: Connection,
    topic: String,
    index: i32,
}

impl Pipeline {
    /// Opens a pipeline to each partition of `topic`. Each writes the batch `first`, with retries,
    /// since the leader of a new partition may not be ready at once.
    pub async fn open_all(cluster: Cluster, topic: &str, first: &Bytes) -> Result<Vec<Self>> {
        let mut leaders = Leaders::find(cluster, topic.into(), false).await?;
        let mut pipelines = Vec::new();
        for index in 0..leaders.partition_count() {
            let open = async |leaders: &mut Leaders| {
                let connection =
                    Connection::open(leaders.of(index), &leaders.brokers.security).await?;
                let mut pipeline = Self { connection, topic: topic.into(), index };
                pipeline.send(first.clone()).await?;
                pipeline.acknowledged().await.map(|()| pipeline)
            };
            pipelines.push(leaders.retry(open).await?);
        }
        Ok(pipelines)
    }

    pub async fn send(&mut self, batch: Bytes) -> Result<()> {
        let request = produce_request(&self.topic, std::iter::once((self.index, batch)));
        self.connection.send(&request).await
    }

    /// Waits until the oldest batch in flight is acknowledged.
    pub async fn acknowledged(&mut self) -> Result<()> {
        let response = self.connection.receive::<ProduceRequest>().await?;
        let subject = || format!("a batch for partition {} of {:?}", self.index, self.topic);
        let answer = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
        let answer = answer.ok_or_else(|| ClientError::Unanswered(subject()))?;
        ClientError::check(answer.error, answer.error_message, subject)
    }
}
