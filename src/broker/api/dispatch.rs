//! Which handler takes which request, and in what manner.

use std::future::ready;
use std::rc::Rc;

use bytes::Bytes;

use super::admin::*;
use super::call::{Call, Served, Stop};
use super::{
    Context, Hangup, Reply, coordinator, fetch, groups, login, metadata, offsets, produce,
    transactions, versions,
};
use crate::kafka::protocol::messages::APIS;
use crate::kafka::protocol::messages::acls::*;
use crate::kafka::protocol::messages::api_versions::*;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::cluster::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::configs::*;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::messages::coordinator::*;
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::groups::*;
use crate::kafka::protocol::messages::log_dirs::*;
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::messages::offsets::*;
use crate::kafka::protocol::messages::partitions::*;
use crate::kafka::protocol::messages::produce::*;
use crate::kafka::protocol::messages::quotas::*;
use crate::kafka::protocol::messages::replicas::*;
use crate::kafka::protocol::messages::retention::*;
use crate::kafka::protocol::messages::sasl::*;
use crate::kafka::protocol::messages::topics::*;
use crate::kafka::protocol::messages::transactions::*;
use crate::kafka::protocol::messages::users::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};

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
        FetchRequest::API => fetch::fetch(call),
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
        SaslHandshakeRequest::API => login::handshake(call),
        SaslAuthenticateRequest::API => login::authenticate(call).await,
        MetadataRequest::API => {
            call.prepare(async |cx, it| metadata::start(cx, it, version).await).await
        }
        ListOffsetsRequest::API => call.query(|cx, it| offsets::list(cx, it, version)),
        OffsetForLeaderEpochRequest::API => call.query(offsets::epoch_ends),
        FindCoordinatorRequest::API => call.change(coordinator::find_coordinator).await,

        JoinGroupRequest::API => groups::join_group(call).await,
        SyncGroupRequest::API => groups::sync_group(call).await,
        HeartbeatRequest::API => call.hand_over(groups::heartbeat).await,
        LeaveGroupRequest::API => {
            call.hand_over(async |cx, it| groups::leave_group(cx, it, version).await).await
        }
        ConsumerGroupHeartbeatRequest::API => groups::consumer_group_heartbeat(call).await,
        OffsetCommitRequest::API => {
            call.hand_over(async |cx, it| groups::offset_commit(cx, it, version).await).await
        }
        OffsetDeleteRequest::API => call.hand_over(groups::offset_delete).await,
        DeleteGroupsRequest::API => call.hand_over(groups::delete_groups).await,
        OffsetFetchRequest::API => call.query(|cx, it| groups::offset_fetch(cx, it, version)),
        ListGroupsRequest::API => call.query(groups::list_groups),
        DescribeGroupsRequest::API => call.query(|cx, it| groups::describe_groups(cx, it, version)),
        ConsumerGroupDescribeRequest::API => call.query(groups::consumer_group_describe),

        // A producer has one of these under way at a time, and its writes depend on them.
        InitProducerIdRequest::API => {
            call.change(async |cx, it| transactions::init_producer_id(cx, it, version).await).await
        }
        AddPartitionsToTxnRequest::API => {
            call.change(async |cx, it| transactions::add_partitions_to_txn(cx, it, version).await)
                .await
        }
        AddOffsetsToTxnRequest::API => {
            call.change(async |cx, it| transactions::add_offsets_to_txn(cx, it, version).await)
                .await
        }
        TxnOffsetCommitRequest::API => {
            call.change(async |cx, it| transactions::txn_offset_commit(cx, it, version).await).await
        }
        EndTxnRequest::API => {
            call.change(async |cx, it| transactions::end_txn(cx, it, version).await).await
        }
        WriteTxnMarkersRequest::API => call.change(transactions::write_txn_markers).await,
        ListTransactionsRequest::API => call.query(transactions::list_transactions),
        DescribeTransactionsRequest::API => call.query(transactions::describe_transactions),
        DescribeProducersRequest::API => call.query(transactions::describe_producers),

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
        DescribeTopicPartitionsRequest::API => call.look_up(describe_partitions::describe),
        DescribeClusterRequest::API => call.look_up(cluster::describe),
        DescribeQuorumRequest::API => call.look_up(cluster::describe_quorum),
        AlterReplicaLogDirsRequest::API => call.look_up(log_dirs::move_replicas),
        ElectLeadersRequest::API => call.look_up(replicas::elect),
        AlterPartitionReassignmentsRequest::API => call.look_up(replicas::reassign),
        ListPartitionReassignmentsRequest::API => call.look_up(replicas::list_reassignments),
        SapwoodRetentionRequest::API => call.change(retention::answer).await,

        AclFilter::API => call.look_up(acls::describe),
        CreateAclsRequest::API => call.change(acls::create).await,
        DeleteAclsRequest::API => call.change(acls::delete).await,
        DescribeUserScramCredentialsRequest::API => call.look_up(users::describe),
        AlterUserScramCredentialsRequest::API => call.change(users::alter).await,
        DescribeClientQuotasRequest::API => call.look_up(quotas::describe),
        AlterClientQuotasRequest::API => call.change(quotas::alter).await,
        _ => Err(Stop::Hangup(Hangup::Unsupported(call.header))),
    }
}
