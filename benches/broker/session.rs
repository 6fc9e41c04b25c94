//! The requests that set a benchmark up.

use std::time::SystemTime;

use bytes::Bytes;
use sapwood::unstable::messages::configs::*;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::messages::topics::*;
use sapwood::unstable::{Batch, Codec, Connection, Producer, Record, Timestamp};
use tokio::runtime::{Builder, Runtime};

use crate::Result;

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// A record for each of `keys`, with a random value.
pub fn batch(keys: &[Option<[u8; 16]>], value_bytes: usize) -> Bytes {
    let mut value = vec![0; value_bytes];
    fastrand::fill(&mut value);
    let records = (0..)
        .zip(keys)
        .map(|(delta, key)| Record::new(delta, key.as_ref().map(|it| &it[..]), Some(&value)));
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
    Batch::build(&records.collect::<Vec<_>>(), Timestamp(now), Codec::None, Producer::NONE)
        .to_bytes()
}

pub async fn create(
    connection: &mut Connection,
    topic: &str,
    partitions: i32,
    settings: &[(&str, &str)],
) -> Result<()> {
    let setting = |&(name, value): &(&str, &str)| NewTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let (name, configs) = (topic.into(), settings.iter().map(setting).collect());
    let topics =
        vec![NewTopic { name, partitions, replication_factor: 1, configs, ..Default::default() }];
    let request = CreateTopicsRequest { topics, timeout_ms: 25_000, validate_only: false };
    let response = connection.call(&request).await?;
    response.topics[0].error_message.clone().map_or(Ok(()), |why| Err(why.into()))
}

pub async fn set(connection: &mut Connection, topic: &str, name: &str, value: &str) -> Result<()> {
    let edits = vec![ConfigEdit {
        name: name.into(),
        operation: operation::SET,
        value: Some(value.into()),
    }];
    let resources =
        vec![ResourceEdits { resource_type: resource::TOPIC, name: topic.into(), edits }];
    let response = connection
        .call(&IncrementalAlterConfigsRequest { resources, validate_only: false })
        .await?;
    response.resources[0].error_message.clone().map_or(Ok(()), |why| Err(why.into()))
}

/// Writes `batch` to each of `partitions`, in one request.
pub async fn produce(
    connection: &mut Connection,
    topic: &str,
    partitions: std::ops::Range<i32>,
    batch: &Bytes,
) -> Result<()> {
    let partitions =
        partitions.map(|index| ProducePartition { index, records: Some(batch.clone()) });
    let topics = vec![ProduceTopic { name: topic.into(), partitions: partitions.collect() }];
    check(
        &connection
            .call(&ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() })
            .await?,
    )
}

pub fn check(response: &ProduceResponse) -> Result<()> {
    let failed = response.topics[0].partitions.iter().find(|it| it.error.is_error());
    failed.map_or(Ok(()), |failed| Err(format!("a write failed with {}", failed.error).into()))
}
