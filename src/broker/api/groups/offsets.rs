//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::rc::Rc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{CoordinatorRouter, ask_each};
use crate::coordinator::{ConsumerId, GroupCoordinator};
use crate::kafka::protocol::messages::*;

pub async fn offset_commit(
    cx: &Context,
    request: OffsetCommitRequest,
    version: i16,
) -> impl Future<Output = OffsetCommitResponse> + use<> {
    // The response must list the partitions even if the coordinator never answers.
    let named = request.partitions();
    let connection = ConsumerId(cx.id);
    let router = CoordinatorRouter::<GroupCoordinator>::new(cx, &request.group);
    let pending =
        router.ask(move |groups, cx| groups.offset_commit(cx, request, version, connection)).await;
    async move {
        let refuse = |error| TopicErrors::for_each(named, |_, _| error);
        let topics = pending.answer().await.unwrap_or_else(refuse);
        OffsetCommitResponse { topics, ..Default::default() }
    }
}

pub async fn offset_fetch(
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
                CommittedGroup { group, topics: topics.collect(), error }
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
    let pending = router.ask(|groups, cx| groups.offset_delete(cx, request)).await;
    async {
        match pending.answer().await.flatten() {
            Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
            Err(error) => OffsetDeleteResponse { error, ..Default::default() },
        }
    }
}
