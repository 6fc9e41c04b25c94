//! The table that says which handler takes which request, and when the handler runs.

use std::future::ready;
use std::rc::Rc;

use bytes::Bytes;

use super::request::{Handled, IncomingRequest, Rejection};
use super::{
    Context, Disconnect, Reply, admin, api_versions, authentication, fetch, find_coordinator,
    groups, list_offsets, metadata, produce, transactions,
};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, Request};

/// Starts the request in `frame`, which comes without its length prefix. The connection reads its
/// next request as soon as this returns, and awaits the [`Reply`] later. An error closes the
/// connection.
pub async fn handle(cx: &Rc<Context>, frame: Bytes) -> Result<Reply, Disconnect> {
    if cx.login.expects_bare_message() {
        return Ok(Box::pin(authentication::take_bare_message(cx, frame)).await);
    }
    let mut call = IncomingRequest::new(cx, frame)?;
    let version = call.header.version;
    let api = find_api(call.header.api_key).ok_or(Disconnect::Unsupported(call.header))?;
    cx.login.check_request(api).map_err(|why| authentication::fail(cx, why))?;
    let handled = match api {
        ApiVersionsRequest::API if !api.supports(version) => {
            // Any client can read version 0, and learns from it which version to ask in.
            call.header.version = 0;
            call.answer_unread::<ApiVersionsRequest>(api_versions::unsupported_version())
        }
        _ if !api.supports(version) => return Err(Disconnect::Unsupported(call.header)),
        ProduceRequest::API if version >= SERVED_FROM => match produce::produce(call) {
            Ok(starting) => return Ok(starting.await),
            Err(rejection) => Err(rejection),
        },
        FetchRequest::API => fetch::fetch(call),
        // The box keeps the other handlers' state out of the future of every Produce and Fetch.
        _ => Box::pin(handle_other(call, api, version)).await,
    };
    match handled {
        Ok(reply) | Err(Rejection::Denied(reply)) => Ok(reply),
        Err(Rejection::Disconnect(disconnect)) => Err(disconnect),
    }
}

/// The other requests of producers and consumers. `IncomingRequest` explains `run_now`, `defer` and
/// the other ways to run a handler.
async fn handle_other(call: IncomingRequest<'_>, api: Api, version: i16) -> Handled {
    call.cx.notes.note_api(api);
    match api {
        ApiVersionsRequest::API => {
            call.defer(|cx, body| ready(api_versions::api_versions(&cx, body)))
        }
        SaslHandshakeRequest::API => authentication::sasl_handshake(call),
        SaslAuthenticateRequest::API => authentication::sasl_authenticate(call).await,
        MetadataRequest::API => {
            call.run_and_defer(|cx, body| metadata::metadata(cx, body, version)).await
        }
        ListOffsetsRequest::API => {
            call.defer(|cx, body| list_offsets::list_offsets(cx, body, version))
        }
        OffsetForLeaderEpochRequest::API => call.defer(list_offsets::offset_for_leader_epoch),
        FindCoordinatorRequest::API => call.run_now(find_coordinator::find_coordinator).await,

        JoinGroupRequest::API => groups::join_group(call).await,
        SyncGroupRequest::API => groups::sync_group(call).await,
        HeartbeatRequest::API => call.submit(groups::heartbeat).await,
        LeaveGroupRequest::API => {
            call.submit(|cx, body| groups::leave_group(cx, body, version)).await
        }
        ConsumerGroupHeartbeatRequest::API => groups::consumer_group_heartbeat(call).await,
        OffsetCommitRequest::API => groups::offset_commit(call).await,
        OffsetDeleteRequest::API => call.submit(groups::offset_delete).await,
        DeleteGroupsRequest::API => call.submit(groups::delete_groups).await,
        OffsetFetchRequest::API => groups::offset_fetch(call),
        ListGroupsRequest::API => groups::list_groups(call),
        DescribeGroupsRequest::API => {
            call.defer(|cx, body| groups::describe_groups(cx, body, version))
        }
        ConsumerGroupDescribeRequest::API => call.defer(groups::consumer_group_describe),
        SapwoodGroupLagRequest::API => call.defer(groups::sapwood_group_lag),

        // These run at once, because a producer has one under way at a time and its writes depend
        // on it.
        InitProducerIdRequest::API => {
            call.run_now(|cx, body| transactions::init_producer_id(cx, body, version)).await
        }
        AddPartitionsToTxnRequest::API => {
            call.run_now(|cx, body| transactions::add_partitions_to_txn(cx, body, version)).await
        }
        AddOffsetsToTxnRequest::API => {
            call.run_now(|cx, body| transactions::add_offsets_to_txn(cx, body, version)).await
        }
        TxnOffsetCommitRequest::API => {
            call.run_now(|cx, body| transactions::txn_offset_commit(cx, body, version)).await
        }
        EndTxnRequest::API => {
            call.run_now(|cx, body| transactions::end_txn(cx, body, version)).await
        }
        WriteTxnMarkersRequest::API => call.run_now(transactions::write_txn_markers).await,
        ListTransactionsRequest::API => transactions::list_transactions(call),
        DescribeTransactionsRequest::API => call.defer(transactions::describe_transactions),
        DescribeProducersRequest::API => call.defer(transactions::describe_producers),

        _ => Box::pin(handle_admin(call, api, version)).await,
    }
}

