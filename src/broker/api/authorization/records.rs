//! The rules for writing, reading and deleting records.

use super::{Authorize, Context, Verdict};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Topic, TransactionalId};

whole_request_rules! {
    // A fetch in a session need not name its topics. So the handler checks, in each round, that the
    // client may Read those that it is about to read.
    FetchRequest: |_, _| None;
}

/// Takes each topic for whose name `$denial` returns an error out of the request. The response then
/// gets a `$topic` for it, with that error in a `$partition` for each of its partitions.
macro_rules! deny_topics {
    ($request:ident, $denial:expr, $topic:ident, $partition:ident) => {
        Verdict::<Self::Response>::deny_items(
            &mut $request.topics,
            |asked| {
                let error = $denial(&asked.name)?;
                let answer = |index| $partition { index, error, ..Default::default() };
                let partitions = asked.partitions.iter().map(|asked| answer(asked.index)).collect();
                Some($topic { name: asked.name.clone(), partitions })
            },
            |response| &mut response.topics,
        )
    };
}

impl Authorize for ProduceRequest {
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response> {
        let id = self.transactional_id.as_ref();
        let id_denial = id.and_then(|id| cx.denial(Write, TransactionalId(id)));
        let topic_denial = |asked: &ProduceTopic| {
            if version < PRODUCES_BY_ID_FROM {
                return cx.denial(Write, Topic(&asked.name));
            }
            // An unknown id is refused here, so that the handler cannot find it in a later catalog.
            match cx.shard.catalog().topic_by_id(asked.id) {
                Some(topic) => cx.denial(Write, Topic(&topic.name)),
                None => Some(ErrorCode::UNKNOWN_TOPIC_ID),
            }
        };
        let deny = |asked: &ProduceTopic| {
            let error = id_denial.or_else(|| topic_denial(asked))?;
            let answer = |index| ProducedPartition { index, error, ..Default::default() };
            let partitions = asked.partitions.iter().map(|asked| answer(asked.index)).collect();
            Some(ProducedTopic { name: asked.name.clone(), id: asked.id, partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for ListOffsetsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        deny_topics!(self, |name| cx.denial(Describe, Topic(name)), ListedTopic, ListedOffset)
    }
}

impl Authorize for OffsetForLeaderEpochRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if cx.may(ClusterAction, Cluster) {
            return Verdict::Allow;
        }
        deny_topics!(self, |name| cx.denial(Describe, Topic(name)), EpochEndTopic, EpochEnd)
    }
}

impl Authorize for DeleteRecordsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        deny_topics!(self, |name| cx.denial(Delete, Topic(name)), TrimmedTopic, TrimmedPartition)
    }
}
