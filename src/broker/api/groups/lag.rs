//! SapwoodGroupLag, which says why a group is behind.

use std::rc::Rc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::CoordinatorRouter;
use crate::broker::observer::lag::{self, Detail, Explanation, PartitionLag};
use crate::catalog::Snapshot;
use crate::coordinator::lag::{Cause, Finding};
use crate::kafka::protocol::messages::*;
use crate::security::acl::{Operation, Resource};

pub async fn sapwood_group_lag(
    cx: Rc<Context>,
    SapwoodGroupLagRequest { group }: SapwoodGroupLagRequest,
) -> SapwoodGroupLagResponse {
    let shard = &cx.shard;
    let _permit = shard.groups.admit_query(&shard.memory).await;
    let router = CoordinatorRouter::for_group(&cx, &group);
    let report = match router.ask(move |groups, cx| groups.report(cx, &group)).await.answer().await
    {
        Ok(report) => report,
        Err(error) => return SapwoodGroupLagResponse { error, ..Default::default() },
    };
    let catalog = shard.catalog();
    let lags =
        lag::measure(&shard.inboxes, &catalog, Vec::from_iter(report), Detail::Metrics).await;
    let explanation = lag::explain(&shard.inboxes, &catalog, &lags).await;

    let mut causes = Vec::new();
    for (topic, findings) in explanation.findings.iter().flat_map(|findings| findings.iter()) {
        for finding in findings {
            let mut cause = finding.clone().into_message(topic);
            if !may_see_subject(&cx, finding, &explanation) {
                cause.subject.clear();
            }
            causes.push(cause);
        }
    }
    let lags = lags.first().map_or(&[][..], |group| &group.partitions);
    let only_markers_left = only_markers_left(&cx, &catalog, lags);
    SapwoodGroupLagResponse { causes, only_markers_left, ..Default::default() }
}

fn only_markers_left(
    cx: &Context,
    catalog: &Snapshot,
    lags: &[PartitionLag],
) -> Vec<TopicPartitions> {
    let of_topic = |lags: &[PartitionLag]| {
        let topic = catalog.topic_by_id(lags[0].id.topic)?;
        let indexes = lags.iter().filter_map(|lag| {
            let bounds = topic.partition(lag.id.index)?.bounds();
            (bounds.records_end..bounds.high_watermark)
                .contains(&lag.committed)
                .then_some(lag.id.index)
        });
        let found = TopicPartitions { name: topic.name.to_string(), partitions: indexes.collect() };
        let is_listed = !found.partitions.is_empty()
            && cx.may(Operation::Describe, Resource::Topic(&topic.name));
        is_listed.then_some(found)
    };
    lags.chunk_by(|a, b| a.id.topic == b.id.topic).filter_map(of_topic).collect()
}

/// The right to describe a group does not reveal other people's transactional ids or user names.
fn may_see_subject(cx: &Context, finding: &Finding, explanation: &Explanation) -> bool {
    let subject = finding.subject.as_str();
    match finding.reason.cause() {
        Some(Cause::OpenTransaction) => {
            cx.may(Operation::Describe, Resource::TransactionalId(subject))
        }
        Some(Cause::Quota) => {
            let user = explanation.quota_users.get(subject);
            user.is_some_and(|user| **user == *cx.login.principal().user())
                || cx.may(Operation::DescribeConfigs, Resource::Cluster)
        }
        _ => true,
    }
}
