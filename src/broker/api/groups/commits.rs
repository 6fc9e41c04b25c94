//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::rc::Rc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{CoordinatorRouter, ask_each};
use crate::coordinator::{Committer, Groups};
use crate::kafka::protocol::messages::commits::*;

pub async fn offset_commit(
    cx: &Context,
    request: OffsetCommitRequest,
    version: i16,
) -> impl Future<Output = OffsetCommitResponse> + use<> {
    // In case the coordinator never answers.
    let named = request.partitions();
    let (desk, connection) =
        (CoordinatorRouter::<Groups>::of(cx, &request.group), Committer(cx.id));
    let pending =
        desk.ask(move |groups, scene| groups.commit(scene, request, version, connection)).await;
    async move {
        pending.answer().await.unwrap_or_else(|error| OffsetCommitResponse {
            topics: TopicErrors::for_each(named, |_, _| error),
            ..Default::default()
        })
    }
}

pub async fn offset_fetch(
    cx: Rc<Context>,
    OffsetFetchRequest { group, topics, mut groups, require_stable }: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let _turn = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let named = topics.as_ref().filter(|_| version < GROUP_ERROR_FROM).cloned().unwrap_or_default();
    if version < FETCHES_MANY_FROM {
        groups.push(CommitsQuery { group, topics, ..Default::default() });
    }
    let queries = groups.into_iter().map(|query| (query.group.clone(), (query, require_stable)));
    let answers = ask_each::<Groups, _, _>(&cx, queries, |groups, _, _, (query, stable)| {
        groups.fetch(query, stable)
    })
    .await;
    let groups = answers.map(|group, answer| match answer.flatten() {
        Ok(topics) => CommittedGroup { group, topics, ..Default::default() },
        Err(error) => CommittedGroup {
            group,
            topics: named.iter().map(|it| CommittedTopic::refusing(it, error)).collect(),
            error,
        },
    });
    let mut groups = groups.await;
    let CommittedGroup { topics, error, .. } =
        groups.pop_if(|_| version < FETCHES_MANY_FROM).unwrap_or_default();
    OffsetFetchResponse { topics, error, groups, ..Default::default() }
}

pub async fn offset_delete(
    cx: &Context,
    request: OffsetDeleteRequest,
) -> impl Future<Output = OffsetDeleteResponse> + use<> {
    let desk = CoordinatorRouter::of_named(cx, &request.group);
    let pending = desk.ask(|groups, scene| groups.delete_commits(scene, request)).await;
    async {
        match pending.answer().await.flatten() {
            Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
            Err(error) => OffsetDeleteResponse { error, ..Default::default() },
        }
    }
}
