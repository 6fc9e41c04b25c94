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
    let grow = move |draft: &mut CatalogDraft<'_>, name: &String, asked: TopicToGrow| {
        let topic =
            draft.snapshot().topic(name).ok_or_else(|| Refusal::unknown_topic(name))?.clone();
        let added = draft.check_growth(&topic, asked.count)?;
        let node_id = draft.snapshot().node_id;
        match asked.assignments {
            Some(lists) if lists.len() != added => {
                let why = format!("{added} new partition(s) have {} assignment(s).", lists.len());
                Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why))
            }
            Some(lists) if lists.iter().any(|replicas| replicas.brokers != [node_id]) => {
                Err(Refusal::bad_assignment(node_id))
            }
            _ if request.validate_only => Ok(()),
            _ => Ok(draft.grow_topic(&topic, asked.count)?),
        }
    };
    let topics = change_each(cx, asked, grow).await.map(|(name, outcome)| {
        let (error, error_message) = code_and_message(outcome);
        GrownTopic { name, error, error_message }
    });
    CreatePartitionsResponse { throttle_time_ms: 0, topics: topics.collect() }
}
