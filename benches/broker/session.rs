//! The requests that set a benchmark up.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use sapwood::unstable::messages::configs::*;
use sapwood::unstable::messages::list_offsets::*;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::messages::topics::*;
use sapwood::unstable::{Batch, Codec, Connection, Producer, Record, Security, Timestamp, Uuid};
use tokio::runtime::{Builder, Runtime};

use crate::{Result, TIMEOUT, tls};

/// The shortest pause between probes. It is short because start-up is timed through this wait.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub async fn connect(address: &str) -> Result<Connection> {
    let (address, security) = match address.strip_prefix(tls::SCHEME) {
        Some(address) => (address, tls::for_clients()?),
        None => (address, Security::default()),
    };
    Ok(Connection::open(&address.parse()?, &security).await?)
}

/// A record for each of `keys`, with a random value.
pub fn batch(keys: &[Option<[u8; 16]>], value_bytes: usize) -> Bytes {
    let mut value = vec![0; value_bytes];
    fastrand::fill(&mut value);
    let records = (0..)
        .zip(keys)
        .map(|(delta, key)| Record::new(delta, key.as_ref().map(|key| &key[..]), Some(&value)));
    build(records, Codec::None)
}

pub fn batch_of(values: &[Vec<u8>], codec: Codec) -> Bytes {
    build((0..).zip(values).map(|(delta, value)| Record::new(delta, None, Some(value))), codec)
}

fn build<'a>(records: impl Iterator<Item = Record<'a>>, codec: Codec) -> Bytes {
    Batch::build(&Vec::from_iter(records), now(), codec, Producer::NONE).to_bytes()
}

pub fn now() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
}

pub async fn create(
    connection: &mut Connection,
    topic: &str,
    partitions: i32,
    settings: &[(&str, &str)],
) -> Result<Uuid> {
    let setting = |&(name, value): &(&str, &str)| NewTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let name = topic.into();
    let configs = settings.iter().map(setting).collect();
    let topics =
        vec![NewTopic { name, partitions, replication_factor: 1, configs, ..Default::default() }];
    let request = CreateTopicsRequest { topics, timeout_ms: 25_000, validate_only: false };
    let response = connection.call(&request).await?;
    let created = &response.topics[0];
    created.error_message.clone().map_or(Ok(created.id), |why| Err(why.into()))
}

pub async fn delete(address: &str, id: Uuid) -> Result<()> {
    let request = DeleteTopicsRequest {
        topics: vec![TopicToDelete { name: None, id }],
        timeout_ms: 25_000,
        ..Default::default()
    };
    let error = connect(address).await?.call(&request).await?.topics[0].error;
    if error.is_error() { Err(format!("a deletion failed with {error}").into()) } else { Ok(()) }
}

/// Each partition's high watermark. It waits until every partition answers, since Kafka reports a
/// topic as created before it has opened the partitions, and that work must not fall in a turn.
pub async fn ends(connection: &mut Connection, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    let latest = |index| ListOffsetsPartition { index, timestamp: LATEST, ..Default::default() };
    let partitions = (0..partitions).map(latest).collect();
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
    let request = ListOffsetsRequest { topics, ..Default::default() };
    until("the topic's leaders", async || {
        let mut found = connection.call(&request).await?.topics.remove(0).partitions;
        found.sort_by_key(|partition| partition.index);
        Ok(found
            .iter()
            .map(|partition| (!partition.error.is_error()).then_some(partition.offset.0))
            .collect())
    })
    .await
}

/// Calls `probe` until it returns a value, and fails after `TIMEOUT`.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        match probe().await? {
            Some(found) => return Ok(found),
            None => tokio::time::sleep(POLL_INTERVAL + started.elapsed() / 50).await,
        }
    }
    Err(format!("gave up waiting for {what}").into())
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
    let topics = vec![ProduceTopic {
        name: topic.into(),
        partitions: partitions.collect(),
        ..Default::default()
    }];
    check(
        &connection
            .call(&ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() })
            .await?,
    )
}

pub fn check(response: &ProduceResponse) -> Result<()> {
    let failed = response.topics[0].partitions.iter().find(|partition| partition.error.is_error());
    failed.map_or(Ok(()), |failed| Err(format!("a write failed with {}", failed.error).into()))
}
