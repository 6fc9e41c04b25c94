//! The input is a request's frame. One that decodes is also served, by a broker that has a topic, a
//! record and a transactional id.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use crate::base::clock::in_simulated_time;
use crate::broker::api;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Reader, Request, RequestHeader, decode_response, encode_request};
use crate::testing::simulator::{Machine, Node, requests};

const SETTINGS: &[(&str, &str)] = &[
    ("sapwood.partitions.max", "8"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];
const ALLOWANCE: usize = 256 << 10;

pub fn run(frame: &[u8]) {
    for_each_request(&mut Serve(Bytes::copy_from_slice(frame)));
}

struct Serve(Bytes);

impl RequestVisitor for Serve {
    fn visit<R: Request + Default>(&mut self) {
        let mut reader = Reader::new(self.0.clone(), ALLOWANCE);
        let Ok(RequestHeader { api_key, version, .. }) = reader.read() else { return };
        if api_key != R::API.key
            || !R::API.supports(version)
            || R::decode(&mut reader, version).is_err()
        {
            return;
        }
        if let Some(answer) = in_simulated_time(0, answer(self.0.clone())) {
            let decoded = decode_response::<R>(&mut Reader::new(answer, usize::MAX), version);
            assert!(decoded.is_ok(), "the answer is malformed");
        }
    }
}

/// Serves the frame, and returns the response. There is none for a long poll, for `acks=0`, or if
/// the broker closes the connection.
async fn answer(frame: Bytes) -> Option<Bytes> {
    let serve = async move |node: &Node| {
        node.call(&create()).await;
        node.call(&requests::find_coordinator(GROUP, "g")).await;
        node.call(&produce()).await;
        node.call(&requests::find_coordinator(TRANSACTION, "x")).await;
        node.call(&init()).await;
        let answering =
            async { Some(api::handle(&node.connections[0], frame).await.ok()?.response.await) };
        let pieces = timeout(Duration::from_secs(4), answering).await.ok()??.pieces;
        Some(Bytes::from(pieces.concat().get(4..)?.to_vec()))
    };
    Machine::new(0, SETTINGS).with_node(1, serve).await
}

fn create() -> CreateTopicsRequest {
    requests::create_topic("t", 1, &[("segment.ms", "1000")])
}

fn produce() -> ProduceRequest {
    let batch = super::batches::samples().swap_remove(0).split_off(1);
    requests::produce("t", 0, batch.into())
}

/// The first producer gets id 0 at epoch 0, which are the defaults in the other requests.
fn init() -> InitProducerIdRequest {
    requests::init_producer_id("x", 1000)
}

#[derive(Default)]
struct Samples(Vec<Vec<u8>>);

impl Samples {
    fn add<R: Request>(&mut self, request: &R) {
        for version in
            BTreeSet::from([R::API.min_version, R::API.max_version, R::API.max_served_version])
        {
            self.0.push(encode_request(request, version, 0).concat().split_off(4));
        }
    }
}

impl RequestVisitor for Samples {
    fn visit<R: Request + Default>(&mut self) {
        self.add(&R::default());
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = Samples::default();
    for_each_request(&mut samples);
    samples.add(&create());
    samples.add(&produce());
    let partitions = vec![FetchPartition::default()];
    let topics = vec![FetchTopic { name: "t".into(), partitions, ..Default::default() }];
    samples.add(&FetchRequest { topics, ..Default::default() });
    let topics = vec![TopicCommit { name: "t".into(), partitions: vec![Default::default()] }];
    samples.add(&OffsetCommitRequest { group: "g".into(), topics, ..Default::default() });
    samples.add(&init());
    let transactional_id = "x".into();
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
    samples.add(&AddPartitionsToTxnRequest { transactional_id, topics, ..Default::default() });
    let transactional_id = "x".into();
    let topics = vec![TxnTopicCommit { name: "t".into(), partitions: vec![Default::default()] }];
    samples.add(&TxnOffsetCommitRequest { transactional_id, topics, ..Default::default() });
    samples.add(&EndTxnRequest { transactional_id: "x".into(), ..Default::default() });
    samples.0
}
