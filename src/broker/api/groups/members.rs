//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use tokio::sync::OwnedMutexGuard;

use crate::base::memory::Charge;
use crate::broker::api::Context;
use crate::broker::api::call::{Call, Open, Served};
use crate::broker::api::coordinator_router::{CoordinatorRouter, Pending};
use crate::coordinator::{Groups, Heartbeat, Join, Viewer, join_refusal, sync_refusal};
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::{ErrorCode, Refusal, Request};

const NULL_PROTOCOL_FROM: i16 = 7;
const SYNC_NAMES_PROTOCOL_FROM: i16 = 5;
const MANY_LEAVE_FROM: i16 = 3;

/// Waits for the connection's place for a request that may take minutes. The charge is given back
/// when the coordinator takes the request, and counts what it keeps.
async fn park<R: Request>(cx: &Context, open: &mut Open<R>) -> (OwnedMutexGuard<()>, Charge) {
    let charge = std::mem::replace(&mut open.charge, cx.shard.memory.requests.charge(0));
    (cx.rebalancing.clone().lock_owned().await, charge)
}

pub async fn join_group(call: Call<'_>) -> Served {
    let (cx, version, client) = (call.cx.clone(), call.header.version, call.client());
    let (request, mut open) = call.open::<JoinGroupRequest>()?;
    let (place, charge) = park(&cx, &mut open).await;
    let (desk, member_id) =
        (CoordinatorRouter::of_named(&cx, &request.group), request.member_id.clone());
    let join = Join { request, version, client };
    let pending = desk.post(|groups, scene, reply| {
        groups.join(scene, join, reply);
        drop(charge);
    });
    let pending = pending.await;
    Ok(open.under_way().answer(async move {
        let answer = until_ending(&cx, place, pending).await;
        let mut response = answer.unwrap_or_else(|error| join_refusal(error, &member_id));
        if version < NULL_PROTOCOL_FROM {
            response.protocol.get_or_insert_default();
        }
        response
    }))
}

pub async fn sync_group(call: Call<'_>) -> Served {
    let (cx, version) = (call.cx.clone(), call.header.version);
    let (request, mut open) = call.open::<SyncGroupRequest>()?;
    let (place, charge) = park(&cx, &mut open).await;
    let names_protocol = request.protocol_type.is_some() && request.protocol.is_some();
    let desk = CoordinatorRouter::of_named(&cx, &request.group).unless(
        version >= SYNC_NAMES_PROTOCOL_FROM && !names_protocol,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
    );
    let pending = desk.post(|groups, scene, reply| {
        groups.sync(scene, request, reply);
        drop(charge);
    });
    let pending = pending.await;
    Ok(open.under_way().answer(async move {
        until_ending(&cx, place, pending).await.unwrap_or_else(sync_refusal)
    }))
}

/// A rebalance can take minutes, and must hold up neither a shutdown nor a closed connection.
async fn until_ending<T>(
    cx: &Context,
    _place: OwnedMutexGuard<()>,
    pending: Pending<T>,
) -> Result<T, ErrorCode> {
    tokio::select! {
        biased;
        answer = pending.answer() => answer,
        _ = cx.ending.wait() => Err(ErrorCode::NOT_COORDINATOR),
    }
}

pub async fn heartbeat(
    cx: &Context,
    request: HeartbeatRequest,
) -> impl Future<Output = HeartbeatResponse> + use<> {
    let desk = CoordinatorRouter::of_named(cx, &request.group);
    let pending = desk.ask(move |groups, scene| groups.heartbeat(scene, &request)).await;
    async {
        let (Ok(error) | Err(error)) = pending.answer().await;
        HeartbeatResponse { error, ..Default::default() }
    }
}

pub async fn leave_group(
    cx: &Context,
    LeaveGroupRequest { group, member_id, mut members }: LeaveGroupRequest,
    version: i16,
) -> impl Future<Output = LeaveGroupResponse> + use<> {
    if version < MANY_LEAVE_FROM {
        members.push(LeavingMember { member_id, ..Default::default() });
    }
    let pending = CoordinatorRouter::of_named(cx, &group).ask(move |groups, scene| {
        let errors = groups.leave(scene, &group, &members);
        let left = |(LeavingMember { member_id, instance_id, .. }, error)| LeftMember {
            member_id,
            instance_id,
            error,
        };
        members.into_iter().zip(errors).map(left).collect::<Vec<_>>()
    });
    let pending = pending.await;
    async move {
        let (error, members) = match pending.answer().await {
            Ok(members) if version < MANY_LEAVE_FROM => (members[0].error, members),
            Ok(members) => (ErrorCode::NONE, members),
            Err(error) => (error, Vec::new()),
        };
        LeaveGroupResponse { error, members, ..Default::default() }
    }
}

pub async fn consumer_group_heartbeat(call: Call<'_>) -> Served {
    let (cx, version, client) = (call.cx, call.header.version, call.client());
    let (request, open) = call.open::<ConsumerGroupHeartbeatRequest>()?;
    let desk = CoordinatorRouter::<Groups>::of(cx, &request.group);
    let viewer = Viewer::new(cx.config.clone(), cx.login.principal().clone(), cx.peer);
    let beat = Heartbeat { request, version, client, viewer };
    let pending = desk.ask(move |groups, scene| groups.consumer_heartbeat(scene, &beat)).await;
    let answer =
        async { pending.answer().await.unwrap_or_else(|error| Refusal::from(error).into()) };
    Ok(open.under_way().answer(answer))
}
