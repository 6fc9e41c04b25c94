//! The rules for producer ids and transactions.

use super::{Authorize, Context, Verdict, take_denied, topic_errors};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Group, Topic, TransactionalId};

whole_request_rules! {
    InitProducerIdRequest: |cx, request| match &request.transactional_id {
        Some(id) => cx.denial(Write, TransactionalId(id)),
        None if may_write_to_some_topic(cx) => None,
        None => cx.denial(IdempotentWrite, Cluster),
    };
    AddOffsetsToTxnRequest: |cx, request| offsets_denial(cx, &request.transactional_id, &request.group);
    EndTxnRequest: |cx, request| cx.denial(Write, TransactionalId(&request.transactional_id));
}

fn may_write_to_some_topic(cx: &Context) -> bool {
    cx.ask(|requester| cx.shard.catalog().security.acls.allows_for_some_topic(requester, Write))
}

/// The error if the client may not commit `group`'s offsets in the transactions of `id`.
fn offsets_denial(cx: &Context, id: &str, group: &str) -> Option<ErrorCode> {
    cx.denial(Write, TransactionalId(id)).or_else(|| cx.denial(Read, Group(group)))
}

impl Authorize for AddPartitionsToTxnRequest {
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response> {
        if version >= ADDS_MANY_FROM {
            let Some(error) = cx.denial(ClusterAction, Cluster) else { return Verdict::Allow };
            return Verdict::Deny(AddPartitionsToTxnResponse { error, ..Default::default() });
        }
        let id_denial = cx.denial(Write, TransactionalId(&self.transactional_id));
        let is_denied = |topic: &TopicPartitions| cx.denies(Write, Topic(&topic.name));
        if id_denial.is_none() && !self.topics.iter().any(is_denied) {
            return Verdict::Allow;
        }
        // As in Kafka, no partition is added if any is denied.
        let catalog = cx.shard.catalog();
        let topics = TopicErrors::for_each(self.topics.clone(), |name, index| {
            match (id_denial, catalog.topic(name).and_then(|topic| topic.partition(index))) {
                (Some(error), _) => error,
                _ if !cx.may(Write, Topic(name)) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                (_, None) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                (_, Some(_)) => ErrorCode::OPERATION_NOT_ATTEMPTED,
            }
        });
        Verdict::Deny(AddPartitionsToTxnResponse { topics, ..Default::default() })
    }
}

impl Authorize for TxnOffsetCommitRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let denial = offsets_denial(cx, &self.transactional_id, &self.group);
        let topics = take_denied(&mut self.topics, |TxnTopicCommit { name, partitions }| {
            let error = denial.or_else(|| cx.denial(Read, Topic(name)))?;
            Some(topic_errors(name, partitions.iter().map(|commit| commit.index), error))
        });
        if self.topics.is_empty() {
            return Verdict::Deny(TxnOffsetCommitResponse { topics, throttle_time_ms: 0 });
        }
        Verdict::amend(|_, response: &mut Self::Response| response.topics.extend(topics))
    }
}

impl Authorize for WriteTxnMarkersRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let denial = if cx.may(ClusterAction, Cluster) { None } else { cx.denial(Alter, Cluster) };
        let Some(error) = denial else { return Verdict::Allow };
        let markers = self.markers.drain(..).map(|marker| WrittenMarker {
            producer_id: marker.producer_id,
            topics: TopicErrors::for_each(marker.topics, |_, _| error),
        });
        Verdict::Deny(WriteTxnMarkersResponse { markers: markers.collect() })
    }
}

impl Authorize for DescribeProducersRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |TopicPartitions { name, partitions }: &_| {
            let error = cx.denial(Read, Topic(name))?;
            let answer = |&index| PartitionProducers { index, error, ..Default::default() };
            let partitions = partitions.iter().map(answer).collect();
            Some(TopicProducers { name: name.clone(), partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for DescribeTransactionsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let denied = take_denied(&mut self.ids, |id| {
            let error = cx.denial(Describe, TransactionalId(id))?;
            Some(DescribedTransaction { id: id.clone(), error, ..Default::default() })
        });
        Verdict::amend(|cx, response: &mut Self::Response| {
            for transaction in &mut response.transactions {
                transaction.topics.retain(|topic| cx.may_see_topic(&topic.name));
            }
            response.transactions.extend(denied);
        })
    }
}

/// The list may have millions of entries, so its handler filters and encodes it a page at a time.
impl Authorize for ListTransactionsRequest {
    fn authorize(&mut self, _: &Context, _: i16) -> Verdict<Self::Response> {
        Verdict::Allow
    }
}
