//! The requests of consumer groups. Each goes to the coordinator of its group.

mod commits;
mod listing;
mod members;

use std::rc::Rc;

use self::members::Parked;
use super::{Call, Context, Hangup, Reply, transactions};
use crate::protocol::messages::classic_group::*;
use crate::protocol::messages::commits::*;
use crate::protocol::messages::consumer_group::*;
use crate::protocol::messages::groups::*;
use crate::protocol::{Api, Request};

/// Changes are handed over at once, so that a connection's are made in order. Queries wait for
/// their turn, since their answers can be large.
pub(super) async fn handle(cx: Rc<Context>, api: Api, mut call: Call) -> Result<Reply, Hangup> {
    let version = call.header.version;
    Ok(match api {
        CommitRequest::API => {
            let committing = commits::commit(&cx, call.decode()?, version).await;
            call.under_way().answer::<CommitRequest>(committing)
        }
        HeartbeatRequest::API => {
            let beating = members::heartbeat(&cx, call.decode()?).await;
            call.under_way().answer::<HeartbeatRequest>(beating)
        }
        ConsumerHeartbeatRequest::API => {
            let client = call.client(&cx)?;
            let beating = members::consumer_heartbeat(&cx, call.decode()?, version, client).await;
            call.under_way().answer::<ConsumerHeartbeatRequest>(beating)
        }
        JoinRequest::API => {
            let (client, request) = (call.client(&cx)?, call.decode()?);
            let joining = members::join(park(cx, &mut call).await, request, version, client).await;
            call.under_way().answer::<JoinRequest>(joining)
        }
        SyncRequest::API => {
            let request = call.decode()?;
            let syncing = members::sync(park(cx, &mut call).await, request, version).await;
            call.under_way().answer::<SyncRequest>(syncing)
        }
        LeaveRequest::API => {
            let leaving = members::leave(&cx, call.decode()?, version).await;
            call.under_way().answer::<LeaveRequest>(leaving)
        }
        DeleteCommitsRequest::API => {
            let deleting = commits::delete(&cx, call.decode()?).await;
            call.under_way().answer::<DeleteCommitsRequest>(deleting)
        }
        DeleteGroupsRequest::API => {
            let deleting = listing::delete(&cx, call.decode()?).await;
            call.under_way().answer::<DeleteGroupsRequest>(deleting)
        }
        FetchCommitsRequest::API => {
            let fetching = commits::fetch(cx, call.decode()?, version);
            call.answer::<FetchCommitsRequest>(fetching)
        }
        ListGroupsRequest::API => {
            let listing = listing::list(cx, call.decode()?);
            call.answer::<ListGroupsRequest>(listing)
        }
        DescribeGroupsRequest::API => {
            let describing = listing::describe_classic(cx, call.decode()?, version);
            call.answer::<DescribeGroupsRequest>(describing)
        }
        DescribeConsumersRequest::API => {
            let describing = listing::describe_consumers(cx, call.decode()?);
            call.answer::<DescribeConsumersRequest>(describing)
        }
        _ => Box::pin(transactions::handle(cx, api, call)).await?,
    })
}

async fn park(cx: Rc<Context>, call: &mut Call) -> Parked {
    let charge = std::mem::replace(&mut call.charge, cx.shard.memory.requests.charge(0));
    Parked { place: cx.rebalancing.clone().lock_owned().await, charge, cx }
}
