//! The rules for producer ids and transactions.

use super::{
    Context, Guarded, ON_CLUSTER, ON_GROUP, ON_TOPIC, ON_TRANSACTION, Verdict, topic_errors,
    withheld,
};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::commits::TopicErrors;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::transactions::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Group, Topic, TransactionalId};

fn refusal_of_offsets(cx: &Context, id: &str, group: &str) -> Option<ErrorCode> {
    let of_id = cx.denies(Write, TransactionalId(id)).then_some(ON_TRANSACTION);
    of_id.or_else(|| cx.denies(Read, Group(group)).then_some(ON_GROUP))
}

impl Guarded for InitProducerIdRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<InitProducerIdResponse> {
        let writes_somewhere =
            || cx.ask(|asker| cx.shard.catalog().policy.acls.allows_for_some_topic(asker, Write));
        let (is_denied, error) = match &self.transactional_id {
            Some(id) => (cx.denies(Write, TransactionalId(id)), ON_TRANSACTION),
            None => (!writes_somewhere() && cx.denies(IdempotentWrite, Cluster), ON_CLUSTER),
        };
        Verdict::refuse_if(is_denied, || InitProducerIdResponse { error, ..Default::default() })
    }
}

impl Guarded for AddPartitionsToTxnRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<PartitionErrorsResponse> {
        let is_shut_out = cx.denies(Write, TransactionalId(&self.transactional_id));
        let is_denied =
            is_shut_out || self.topics.iter().any(|it| cx.denies(Write, Topic(&it.name)));
        let catalog = cx.shard.catalog();
        let error = |name: &str, index| match catalog.topic(name).and_then(|it| it.partition(index))
        {
            _ if is_shut_out => ON_TRANSACTION,
            _ if !cx.may(Write, Topic(name)) => ON_TOPIC,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Some(_) => ErrorCode::OPERATION_NOT_ATTEMPTED,
        };
        Verdict::refuse_if(is_denied, || PartitionErrorsResponse {
            topics: TopicErrors::for_each(self.topics.clone(), error),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for AddOffsetsToTxnRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AddOffsetsToTxnResponse> {
        let refusal = refusal_of_offsets(cx, &self.transactional_id, &self.group);
        refusal.map_or(Verdict::Pass, |error| {
            Verdict::Refuse(AddOffsetsToTxnResponse { error, throttle_time_ms: 0 })
        })
    }
}

impl Guarded for TxnOffsetCommitRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<PartitionErrorsResponse> {
        let refusal = refusal_of_offsets(cx, &self.transactional_id, &self.group);
        let topics = withheld(&mut self.topics, |TxnTopicCommit { name, partitions }| {
            let error = refusal.or_else(|| cx.denies(Read, Topic(name)).then_some(ON_TOPIC))?;
            Some(topic_errors(name, partitions.iter().map(|it| it.index), error))
        });
        match self.topics.is_empty() {
            true => Verdict::Refuse(PartitionErrorsResponse { topics, throttle_time_ms: 0 }),
            false => Verdict::amend(|_, response: &mut PartitionErrorsResponse| {
                response.topics.extend(topics)
            }),
        }
    }
}

impl Guarded for EndTxnRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<EndTxnResponse> {
        Verdict::refuse_if(cx.denies(Write, TransactionalId(&self.transactional_id)), || {
            EndTxnResponse { error: ON_TRANSACTION, ..Default::default() }
        })
    }
}

impl Guarded for WriteTxnMarkersRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<WriteTxnMarkersResponse> {
        let refuse = |it: MarkerToWrite| WrittenMarker {
            producer_id: it.producer_id,
            topics: TopicErrors::for_each(it.topics, |_, _| ON_CLUSTER),
        };
        Verdict::refuse_if(!cx.may(ClusterAction, Cluster) && cx.denies(Alter, Cluster), || {
            WriteTxnMarkersResponse { markers: self.markers.drain(..).map(refuse).collect() }
        })
    }
}

impl Guarded for DescribeProducersRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DescribeProducersResponse> {
        let refuse = |index: &i32| PartitionProducers {
            index: *index,
            error: ON_TOPIC,
            ..Default::default()
        };
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |TopicPartitions { name, partitions }| {
                cx.denies(Read, Topic(name)).then(|| TopicProducers {
                    name: name.clone(),
                    partitions: partitions.iter().map(refuse).collect(),
                })
            },
        )
    }
}

impl Guarded for DescribeTransactionsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DescribeTransactionsResponse> {
        let refused = withheld(&mut self.ids, |id| {
            cx.denies(Describe, TransactionalId(id)).then(|| DescribedTransaction {
                id: id.clone(),
                error: ON_TRANSACTION,
                ..Default::default()
            })
        });
        Verdict::amend(|cx, response: &mut DescribeTransactionsResponse| {
            response
                .transactions
                .iter_mut()
                .for_each(|it| it.topics.retain(|it| cx.may_see_topic(&it.name)));
            response.transactions.extend(refused);
        })
    }
}

impl Guarded for ListTransactionsRequest {
    fn screen(&mut self, _: &Context, _: i16) -> Verdict<ListTransactionsResponse> {
        Verdict::amend(|cx, response: &mut ListTransactionsResponse| {
            response.transactions.retain(|it| cx.may(Describe, TransactionalId(&it.id)))
        })
    }
}
