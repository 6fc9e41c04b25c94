//! The requests of Kafka's admin client.

mod alter_configs;
mod cluster;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_partitions;
mod log_dirs;
mod replicas;
mod resources;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Call, Context, Hangup, Reply};
use crate::catalog::{Draft, TopicError};
use crate::protocol::messages::cluster::*;
use crate::protocol::messages::configs::*;
use crate::protocol::messages::log_dirs::*;
use crate::protocol::messages::partitions::*;
use crate::protocol::messages::replicas::*;
use crate::protocol::messages::topics::*;
use crate::protocol::{Api, DecodeError, ErrorCode, Request};

pub(super) async fn handle(cx: Rc<Context>, api: Api, mut call: Call) -> Result<Reply, Hangup> {
    let version = call.header.version;
    Ok(match api {
        CreateTopicsRequest::API => {
            let creating = create_topics::start(cx, call.decode()?).await;
            call.answer::<CreateTopicsRequest>(creating)
        }
        DeleteTopicsRequest::API => {
            call.change(async |request| delete_topics::delete(&cx, request, version).await).await?
        }
        DeleteRecordsRequest::API => {
            call.change(async |request| delete_records::delete(&cx, request).await).await?
        }
        CreatePartitionsRequest::API => {
            call.change(async |request| create_partitions::create(&cx, request).await).await?
        }
        AlterConfigsRequest::API => {
            call.change(async |request| alter_configs::replace(&cx, request).await).await?
        }
        IncrementalAlterConfigsRequest::API => {
            call.change(async |request| alter_configs::edit(&cx, request).await).await?
        }
        DescribeLogDirsRequest::API => {
            let describing = log_dirs::describe(cx, call.decode()?);
            call.answer::<DescribeLogDirsRequest>(describing)
        }
        DescribeConfigsRequest::API => {
            let describing = describe_configs::describe(cx, call.decode()?);
            call.answer::<DescribeConfigsRequest>(describing)
        }
        ListConfigResourcesRequest::API => query(cx, call, resources::list)?,
        DescribePartitionsRequest::API => query(cx, call, describe_partitions::describe)?,
        DescribeClusterRequest::API => query(cx, call, cluster::describe)?,
        DescribeQuorumRequest::API => query(cx, call, cluster::describe_quorum)?,
        MoveReplicasRequest::API => query(cx, call, log_dirs::move_replicas)?,
        ElectLeadersRequest::API => query(cx, call, replicas::elect)?,
        ReassignRequest::API => query(cx, call, replicas::reassign)?,
        ListReassignmentsRequest::API => query(cx, call, replicas::list_reassignments)?,
        _ => return Err(Hangup::Unsupported(call.header)),
    })
}

/// Worked out when its turn comes and there is memory for the response.
fn query<R: Request + 'static>(
    cx: Rc<Context>,
    mut call: Call,
    answer: fn(&Context, R) -> R::Response,
) -> Result<Reply, DecodeError> {
    let request = call.decode()?;
    Ok(call.answer::<R>(async move {
        cx.shard.memory.responses.room().await;
        answer(&cx, request)
    }))
}

/// Why one item of a request is not served.
#[derive(Clone)]
struct Refusal(ErrorCode, String);

impl Refusal {
    fn new(code: ErrorCode, why: impl ToString) -> Self {
        Self(code, why.to_string())
    }

    fn invalid(why: impl ToString) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, why)
    }

    fn no_topic(name: &str) -> Self {
        Self(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("The topic '{name}' does not exist."))
    }

    fn not_alone_on(node_id: i32) -> Self {
        let why = format!("Each partition must be assigned to broker {node_id} alone.");
        Self(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why)
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Self {
        Self::new((&error).into(), error)
    }
}

/// An outcome as a response has it.
fn code_and_message<T>(outcome: Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    outcome.err().map_or((ErrorCode::NONE, None), |Refusal(code, why)| (code, Some(why)))
}

/// Applies `plan` to each item in one commit. A subject that comes twice is refused, once.
async fn change_each<K, I, T>(
    cx: &Context,
    items: impl Iterator<Item = (K, I)>,
    plan: impl Fn(&mut Draft<'_>, &K, I) -> Result<T, Refusal> + Send + 'static,
) -> impl Iterator<Item = (K, Result<T, Refusal>)>
where
    K: Clone + Ord + Send + 'static,
    I: Send + 'static,
    T: Send + 'static,
{
    let mut unique = BTreeMap::new();
    for (subject, item) in items {
        unique.entry(subject).and_modify(|first| *first = None).or_insert(Some(item));
    }
    let subjects: Vec<_> = unique.keys().cloned().collect();
    let plan_all = move |draft: &mut Draft<'_>| {
        let repeated = || Refusal::invalid("The request names it more than once.");
        let each =
            |(subject, item): (K, Option<I>)| plan(draft, &subject, item.ok_or_else(repeated)?);
        unique.into_iter().map(each).collect::<Vec<_>>()
    };
    let outcomes = cx.catalog.change(plan_all).await.unwrap_or_else(|error| {
        subjects.iter().map(|_| Err(Refusal::new((&error).into(), &error))).collect()
    });
    subjects.into_iter().zip(outcomes)
}
