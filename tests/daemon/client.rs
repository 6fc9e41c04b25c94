//! A client on the `kafka-protocol` crate, which shares no code with the daemon.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::*;

use crate::daemon::TIMEOUT;

/// The versions in which the tests send Produce, Fetch and OffsetCommit.
pub const PRODUCE: i16 = 9;
pub const FETCH: i16 = 12;
pub const COMMIT: i16 = 9;

pub struct Client {
    pub stream: TcpStream,
    sent: i32,
    received: i32,
}

pub fn name(topic: &str) -> TopicName {
    TopicName(StrBytes::from_string(topic.into()))
}

pub fn group_id(group: &str) -> GroupId {
    GroupId(StrBytes::from_string(group.into()))
}

/// A batch of these values. `producer` is an id and a first sequence.
pub fn batch(values: &[&[u8]], producer: Option<(i64, i32)>, compression: Compression) -> Bytes {
    let (producer_id, sequence) = producer.unwrap_or((-1, -1));
    let records = (0..).zip(values).map(|(delta, value)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch: if producer.is_some() { 0 } else { -1 },
        timestamp_type: TimestampType::Creation,
        offset: delta.into(),
        sequence: sequence + delta,
        timestamp: 1000,
        key: None,
        value: Some(Bytes::copy_from_slice(value)),
        headers: Default::default(),
    });
    let mut out = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression };
    RecordBatchEncoder::encode(&mut out, &records.collect::<Vec<_>>(), &options).unwrap();
    out.freeze()
}

/// An uncompressed batch of one record, with no producer id.
pub fn plain_batch(value: &[u8]) -> Bytes {
    batch(&[value], None, Compression::None)
}

pub fn produce_request(
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let partition = |(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    };
    let data = TopicProduceData::default()
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![data.with_name(name(topic))])
}

/// `positions` are partitions and their offsets.
pub fn fetch_request(topic: &str, positions: &[(i32, i64)]) -> FetchRequest {
    let partition = |&(index, offset)| {
        let partition = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        partition.with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default().with_topic(name(topic));
    let topic = topic.with_partitions(positions.iter().map(partition).collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

/// An OffsetCommit from outside the group, with no member id.
pub fn commit_request(
    group: &str,
    topic: &str,
    positions: impl IntoIterator<Item = (i32, i64)>,
) -> OffsetCommitRequest {
    let partition = |(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    };
    let topic = OffsetCommitRequestTopic::default().with_name(name(topic));
    let topic = topic.with_partitions(positions.into_iter().map(partition).collect());
    OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(vec![topic])
}

pub fn values(partition: &PartitionData) -> Vec<Bytes> {
    assert_eq!(partition.error_code, 0);
    let batches = RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap()).unwrap();
    batches
        .into_iter()
        .flat_map(|batch| batch.records)
        .map(|record| record.value.unwrap())
        .collect()
}

pub fn frame<R: Request>(request: &R, version: i16, correlation_id: i32) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let header = header.with_request_api_version(version).with_correlation_id(correlation_id);
    let mut body = BytesMut::new();
    header.encode(&mut body, R::header_version(version)).unwrap();
    request.encode(&mut body, version).unwrap();
    [&(body.len() as i32).to_be_bytes(), &body[..]].concat()
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, sent: 0, received: 0 }
    }

    pub fn try_send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        self.sent += 1;
        self.stream.write_all(&frame(request, version, self.sent))
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) {
        self.try_send(request, version).unwrap();
    }

    /// Fails if an earlier request is answered after a later one.
    pub fn try_receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut body)?;
        let mut body = Bytes::from(body);
        let header =
            ResponseHeader::decode(&mut body, R::Response::header_version(version)).unwrap();
        assert!(header.correlation_id > self.received);
        self.received = header.correlation_id;
        Ok(R::Response::decode(&mut body, version).unwrap())
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        self.try_receive::<R>(version).unwrap()
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(request, version);
        self.receive::<R>(version)
    }

    pub fn is_closed_by_the_daemon(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    pub fn create(&mut self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let text = |text: &str| StrBytes::from_string(text.into());
        let setting = |&(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default().with_name(name(topic)).with_replication_factor(1);
        let topic = topic
            .with_num_partitions(partitions)
            .with_configs(settings.iter().map(setting).collect());
        let response = self.call(&CreateTopicsRequest::default().with_topics(vec![topic]), 7);
        assert_eq!(response.topics[0].error_code, 0);
    }

    /// Returns the batch's offset, or the error code.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, i16> {
        let response = self.call(&produce_request(topic, [(partition, batch)]), PRODUCE);
        let answer = &response.responses[0].partition_responses[0];
        if answer.error_code == 0 { Ok(answer.base_offset) } else { Err(answer.error_code) }
    }

    pub fn read_all(&mut self, topic: &str, partition: i32) -> Vec<Bytes> {
        let mut all = Vec::new();
        loop {
            let response =
                self.call(&fetch_request(topic, &[(partition, all.len() as i64)]), FETCH);
            let answer = &response.responses[0].partitions[0];
            all.extend(values(answer));
            if all.len() as i64 >= answer.high_watermark {
                return all;
            }
        }
    }

    /// Group requests are refused until some client has done this.
    pub fn find_coordinator(&mut self) {
        assert_eq!(self.call(&FindCoordinatorRequest::default(), 3).error_code, 0);
    }

    /// Commits one offset from outside the group, and returns the error code.
    pub fn commit(&mut self, group: &str, topic: &str, partition: i32, offset: i64) -> i16 {
        let response = self.call(&commit_request(group, topic, [(partition, offset)]), COMMIT);
        response.topics[0].partitions[0].error_code
    }

    /// All of the group's offsets, or the error code.
    pub fn committed(&mut self, group: &str) -> Result<Vec<i64>, i16> {
        let request = OffsetFetchRequest::default().with_group_id(group_id(group));
        let response = self.call(&request.with_topics(None), 7);
        let offsets = response.topics.iter().flat_map(|topic| &topic.partitions);
        match response.error_code {
            0 => Ok(offsets.map(|partition| partition.committed_offset).collect()),
            error => Err(error),
        }
    }

    pub fn new_producer_id(&mut self) -> i64 {
        let response = self.call(&InitProducerIdRequest::default().with_transactional_id(None), 4);
        assert_eq!((response.error_code, response.producer_epoch), (0, 0));
        response.producer_id.0
    }
}
