//! CreatePartitions, which raises the partition counts of topics.

use super::{Context, Refusal, change_each, code_and_message};
use crate::catalog::CatalogDraft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::topics::*;

pub async fn create_partitions(
    cx: &Context,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let asked = request.topics.into_iter().map(|topic| (topic.name.clone(), topic));
    let grow =
        move |draft: &mut CatalogDraft<'_>, _: &_, topic| grow(draft, topic, request.validate_only);
    let topics = change_each(cx, asked, grow).await.map(|(name, outcome)| {
        let (error, error_message) = code_and_message(outcome);
        GrownTopic { name, error, error_message }
    });
    CreatePartitionsResponse { throttle_time_ms: 0, topics: topics.collect() }
}

fn grow(
    draft: &mut CatalogDraft<'_>,
    asked: TopicToGrow,
    validate_only: bool,
) -> Result<(), Refusal> {
    let TopicToGrow { name, count, assignments } = asked;
    let topic =
        draft.snapshot().topic(&name).cloned().ok_or_else(|| Refusal::unknown_topic(&name))?;
    let added = draft.check_growth(&topic, count)?;
    let node_id = draft.snapshot().node_id;
    match assignments {
        Some(given) if given.len() != added => {
            let why = format!("{added} new partition(s) have {} assignment(s).", given.len());
            Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why))
        }
        Some(given) if given.iter().any(|replicas| replicas.brokers != [node_id]) => {
            Err(Refusal::bad_assignment(node_id))
        }
        _ if validate_only => Ok(()),
        _ => Ok(draft.grow_topic(&topic, count)?),
    }
}
