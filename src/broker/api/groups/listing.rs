//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{ask_each, encode_listing, list_all};
use crate::broker::api::request::{Handled, IncomingRequest};
use crate::catalog::Change;
use crate::coordinator::{CoordinatorState, GroupCoordinator};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::{Operation::Describe, Resource};

/// Before this version of DescribeGroups, a group that does not exist is described as dead, with no
/// error.
const NOT_FOUND_FROM: i16 = 6;

pub fn list_groups(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let version = call.header.version;
    let (request, accepted) = call.accept::<ListGroupsRequest>()?;
    let [has_state, has_type] = [request.states, request.types].map(|wanted| {
        let wanted: BTreeSet<_> = wanted.iter().map(|name| name.trim().to_lowercase()).collect();
        move |name: &str| wanted.is_empty() || wanted.contains(&name.to_lowercase())
    });
    let listing = async move {
        let sees_all = cx.may(Describe, Resource::Cluster);
        let is_shown = |listed: &ListedGroup| {
            has_state(&listed.state)
                && has_type(&listed.group_type)
                && (sees_all || cx.may(Describe, Resource::Group(&listed.group)))
        };
        let list = list_all::<ListGroupsRequest, GroupCoordinator, _>(
            &cx,
            version,
            |groups, _, after| groups.list_groups(after),
            is_shown,
        );
        match list.await {
            Ok(list) => (ListGroupsResponse::default(), Some(list)),
            Err(error) => (ListGroupsResponse { error, ..Default::default() }, None),
        }
    };
    Ok(accepted.answer_with(listing, encode_listing::<ListGroupsRequest>))
}

/// The bit set of what the client may do to the group, if it has asked for that.
fn operations(cx: &Context, group: &str, is_asked: bool) -> i32 {
    if is_asked { cx.operations(Resource::Group(group)) } else { NOT_ASKED }
}

pub async fn describe_groups(
    cx: Rc<Context>,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let _permit = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let pending =
        ask_each(&cx, request.groups, String::clone, |groups: &mut GroupCoordinator, _, id| {
            groups.describe_group(&id)
        });
    let mut groups = Vec::new();
    for (group, pending) in pending.await {
        let operations = operations(&cx, &group, request.include_operations);
        let dead = || DescribedGroup { state: "Dead".into(), ..Default::default() };
        groups.push(match pending.answer().await {
            Ok(Ok(described)) => DescribedGroup { group, operations, ..described },
            Ok(Err(_)) if version < NOT_FOUND_FROM => {
                DescribedGroup { group, operations, ..dead() }
            }
            Ok(Err(why)) => {
                let error = ErrorCode::GROUP_ID_NOT_FOUND;
                DescribedGroup { group, error, error_message: Some(why), ..dead() }
            }
            Err(error) => DescribedGroup { group, error, ..Default::default() },
        });
    }
    DescribeGroupsResponse { groups, ..Default::default() }
}

pub async fn consumer_group_describe(
    cx: Rc<Context>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let _permit = cx.shard.groups.admit_query(&cx.shard.memory).await;
    let pending =
        ask_each(&cx, request.groups, String::clone, |groups: &mut GroupCoordinator, cx, id| {
            groups.consumer_group_describe(cx, &id)
        });
    let refuse =
        |error, error_message| DescribedConsumers { error, error_message, ..Default::default() };
    let mut groups = Vec::new();
    for (group, pending) in pending.await {
        let operations = operations(&cx, &group, request.include_operations);
        let described = match pending.answer().await {
            _ if group.is_empty() => refuse(ErrorCode::INVALID_GROUP_ID, None),
            Ok(Ok(described)) => DescribedConsumers { operations, ..described },
            Ok(Err(why)) => refuse(ErrorCode::GROUP_ID_NOT_FOUND, Some(why)),
            Err(error) => refuse(error, None),
        };
        groups.push(DescribedConsumers { group, ..described });
    }
    ConsumerGroupDescribeResponse { groups, ..Default::default() }
}

pub async fn delete_groups(
    cx: &Context,
    request: DeleteGroupsRequest,
) -> impl Future<Output = DeleteGroupsResponse> + use<> {
    let log = cx.change_log();
    let pending = ask_each(
        cx,
        request.groups,
        String::clone,
        move |groups: &mut GroupCoordinator, cx, id| {
            let error = groups.delete_group(cx, &id);
            if !error.is_error() {
                let change = Change::of("deleted a group", id);
                log.clone().write_when_durable(groups.outbox(), vec![change]);
            }
            error
        },
    );
    let pending = pending.await;
    async {
        let mut groups = Vec::new();
        for (group, pending) in pending {
            let (Ok(error) | Err(error)) = pending.answer().await;
            groups.push(DeletedGroup { group, error });
        }
        DeleteGroupsResponse { groups, ..Default::default() }
    }
}
