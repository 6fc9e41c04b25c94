//! Which handler takes which request, and in what manner.

use std::future::ready;
use std::rc::Rc;

use bytes::Bytes;

use super::admin::*;
use super::call::{Call, Served, Stop};
use super::groups::{commits, listing, members};
use super::transactions::{producers, tools};
use super::{
    Context, Hangup, Reply, coordinator, fetch, login, metadata, offsets, produce, versions,
};
use crate::protocol::messages::APIS;
use crate::protocol::messages::acls::*;
use crate::protocol::messages::api_versions::*;
use crate::protocol::messages::classic_group::*;
use crate::protocol::messages::cluster::*;
use crate::protocol::messages::commits::*;
use crate::protocol::messages::configs::*;
use crate::protocol::messages::consumer_group::*;
use crate::protocol::messages::coordinator::*;
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::groups::*;
use crate::protocol::messages::log_dirs::*;
use crate::protocol::messages::metadata::*;
use crate::protocol::messages::offsets::*;
use crate::protocol::messages::partitions::*;
use crate::protocol::messages::produce::*;
use crate::protocol::messages::quotas::*;
use crate::protocol::messages::replicas::*;
use crate::protocol::messages::retention::*;
use crate::protocol::messages::sasl::*;
use crate::protocol::messages::topics::*;
use crate::protocol::messages::transactions::*;
use crate::protocol::messages::users::*;
use crate::protocol::{Api, ErrorCode, Request};

/// Takes one frame, less its length.
pub async fn handle(cx: &Rc<Context>, frame: Bytes) -> Result<Reply, Hangup> {
    if cx.login.expects_bare_message() {
        return Ok(Box::pin(login::take_bare_message(cx, frame)).await);
    }
    let mut call = Call::new(cx, frame)?;
    let (key, version) = (call.header.api_key, call.header.version);
    let api = *APIS.iter().find(|api| api.key == key).ok_or(Hangup::Unsupported(call.header))?;
    login::admit(cx, api)?;
    let served = match api {
        ApiVersionsRequest::API if !api.speaks(version) => {
            // Any client can read version 0, and learns from it which version to ask in.
            call.header.version = 0;
            call.dismiss::<ApiVersionsRequest>(versions::answer(
                ErrorCode::UNSUPPORTED_VERSION,
                &[api],
            ))
        }
        _ if !api.speaks(version) => return Err(Hangup::Unsupported(call.header)),
        ProduceRequest::API if version >= SERVED_FROM => match produce::serve(call) {
            Ok(started) => return Ok(started.await),
            Err(stop) => Err(stop),
        },
        FetchRequest::API => fetch::serve(call),
        // Boxed, so that a connection which only produces does not carry its state.
        _ => Box::pin(serve(call, api, version)).await,
    };
    match served {
        Ok(reply) | Err(Stop::Refused(reply)) => Ok(reply),
        Err(Stop::Hangup(hangup)) => Err(hangup),
    }
}

async fn serve(call: Call<'_>, api: Api, version: i16) -> Served {
    match api {
        ApiVersionsRequest::API => {
            call.query(|_, _: ApiVersionsRequest| ready(versions::answer(ErrorCode::NONE, APIS)))
        }
        HandshakeRequest::API => login::handshake(call),
        AuthenticateRequest::API => login::authenticate(call).await,
        MetadataRequest::API => {
            call.prepare(async |cx, it| metadata::start(cx, it, version).await).await
        }
        ListOffsetsRequest::API => call.query(|cx, it| offsets::list(cx, it, version)),
        EpochEndRequest::API => call.query(offsets::epoch_ends),
        FindCoordinatorRequest::API => call.change(coordinator::find).await,

        JoinRequest::API => members::join(call).await,
        SyncRequest::API => members::sync(call).await,
        HeartbeatRequest::API => call.hand_over(members::heartbeat).await,
        LeaveRequest::API => {
            call.hand_over(async |cx, it| members::leave(cx, it, version).await).await
        }
        ConsumerHeartbeatRequest::API => members::consumer_heartbeat(call).await,
        CommitRequest::API => {
            call.hand_over(async |cx, it| commits::commit(cx, it, version).await).await
        }
        DeleteCommitsRequest::API => call.hand_over(commits::delete).await,
        DeleteGroupsRequest::API => call.hand_over(listing::delete).await,
        FetchCommitsRequest::API => call.query(|cx, it| commits::fetch(cx, it, version)),
        ListGroupsRequest::API => call.query(listing::list),
        DescribeGroupsRequest::API => {
            call.query(|cx, it| listing::describe_classic(cx, it, version))
        }
        DescribeConsumersRequest::API => call.query(listing::describe_consumers),

        // A producer has one of these under way at a time, and its writes depend on them.
        InitProducerIdRequest::API => {
            call.change(async |cx, it| producers::init(cx, it, version).await).await
        }
        AddPartitionsRequest::API => {
            call.change(async |cx, it| producers::add_partitions(cx, it, version).await).await
        }
        AddOffsetsRequest::API => {
            call.change(async |cx, it| producers::add_offsets(cx, it, version).await).await
        }
        TxnCommitRequest::API => {
            call.change(async |cx, it| producers::commit(cx, it, version).await).await
        }
        EndTxnRequest::API => {
            call.change(async |cx, it| producers::end(cx, it, version).await).await
        }
        WriteMarkersRequest::API => call.change(tools::write_markers).await,
        ListTransactionsRequest::API => call.query(tools::list),
        DescribeTransactionsRequest::API => call.query(tools::describe),
        DescribeProducersRequest::API => call.query(tools::describe_producers),

        _ => Box::pin(administer(call, api, version)).await,
    }
}

async fn administer(call: Call<'_>, api: Api, version: i16) -> Served {
    match api {
        CreateTopicsRequest::API => call.prepare(create_topics::start).await,
        DeleteTopicsRequest::API => {
            call.change(async |cx, it| delete_topics::delete(cx, it, version).await).await
        }
        DeleteRecordsRequest::API => call.change(delete_records::delete).await,
        CreatePartitionsRequest::API => call.change(create_partitions::create).await,
        AlterConfigsRequest::API => call.change(alter_configs::replace).await,
        IncrementalAlterConfigsRequest::API => call.change(alter_configs::edit).await,
        DescribeLogDirsRequest::API => call.query(log_dirs::describe),
        DescribeConfigsRequest::API => call.query(describe_configs::describe),
        ListConfigResourcesRequest::API => call.look_up(resources::list),
        DescribePartitionsRequest::API => call.look_up(describe_partitions::describe),
        DescribeClusterRequest::API => call.look_up(cluster::describe),
        DescribeQuorumRequest::API => call.look_up(cluster::describe_quorum),
        MoveReplicasRequest::API => call.look_up(log_dirs::move_replicas),
        ElectLeadersRequest::API => call.look_up(replicas::elect),
        ReassignRequest::API => call.look_up(replicas::reassign),
        ListReassignmentsRequest::API => call.look_up(replicas::list_reassignments),
        RetentionRequest::API => call.change(retention::answer).await,

        AclFilter::API => call.look_up(acls::describe),
        CreateAclsRequest::API => call.change(acls::create).await,
        DeleteAclsRequest::API => call.change(acls::delete).await,
        DescribeUsersRequest::API => call.look_up(users::describe),
        AlterUsersRequest::API => call.change(users::alter).await,
        DescribeQuotasRequest::API => call.look_up(quotas::describe),
        AlterQuotasRequest::API => call.change(quotas::alter).await,
        _ => Err(Stop::Hangup(Hangup::Unsupported(call.header))),
    }
}
