//! SapwoodRetention: what the hold on expiry is keeping, and lifting it.

use super::{Context, code_and_message};
use crate::base::PartitionId;
use crate::base::expiry::{ExpiryTime, Moment};
use crate::catalog::{Snapshot, is_internal};
use crate::coordinator::CoordinatorContext;
use crate::kafka::protocol::Refusal;
use crate::kafka::protocol::messages::retention::*;
use crate::storage::{Expiring, StorageError};

pub async fn answer(cx: &Context, request: SapwoodRetentionRequest) -> SapwoodRetentionResponse {
    let (shard, catalog) = (&cx.shard, cx.shard.catalog());
    let (state, now) = (shard.expiry.state(&*shard.clock), Moment::of(&*shard.clock));
    let expiry = ExpiryTime::at(now.wall);
    let (topics, silent_partitions) = expiring_topics(cx, &catalog, expiry).await;
    let asking = shard.inboxes.survey_groups(move |groups, scene| {
        groups.expired_commits(CoordinatorContext { expiry, ..scene })
    });
    let (mut groups, silent_coordinators) = asking.await;
    groups.sort();

    let resumed = async {
        if request.resume {
            cx.catalog.change(move |draft| draft.resume_expiry(now)).await?;
            shard.expiry.resume(&*shard.clock);
        }
        Ok::<_, StorageError>(())
    };
    let (error, error_message) =
        code_and_message(resumed.await.map_err(|error| Refusal::new((&error).into(), &error)));
    let groups = groups
        .into_iter()
        .map(|(name, offsets)| ExpiringGroup { name: name.to_string(), offsets: offsets as i32 });
    SapwoodRetentionResponse {
        error,
        error_message,
        hold: state.reason().map(|hold| hold.name().into()),
        explanation: state.reason().map(|hold| hold.explanation().into()),
        lag_ms: state.lag_ms,
        topics,
        groups: groups.collect(),
        unanswered: (silent_partitions + silent_coordinators) as i32,
    }
}

/// Those that would lose records or be compacted. Also counts the partitions that did not answer.
async fn expiring_topics(
    cx: &Context,
    catalog: &Snapshot,
    expiry: ExpiryTime,
) -> (Vec<ExpiringTopic>, usize) {
    let topics = || catalog.topics().filter(|topic| !is_internal(&topic.name));
    let ids = topics().flat_map(|topic| {
        (0..topic.partitions.len() as i32).map(|index| (PartitionId { topic: topic.id, index }, ()))
    });
    let asking = cx
        .shard
        .inboxes
        .survey_partitions(catalog, ids, move |partition, ()| partition.expiring(expiry));
    let answers = asking.await;
    let silent = answers.iter().filter(|answer| answer.is_none()).count();

    let (mut answers, mut expiring) = (answers.into_iter(), Vec::new());
    for topic in topics() {
        let mut total = ExpiringTopic {
            name: topic.name.to_string(),
            retention_ms: topic.config.retention_ms.unwrap_or(-1),
            retention_bytes: topic.config.retention_bytes.map_or(-1, u64::cast_signed),
            is_compacted: topic.config.compact,
            ..Default::default()
        };
        for Expiring { records, bytes, records_left } in
            answers.by_ref().take(topic.partitions.len()).flatten()
        {
            total.records += records;
            total.bytes += bytes as i64;
            total.records_left += records_left;
        }
        if total.records > 0 || (total.is_compacted && total.records_left > 0) {
            expiring.push(total);
        }
    }
    (expiring, silent)
}
