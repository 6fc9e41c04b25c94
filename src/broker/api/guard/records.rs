//! The rules for writing, reading and deleting records.

use super::{Context, Guarded, ON_TOPIC, ON_TRANSACTION, Verdict};
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::offsets::*;
use crate::kafka::protocol::messages::partitions::*;
use crate::kafka::protocol::messages::produce::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Topic, TransactionalId};

impl Guarded for ProduceRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ProduceResponse> {
        let is_shut_out =
            self.transactional_id.as_ref().is_some_and(|it| cx.denies(Write, TransactionalId(it)));
        let error = if is_shut_out { ON_TRANSACTION } else { ON_TOPIC };
        let refuse = |it: &ProducePartition| ProducedPartition {
            index: it.index,
            error,
            ..Default::default()
        };
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |ProduceTopic { name, partitions }| {
                (is_shut_out || cx.denies(Write, Topic(name))).then(|| ProducedTopic {
                    name: name.clone(),
                    partitions: partitions.iter().map(refuse).collect(),
                })
            },
        )
    }
}

impl Guarded for FetchRequest {
    fn screen(&mut self, _: &Context, _: i16) -> Verdict<FetchResponse> {
        // It need not name its topics, so each round of it asks for Read on those that it is about to read.
        Verdict::Pass
    }
}

impl Guarded for ListOffsetsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ListOffsetsResponse> {
        let refuse = |it: &ListOffsetsPartition| ListedOffset {
            index: it.index,
            error: ON_TOPIC,
            ..Default::default()
        };
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |ListOffsetsTopic { name, partitions }| {
                cx.denies(Describe, Topic(name)).then(|| ListedTopic {
                    name: name.clone(),
                    partitions: partitions.iter().map(refuse).collect(),
                })
            },
        )
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<OffsetForLeaderEpochResponse> {
        let is_broker = cx.may(ClusterAction, Cluster);
        let refuse =
            |it: &EpochQuery| EpochEnd { index: it.index, error: ON_TOPIC, ..Default::default() };
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |EpochQueryTopic { name, partitions }| {
                (!is_broker && cx.denies(Describe, Topic(name))).then(|| EpochEndTopic {
                    name: name.clone(),
                    partitions: partitions.iter().map(refuse).collect(),
                })
            },
        )
    }
}

impl Guarded for DeleteRecordsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DeleteRecordsResponse> {
        let refuse = |it: &PartitionToTrim| TrimmedPartition {
            index: it.index,
            error: ON_TOPIC,
            ..Default::default()
        };
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |TopicToTrim { name, partitions }| {
                cx.denies(Delete, Topic(name)).then(|| TrimmedTopic {
                    name: name.clone(),
                    partitions: partitions.iter().map(refuse).collect(),
                })
            },
        )
    }
}
