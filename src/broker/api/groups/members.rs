//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use tokio::sync::OwnedMutexGuard;

use crate::base::memory::Charge;
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{CoordinatorRouter, PendingAnswer};
use crate::broker::api::request::{Handled, IncomingRequest};
use crate::coordinator::group::{
    GroupCoordinator, Heartbeat, Join, Requester, join_refusal, sync_refusal,
};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Refusal};

/// From this version on, the protocol in a JoinGroup response may be null.
const NULL_PROTOCOL_FROM: i16 = 7;
/// From this version on, a SyncGroup must name the protocol and its type.
const SYNC_NAMES_PROTOCOL_FROM: i16 = 5;
/// From this version on, a LeaveGroup has a list of members.
const MANY_LEAVE_FROM: i16 = 3;

/// Waits for the connection's one slot for a request that may take minutes. It also takes the
/// request's memory charge, to be dropped when the coordinator takes the request and counts what it
/// keeps.
async fn acquire_slot(cx: &Context, charge: &mut Charge) -> (OwnedMutexGuard<()>, Charge) {
    let charge = std::mem::replace(charge, cx.shard.memory.requests.charge(0));
    (cx.rebalancing.clone().lock_owned().await, charge)
}

pub async fn join_group(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let version = call.header.version;
    let client = call.client();
    let (request, mut open) = call.accept::<JoinGroupRequest>()?;
    let (slot, charge) = acquire_slot(&cx, &mut open.charge).await;
    let router = CoordinatorRouter::for_group(&cx, &request.group);
    let member_id = request.member_id.clone();
    let join = Join { request, version, client };
    let pending = router.post(|groups, cx, reply| {
        groups.join_group(cx, join, reply);
        drop(charge);
    });
    let pending = pending.await;
    Ok(open.mark_started().answer(async move {
        let answer = answer_unless_closing(&cx, slot, pending).await;
        let mut response = answer.unwrap_or_else(|error| join_refusal(error, &member_id));
        if version < NULL_PROTOCOL_FROM {
            response.protocol.get_or_insert_default();
        }
        response
    }))
}

pub async fn sync_group(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let must_name_protocol = call.header.version >= SYNC_NAMES_PROTOCOL_FROM;
    let (request, mut open) = call.accept::<SyncGroupRequest>()?;
    let (slot, charge) = acquire_slot(&cx, &mut open.charge).await;
    let names_protocol = request.protocol_type.is_some() && request.protocol.is_some();
    let router = CoordinatorRouter::for_group(&cx, &request.group)
        .refuse_if(must_name_protocol && !names_protocol, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    let pending = router.post(move |groups, cx, reply| {
        groups.sync_group(cx, &request, reply);
        drop(charge);
    });
    let pending = pending.await;
    Ok(open.mark_started().answer(async move {
        answer_unless_closing(&cx, slot, pending).await.unwrap_or_else(sync_refusal)
    }))
}

/// Waits for the answer unless the connection is closing. A rebalance can take minutes, and must
/// hold up neither a shutdown nor a closed connection.
async fn answer_unless_closing<T>(
    cx: &Context,
    _slot: OwnedMutexGuard<()>,
    pending: PendingAnswer<T>,
) -> Result<T, ErrorCode> {
    tokio::select! {
        biased;
        answer = pending.answer() => answer,
        _ = cx.closing.wait() => Err(ErrorCode::NOT_COORDINATOR),
    }
}

pub async fn heartbeat(
    cx: &Context,
    request: HeartbeatRequest,
) -> impl Future<Output = HeartbeatResponse> + use<> {
    cx.client.note_member(&request.member_id);
    let router = CoordinatorRouter::for_group(cx, &request.group);
    let pending = router.ask(move |groups, cx| groups.heartbeat(cx, &request)).await;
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
    let router = CoordinatorRouter::for_group(cx, &group);
    let pending =
        router.ask(move |groups, cx| (groups.leave_group(cx, &group, &members), members)).await;
    async move {
        let (errors, members) = match pending.answer().await {
            Ok(answer) => answer,
            Err(error) => return LeaveGroupResponse { error, ..Default::default() },
        };
        let error = if version < MANY_LEAVE_FROM { errors[0] } else { ErrorCode::NONE };
        let members = members.into_iter().zip(errors).map(|(member, error)| LeftMember {
            member_id: member.member_id,
            instance_id: member.instance_id,
            error,
        });
        LeaveGroupResponse { error, members: members.collect(), ..Default::default() }
    }
}

pub async fn consumer_group_heartbeat(call: IncomingRequest<'_>) -> Handled {
    let IncomingRequest { cx, header, .. } = call;
    let client = call.client();
    let (request, open) = call.accept::<ConsumerGroupHeartbeatRequest>()?;
    cx.client.note_member(&request.member_id);
    let router = CoordinatorRouter::<GroupCoordinator>::new(cx, &request.group);
    let requester = Requester { principal: cx.login.principal().clone(), address: cx.peer };
    let beat = Heartbeat { request, version: header.version, client, requester };
    let pending = router.ask(move |groups, cx| groups.consumer_group_heartbeat(cx, &beat)).await;
    let answer =
        async { pending.answer().await.unwrap_or_else(|error| Refusal::from(error).into()) };
    Ok(open.mark_started().answer(answer))
}
