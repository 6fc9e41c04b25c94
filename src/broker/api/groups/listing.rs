//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{ask_all, ask_each};
use crate::coordinator::Groups;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::messages::groups::*;
use crate::kafka::protocol::messages::metadata::NOT_ASKED;
use crate::security::acl::Resource;

/// Before this version, a group that does not exist is only said to be dead.
const NOT_FOUND_FROM: i16 = 6;

pub async fn list_groups(cx: Rc<Context>, request: ListGroupsRequest) -> ListGroupsResponse {
    let _turn = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let filter = |wanted: Vec<String>| {
        let wanted: BTreeSet<_> = wanted.iter().map(|it| it.trim().to_lowercase()).collect();
        move |it: &str| wanted.is_empty() || wanted.contains(&it.to_lowercase())
    };
    let (has_state, has_type) = (filter(request.states), filter(request.types));
    let mut groups =
        match ask_all(&cx.shard.inboxes, |it: &mut Groups, _| it.list().collect()).await {
            Ok(groups) => groups,
            Err(error) => return ListGroupsResponse { error, ..Default::default() },
        };
    groups.retain(|it| has_state(&it.state) && has_type(&it.group_type));
    ListGroupsResponse { groups, ..Default::default() }
}

fn operations(cx: &Context, group: &str, is_asked: bool) -> i32 {
    if is_asked { cx.operations(Resource::Group(group)) } else { NOT_ASKED }
}

pub async fn describe_groups(
    cx: Rc<Context>,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let _turn = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let operations = |group: &str| operations(&cx, group, request.include_operations);
    let names = request.groups.into_iter().map(|name| (name, ()));
    let answers =
        ask_each::<Groups, _, _>(&cx, names, |groups, _, name, ()| groups.describe_classic(name))
            .await;
    let dead = |group| DescribedGroup { group, state: "Dead".into(), ..Default::default() };
    let groups = answers.map(|group, answer| match answer {
        Ok(Ok(described)) => DescribedGroup { operations: operations(&group), group, ..described },
        Ok(Err(_)) if version < NOT_FOUND_FROM => {
            DescribedGroup { operations: operations(&group), ..dead(group) }
        }
        Ok(Err(why)) => DescribedGroup {
            error: ErrorCode::GROUP_ID_NOT_FOUND,
            error_message: Some(why),
            ..dead(group)
        },
        Err(error) => DescribedGroup { group, error, ..Default::default() },
    });
    DescribeGroupsResponse { groups: groups.await, ..Default::default() }
}

pub async fn consumer_group_describe(
    cx: Rc<Context>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let _turn = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let operations = |group: &str| operations(&cx, group, request.include_operations);
    let names = request.groups.into_iter().map(|name| (name, ()));
    let answers = ask_each::<Groups, _, _>(&cx, names, |groups, scene, name, ()| {
        groups.describe_consumers(scene, name)
    })
    .await;
    let groups = answers.map(|group, answer| {
        let (error, error_message) = match answer {
            _ if group.is_empty() => (ErrorCode::INVALID_GROUP_ID, None),
            Ok(Ok(described)) => {
                return DescribedConsumers { operations: operations(&group), group, ..described };
            }
            Ok(Err(why)) => (ErrorCode::GROUP_ID_NOT_FOUND, Some(why)),
            Err(error) => (error, None),
        };
        DescribedConsumers { group, error, error_message, ..Default::default() }
    });
    ConsumerGroupDescribeResponse { groups: groups.await, ..Default::default() }
}

pub async fn delete_groups(
    cx: &Context,
    request: DeleteGroupsRequest,
) -> impl Future<Output = DeleteGroupsResponse> + use<> {
    let names = request.groups.into_iter().map(|name| (name, ()));
    let answers =
        ask_each::<Groups, _, _>(cx, names, |groups, scene, name, ()| groups.delete(scene, name))
            .await;
    async {
        let groups = answers.map(|group, (Ok(error) | Err(error))| DeletedGroup { group, error });
        DeleteGroupsResponse { groups: groups.await, ..Default::default() }
    }
}
