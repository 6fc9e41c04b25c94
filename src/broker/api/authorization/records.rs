//! The rules for writing, reading and deleting records.

use super::{Authorize, Context, Verdict};
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Topic, TransactionalId};

whole_request_rules! {
    // A fetch in a session need not name its topics. So the handler checks, in each round, that the
    // client may Read those that it is about to read.
    FetchRequest: |_, _| None;
}

impl Authorize for ProduceRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let id = self.transactional_id.as_ref();
        let id_denial = id.and_then(|id| cx.denial(Write, TransactionalId(id)));
        let deny = |ProduceTopic { name, partitions }: &_| {
            let error = id_denial.or_else(|| cx.denial(Write, Topic(name)))?;
            let answer = |index| ProducedPartition { index, error, ..Default::default() };
            let partitions = partitions.iter().map(|asked| answer(asked.index)).collect();
            Some(ProducedTopic { name: name.clone(), partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for ListOffsetsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |ListOffsetsTopic { name, partitions }: &_| {
            let error = cx.denial(Describe, Topic(name))?;
            let answer = |index| ListedOffset { index, error, ..Default::default() };
            let partitions = partitions.iter().map(|asked| answer(asked.index)).collect();
            Some(ListedTopic { name: name.clone(), partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for OffsetForLeaderEpochRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if cx.may(ClusterAction, Cluster) {
            return Verdict::Allow;
        }
        let deny = |EpochQueryTopic { name, partitions }: &_| {
            let error = cx.denial(Describe, Topic(name))?;
            let answer = |index| EpochEnd { index, error, ..Default::default() };
            let partitions = partitions.iter().map(|asked| answer(asked.index)).collect();
            Some(EpochEndTopic { name: name.clone(), partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for DeleteRecordsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |TopicToTrim { name, partitions }: &_| {
            let error = cx.denial(Delete, Topic(name))?;
            let answer = |index| TrimmedPartition { index, error, ..Default::default() };
            let partitions = partitions.iter().map(|asked| answer(asked.index)).collect();
            Some(TrimmedTopic { name: name.clone(), partitions })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}
