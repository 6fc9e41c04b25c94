//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::rc::Rc;

use crate::api::Context;
use crate::api::desk::{Desk, ask_each};
use crate::coordinator::{Committer, Groups};
use crate::protocol::messages::commits::*;

pub async fn commit(
    cx: &Context,
    request: CommitRequest,
    version: i16,
) -> impl Future<Output = CommitResponse> + use<> {
    // In case the coordinator never answers.
    let named = request.partitions();
    let (desk, connection) = (Desk::<Groups>::of(cx, &request.group), Committer(cx.id));
    let pending =
        desk.ask(move |groups, scene| groups.commit(scene, request, version, connection)).await;
    async move {
        pending.answer().await.unwrap_or_else(|error| CommitResponse {
            topics: TopicErrors::for_each(named, |_, _| error),
            ..Default::default()
        })
    }
}

pub async fn fetch(
    cx: Rc<Context>,
    FetchCommitsRequest { group, topics, mut groups, require_stable }: FetchCommitsRequest,
    version: i16,
) -> FetchCommitsResponse {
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
    FetchCommitsResponse { topics, error, groups, ..Default::default() }
}

pub async fn delete(
    cx: &Context,
    request: DeleteCommitsRequest,
) -> impl Future<Output = DeleteCommitsResponse> + use<> {
    let desk = Desk::of_named(cx, &request.group);
    let pending = desk.ask(|groups, scene| groups.delete_commits(scene, request)).await;
    async {
        match pending.answer().await.flatten() {
            Ok(topics) => DeleteCommitsResponse { topics, ..Default::default() },
            Err(error) => DeleteCommitsResponse { error, ..Default::default() },
        }
    }
}
