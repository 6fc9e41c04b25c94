//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use std::rc::Rc;

use tokio::sync::OwnedMutexGuard;

use crate::api::Context;
use crate::api::desk::{Desk, Pending};
use crate::coordinator::{Client, Groups, Heartbeat, Join, Refusal, join_refusal, sync_refusal};
use crate::memory::Charge;
use crate::protocol::ErrorCode;
use crate::protocol::messages::classic_group::*;
use crate::protocol::messages::consumer_group::*;

const NULL_PROTOCOL_FROM: i16 = 7;
const SYNC_NAMES_PROTOCOL_FROM: i16 = 5;
const MANY_LEAVE_FROM: i16 = 3;

/// A request that may wait minutes for a rebalance.
pub struct Parked {
    pub cx: Rc<Context>,
    pub place: OwnedMutexGuard<()>,
    /// Given back when the coordinator takes the request, and counts what it keeps.
    pub charge: Charge,
}

pub async fn join(
    Parked { cx, place, charge }: Parked,
    request: JoinRequest,
    version: i16,
    client: Client,
) -> impl Future<Output = JoinResponse> + use<> {
    let (desk, member_id) = (Desk::of_named(&cx, &request.group), request.member_id.clone());
    let join = Join { request, version, client };
    let pending = desk.post(|groups, scene, reply| {
        groups.join(scene, join, reply);
        drop(charge);
    });
    let pending = pending.await;
    async move {
        let answer = until_ending(&cx, place, pending).await;
        let mut response = answer.unwrap_or_else(|error| join_refusal(error, &member_id));
        if version < NULL_PROTOCOL_FROM {
            response.protocol.get_or_insert_default();
        }
        response
    }
}

pub async fn sync(
    Parked { cx, place, charge }: Parked,
    request: SyncRequest,
    version: i16,
) -> impl Future<Output = SyncResponse> + use<> {
    let names_protocol = request.protocol_type.is_some() && request.protocol.is_some();
    let desk = Desk::of_named(&cx, &request.group).unless(
        version >= SYNC_NAMES_PROTOCOL_FROM && !names_protocol,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
    );
    let pending = desk.post(|groups, scene, reply| {
        groups.sync(scene, request, reply);
        drop(charge);
    });
    let pending = pending.await;
    async move { until_ending(&cx, place, pending).await.unwrap_or_else(sync_refusal) }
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
    let desk = Desk::of_named(cx, &request.group);
    let pending = desk.ask(move |groups, scene| groups.heartbeat(scene, &request)).await;
    async {
        let (Ok(error) | Err(error)) = pending.answer().await;
        HeartbeatResponse { error, ..Default::default() }
    }
}

pub async fn leave(
    cx: &Context,
    LeaveRequest { group, member_id, mut members }: LeaveRequest,
    version: i16,
) -> impl Future<Output = LeaveResponse> + use<> {
    if version < MANY_LEAVE_FROM {
        members.push(LeavingMember { member_id, ..Default::default() });
    }
    let pending = Desk::of_named(cx, &group).ask(move |groups, scene| {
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
        LeaveResponse { error, members, ..Default::default() }
    }
}

pub async fn consumer_heartbeat(
    cx: &Context,
    request: ConsumerHeartbeatRequest,
    version: i16,
    client: Client,
) -> impl Future<Output = ConsumerHeartbeatResponse> + use<> {
    let desk = Desk::<Groups>::of(cx, &request.group);
    let beat = Heartbeat { request, version, client };
    let pending = desk.ask(move |groups, scene| groups.consumer_heartbeat(scene, &beat)).await;
    async { pending.answer().await.unwrap_or_else(|error| Refusal::from(error).into()) }
}
