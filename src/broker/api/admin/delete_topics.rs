//! DeleteTopics, by name or by id.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Context, Key, Refusal, change_each, code_and_message};
use crate::base::Uuid;
use crate::catalog::{CatalogDraft, Snapshot, Topic};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::topics::*;

/// Earlier versions do not know TOPIC_DELETION_DISABLED.
const DISABLED_CODE_FROM: i16 = 3;

/// How the request identifies a topic. One of the two should be null or zero.
type NameOrId = (Option<String>, Uuid);

impl Key for NameOrId {
    fn name(&self) -> String {
        let (name, id) = self;
        name.clone().unwrap_or_else(|| id.to_string())
    }
}

pub async fn delete_topics(
    cx: &Context,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    let by_name = request.names.into_iter().map(|name| (Some(name), Uuid::ZERO));
    let requested: Vec<_> =
        by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.id))).collect();
    let all: BTreeSet<_> = requested.iter().cloned().collect();
    let enabled = cx.config.delete_topics;
    let delete = move |draft: &mut CatalogDraft<'_>, asked: &NameOrId, ()| {
        if !enabled {
            let code = match version {
                DISABLED_CODE_FROM.. => ErrorCode::TOPIC_DELETION_DISABLED,
                _ => ErrorCode::INVALID_REQUEST,
            };
            return Err(Refusal::new(code, "The broker runs with delete.topic.enable=false."));
        }
        let topic = find(draft.snapshot(), asked)?;
        let names = [(Some(topic.name.to_string()), Uuid::ZERO), (None, topic.id)];
        if names.iter().all(|name| all.contains(name)) {
            return Err(Refusal::invalid("The request has both the topic's name and its id."));
        }
        draft.delete_topic(&topic)?;
        Ok((Some(topic.name.to_string()), topic.id))
    };
    let outcomes = change_each(cx, requested.into_iter().map(|asked| (asked, ())), delete).await;
    let topics = outcomes.map(|(asked, outcome)| {
        let (name, id) = outcome.clone().unwrap_or(asked);
        let (error, error_message) = code_and_message(outcome);
        DeletedTopic { name, id, error, error_message }
    });
    DeleteTopicsResponse { throttle_time_ms: 0, topics: topics.collect() }
}

fn find(catalog: &Snapshot, (name, id): &NameOrId) -> Result<Arc<Topic>, Refusal> {
    let unknown_id = || Refusal::new(ErrorCode::UNKNOWN_TOPIC_ID, format!("No topic has id {id}."));
    match (name, *id != Uuid::ZERO) {
        (Some(name), false) => {
            catalog.topic(name).cloned().ok_or_else(|| Refusal::unknown_topic(name))
        }
        (None, true) => catalog.topic_by_id(*id).cloned().ok_or_else(unknown_id),
        _ => Err(Refusal::invalid("Give either a topic's name or its id.")),
    }
}