async fn handle_admin(call: IncomingRequest<'_>, api: Api, version: i16) -> Handled {
    match api {
        CreateTopicsRequest::API => call.run_and_defer(admin::create_topics).await,
        DeleteTopicsRequest::API => {
            call.run_now(|cx, body| admin::delete_topics(cx, body, version)).await
        }
        DeleteRecordsRequest::API => call.run_now(admin::delete_records).await,
        CreatePartitionsRequest::API => call.run_now(admin::create_partitions).await,
        AlterConfigsRequest::API => call.run_now(admin::alter_configs).await,
        IncrementalAlterConfigsRequest::API => call.run_now(admin::incremental_alter_configs).await,
        DescribeLogDirsRequest::API => call.defer(admin::describe_log_dirs),
        DescribeConfigsRequest::API => call.defer(admin::describe_configs),
        ListConfigResourcesRequest::API => call.defer_sync(admin::list_config_resources),
        DescribeTopicPartitionsRequest::API => call.defer_sync(admin::describe_topic_partitions),
        DescribeClusterRequest::API => call.defer_sync(admin::describe_cluster),
        DescribeQuorumRequest::API => call.defer_sync(admin::describe_quorum),
        AlterReplicaLogDirsRequest::API => call.defer_sync(admin::alter_replica_log_dirs),
        ElectLeadersRequest::API => call.defer_sync(admin::elect_leaders),
        AlterPartitionReassignmentsRequest::API => {
            call.defer_sync(admin::alter_partition_reassignments)
        }
        ListPartitionReassignmentsRequest::API => {
            call.defer_sync(admin::list_partition_reassignments)
        }
        SapwoodRetentionRequest::API => call.run_now(admin::sapwood_retention).await,

        DescribeAclsRequest::API => call.defer_sync(admin::describe_acls),
        CreateAclsRequest::API => call.run_now(admin::create_acls).await,
        DeleteAclsRequest::API => call.run_now(admin::delete_acls).await,
        DescribeUserScramCredentialsRequest::API => {
            call.defer_sync(admin::describe_user_scram_credentials)
        }
        AlterUserScramCredentialsRequest::API => {
            call.run_now(admin::alter_user_scram_credentials).await
        }
        DescribeClientQuotasRequest::API => call.defer_sync(admin::describe_client_quotas),
        AlterClientQuotasRequest::API => call.run_now(admin::alter_client_quotas).await,
        _ => Err(Rejection::Disconnect(Disconnect::Unsupported(call.header))),
    }
}

#[test]
fn each_request_has_a_handler_with_the_name_that_the_spec_gives_it() {
    for Api { name, .. } in APIS {
        let has_handler = |rest: &str| {
            let arm = rest.split("::API").next().unwrap_or_default();
            arm.replace('_', "").contains(&format!("::{}", name.to_lowercase()))
        };
        let pattern = format!(" {name}Request::API");
        assert!(include_str!("dispatch.rs").split(&pattern).skip(1).any(has_handler), "{name}");
    }
}
