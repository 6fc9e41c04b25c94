//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::rc::Rc;

use super::offset_changes::OffsetWatch;
use super::topic_ids::{commit_by_name, fetch_by_name};
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{CoordinatorRouter, ask_each};
use crate::broker::api::request::{Handled, IncomingRequest};
use crate::coordinator::{ConsumerId, GroupCoordinator};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

pub async fn offset_commit(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx;
    let version = call.header.version;
    let (request, accepted) = if version >= OFFSETS_BY_ID_FROM {
        call.accept_translated(commit_by_name)?
    } else {
        call.accept()?
    };
    // The response must list the partitions even if the coordinator never answers.
    let named = request.partitions();
    let connection = ConsumerId(cx.id);
    let watch = OffsetWatch::for_commit(cx, &request);
    let router = CoordinatorRouter::<GroupCoordinator>::new(cx, &request.group);
    let pending = router.ask(move |groups, cx| {
        // A topic has been deleted since its id was translated, and its name may be another's by
        // now. The client retries, and is then told which id is unknown.
        if request.topics_by_id.iter().any(|topic| cx.catalog.topic_by_id(topic.id).is_none()) {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        let commit =
            |groups: &mut GroupCoordinator| groups.offset_commit(cx, request, version, connection);
        Ok(match watch {
            Some(watch) => watch.around(groups, commit),
            None => commit(groups),
        })
    });
    let pending = pending.await;
    Ok(accepted.mark_started().answer(async move {
        let refuse = |error| TopicErrors::for_each(named, |_, _| error);
        let topics = pending.answer().await.flatten().unwrap_or_else(refuse);
        OffsetCommitResponse { topics, ..Default::default() }
    }))
}

pub fn offset_fetch(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let version = call.header.version;
    let (request, accepted) = if version >= OFFSETS_BY_ID_FROM {
        call.accept_translated(fetch_by_name)?
    } else {
        call.accept()?
    };
    Ok(accepted.answer(fetch_offsets(cx, request, version)))
}

async fn fetch_offsets(
    cx: Rc<Context>,
    OffsetFetchRequest { group, topics, groups: mut queries, require_stable }: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let _permit = cx.shard.groups.admit_query(&cx.shard.memory).await;
    // The oldest versions have no error for the group, and so repeat it for each partition.
    let named = topics.as_ref().filter(|_| version < GROUP_ERROR_FROM).cloned().unwrap_or_default();
    if version < FETCHES_MANY_FROM {
        queries.push(CommitsQuery { group, topics, ..Default::default() });
    }
    let id_of = |query: &CommitsQuery| query.group.clone();
    let pending = ask_each(&cx, queries, id_of, move |groups: &mut GroupCoordinator, _, query| {
        groups.offset_fetch(query, require_stable)
    });
    let mut groups = Vec::new();
    for (group, pending) in pending.await {
        groups.push(match pending.answer().await.flatten() {
            Ok(topics) => CommittedGroup { group, topics, ..Default::default() },
            Err(error) => {
                let topics = named.iter().map(|topic| CommittedTopic::refusing(topic, error));
                CommittedGroup { group, topics: topics.collect(), error, ..Default::default() }
            }
        });
    }
    let CommittedGroup { topics, error, .. } =
        groups.pop_if(|_| version < FETCHES_MANY_FROM).unwrap_or_default();
    OffsetFetchResponse { topics, error, groups, ..Default::default() }
}

pub async fn offset_delete(
    cx: &Context,
    request: OffsetDeleteRequest,
) -> impl Future<Output = OffsetDeleteResponse> + use<> {
    let router = CoordinatorRouter::for_group(cx, &request.group);
    let watch = OffsetWatch::for_deletion(cx, &request);
    let pending = router
        .ask(|groups, cx| watch.around(groups, |groups| groups.offset_delete(cx, request)))
        .await;
    async {
        match pending.answer().await.flatten() {
            Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
            Err(error) => OffsetDeleteResponse { error, ..Default::default() },
        }
    }
}
