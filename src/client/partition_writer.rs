//! Writes batches to one partition on a connection of its own, for `sapwood measure`.
//!
//! The batches are only load, so none is sent twice. After a failure the writer forgets those in
//! flight, finds the partition's leader again, and goes on with new ones.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::leaders::Leaders;
use super::pipeline::Timed;
use super::producer::produce_request;
use super::retry::Backoff;
use super::{ClientError, Cluster, Pending, Pipeline, Result};
use crate::base::Uuid;
use crate::kafka::protocol::messages::produce::ProduceResponse;

pub struct PartitionWriter {
    /// The writers of a topic share one connection for Metadata.
    leaders: Rc<Mutex<Leaders>>,
    topic: String,
    topic_id: Uuid,
    index: i32,
    pipeline: Pipeline,
    in_flight: VecDeque<Pending<ProduceResponse>>,
    backoff: Backoff,
    throttled_until: Instant,
}

pub struct Acknowledgement {
    pub latency: Duration,
    /// How long the broker has told the connection to wait, which it does.
    pub throttle_time: Duration,
}

impl PartitionWriter {
    /// Opens a writer to each partition of a new topic. Each writes the batch `first`, since a new
    /// partition's leader may not be ready at once.
    pub async fn open_all(cluster: &Cluster, topic: &str, first: &Bytes) -> Result<Vec<Self>> {
        let leaders = Leaders::find_new(cluster.clone(), topic.into()).await?;
        let count = leaders.partition_count();
        let leaders = Rc::new(Mutex::new(leaders));
        let mut writers = Vec::new();
        for index in 0..count {
            let mut backoff = Backoff::new(cluster.retry);
            let known = pipeline_to(&*leaders.lock().await, index);
            let pipeline = match known {
                Ok(pipeline) => pipeline,
                Err(error) => await_leader(&leaders, index, &mut backoff, error).await?,
            };
            let mut writer = Self {
                leaders: leaders.clone(),
                topic: topic.into(),
                topic_id: leaders.lock().await.topic_id,
                index,
                pipeline,
                in_flight: VecDeque::new(),
                backoff,
                throttled_until: Instant::now(),
            };
            writer.send(first.clone());
            while let Err(error) = writer.acknowledged().await {
                writer.recover(error).await?;
                writer.send(first.clone());
            }
            writers.push(writer);
        }
        Ok(writers)
    }

    /// What is left of the last acknowledgement's throttle time.
    pub fn throttle_time_left(&self) -> Duration {
        self.throttled_until.saturating_duration_since(Instant::now())
    }

    pub fn send(&mut self, batch: Bytes) {
        let mut request = produce_request(&self.topic, std::iter::once((self.index, batch)));
        request.topics[0].id = self.topic_id;
        self.in_flight.push_back(self.pipeline.send(request));
    }

    /// Waits until the oldest batch in flight is acknowledged. It is safe to cancel. After an
    /// error, call [`Self::recover`].
    pub async fn acknowledged(&mut self) -> Result<Acknowledgement> {
        let oldest = self.in_flight.front_mut().expect("a batch is in flight");
        let Timed { response, latency } = oldest.timed().await?;
        self.in_flight.pop_front();
        let subject = || format!("a batch for partition {} of {:?}", self.index, self.topic);
        let answer = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
        let answer = answer.ok_or_else(|| ClientError::Unanswered(subject()))?;
        ClientError::check(answer.error, answer.error_message, subject)?;
        self.backoff.reset();
        let throttle_time = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        self.throttled_until = Instant::now() + throttle_time;
        Ok(Acknowledgement { latency, throttle_time })
    }

    /// Forgets the batches in flight, and turns to the partition's present leader. It fails if
    /// `error` is final, or if nothing has been acknowledged for too long.
    pub async fn recover(&mut self, error: ClientError) -> Result<()> {
        self.in_flight.clear();
        self.pipeline = await_leader(&self.leaders, self.index, &mut self.backoff, error).await?;
        Ok(())
    }
}

/// Looks up the leaders after `error`, until the partition has one.
async fn await_leader(
    leaders: &Mutex<Leaders>,
    index: i32,
    backoff: &mut Backoff,
    mut error: ClientError,
) -> Result<Pipeline> {
    loop {
        backoff.wait(error.clone()).await?;
        let mut leaders = leaders.lock().await;
        leaders.brokers.learn_from(&error);
        match leaders.refresh().await.and_then(|()| pipeline_to(&leaders, index)) {
            Ok(pipeline) => return Ok(pipeline),
            Err(next) => error = next,
        }
    }
}

fn pipeline_to(leaders: &Leaders, index: i32) -> Result<Pipeline> {
    let missing = || ClientError::no_leader(format!("partition {index} of {:?}", leaders.topic));
    let leader = leaders.leader(index).ok_or_else(missing)?;
    Ok(Pipeline::new(&leader.endpoint, &leaders.brokers.security))
}
