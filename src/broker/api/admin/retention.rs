//! SapwoodRetention, which says what the hold on expiry is keeping, and can lift the hold.

use super::{Context, code_and_message};
use crate::base::expiry::{ClockReading, ExpiryTime};
use crate::broker::api::coordinator_router::read_pages;
use crate::broker::shard::Inboxes;
use crate::catalog::{Snapshot, is_internal};
use crate::coordinator::{CoordinatorContext, GroupCoordinator};
use crate::kafka::protocol::Refusal;
use crate::kafka::protocol::messages::retention::*;
use crate::storage::Expiring;

pub async fn sapwood_retention(
    cx: &Context,
    request: SapwoodRetentionRequest,
) -> SapwoodRetentionResponse {
    let shard = &cx.shard;
    let state = shard.expiry.state(&*shard.clock);
    let now = ClockReading::of(&*shard.clock);
    // The preview goes by the wall clock, as expiry would once the hold is lifted.
    let expiry = ExpiryTime::at(now.wall);
    let (topics, silent_partitions) = expiring_topics(cx, &shard.catalog(), expiry).await;
    let mut groups = Vec::new();
    let silent_coordinators = read_pages::<GroupCoordinator, _>(
        cx,
        Inboxes::GATHER_TIMEOUT,
        move |all, context, after| {
            all.expired_offsets(CoordinatorContext { expiry, ..context }, after)
        },
        |page| groups.extend(page),
    )
    .await;
    groups.sort();

    let mut resumed = Ok(());
    if request.resume {
        let stored = cx.change_catalog(move |draft| draft.resume_expiry(now)).await;
        resumed = stored.map(|()| shard.expiry.resume(&*shard.clock));
    }
    let (error, error_message) =
        code_and_message(resumed.map_err(|error| Refusal::new((&error).into(), &error)));
    let groups =
        groups.into_iter().map(|(name, offsets)| ExpiringGroup { name, offsets: offsets as i32 });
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

/// Returns the topics that would lose records or be compacted at `expiry`, and the number of
/// partitions that did not answer.
async fn expiring_topics(
    cx: &Context,
    catalog: &Snapshot,
    expiry: ExpiryTime,
) -> (Vec<ExpiringTopic>, usize) {
    let topics = || catalog.topics().filter(|topic| !is_internal(&topic.name));
    let ids = topics().flat_map(|topic| topic.partition_ids()).map(|id| (id, ()));
    let inboxes = &cx.shard.inboxes;
    let answers = inboxes
        .gather_from_partitions(catalog, ids, move |partition, ()| Expiring::of(partition, expiry))
        .await;
    let silent = answers.iter().filter(|answer| answer.is_none()).count();

    let mut answers = answers.into_iter();
    let mut expiring = Vec::new();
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
