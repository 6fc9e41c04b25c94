//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::rc::Rc;

use super::desk::{Desk, ask_each};
use crate::api::Context;
use crate::coordinator::Committer;
use crate::protocol::ErrorCode;
use crate::protocol::messages::commits::*;
use crate::protocol::messages::partitions::TopicPartitions;

const GROUP_ERROR_FROM: i16 = 2;

pub async fn commit(
    cx: &Context,
    request: CommitRequest,
    version: i16,
) -> impl Future<Output = CommitResponse> + use<> {
    // In case the coordinator never answers.
    let named = request.topics.iter().map(|topic| TopicPartitions {
        name: topic.name.clone(),
        partitions: topic.partitions.iter().map(|it| it.index).collect(),
    });
    let named: Vec<_> = named.collect();
    let (desk, connection) = (Desk::of(cx, &request.group), Committer(cx.id));
    let pending =
        desk.ask(move |groups, scene| groups.commit(scene, request, version, connection)).await;
    async move {
        pending.answer().await.unwrap_or_else(|error| {
            let topics =
                named.into_iter().map(|TopicPartitions { name, partitions }| TopicErrors {
                    name,
                    partitions: partitions
                        .iter()
                        .map(|&index| PartitionError { index, error })
                        .collect(),
                });
            CommitResponse { topics: topics.collect(), ..Default::default() }
        })
    }
}

pub async fn fetch(
    cx: Rc<Context>,
    FetchCommitsRequest { group, topics, mut groups, .. }: FetchCommitsRequest,
    version: i16,
) -> FetchCommitsResponse {
    let _turn = cx.shard.coordinators.admit_query(&cx.shard.memory).await;
    let named = topics.as_ref().filter(|_| version < GROUP_ERROR_FROM).cloned().unwrap_or_default();
    if version < FETCHES_MANY_FROM {
        groups.push(CommitsQuery { group, topics, ..Default::default() });
    }
    let queries = groups.into_iter().map(|query| (query.group.clone(), query));
    let answers = ask_each(&cx, queries, |groups, _, _, query| groups.fetch(query)).await;
    let groups = answers.map(|group, answer| match answer.flatten() {
        Ok(topics) => CommittedGroup { group, topics, ..Default::default() },
        Err(error) => CommittedGroup { group, topics: refuse_each(&named, error), error },
    });
    let mut groups = groups.await;
    let CommittedGroup { topics, error, .. } =
        groups.pop_if(|_| version < FETCHES_MANY_FROM).unwrap_or_default();
    FetchCommitsResponse { topics, error, groups, ..Default::default() }
}

fn refuse_each(topics: &[TopicPartitions], error: ErrorCode) -> Vec<CommittedTopic> {
    let refuse = |&index| CommittedPartition { index, error, ..Default::default() };
    let topics = topics.iter().map(|TopicPartitions { name, partitions }| CommittedTopic {
        name: name.clone(),
        partitions: partitions.iter().map(refuse).collect(),
    });
    topics.collect()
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
