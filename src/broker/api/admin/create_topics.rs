//! CreateTopics. Its checks come in Kafka's order, so that a request with several faults gets the
//! same error.

use std::rc::Rc;

use super::{Context, Refusal, change_each};
use crate::base::Uuid;
use crate::base::config::{
    BrokerConfig, Defaults, Overrides, check_compaction_lags, check_overrides, table,
};
use crate::catalog::CatalogDraft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::topics::*;

/// The response lists all the settings of each topic. To bound its size, it lists none if there are
/// more topics than this.
const MAX_TOPICS_DESCRIBED: usize = 1000;

/// What the response says of a topic that was created, or that passed `validate_only`.
struct CreatedInfo {
    id: Uuid,
    partitions: usize,
    overrides: Overrides,
}

/// Creates the topics. The returned future describes them.
pub async fn create_topics(
    cx: Rc<Context>,
    request: CreateTopicsRequest,
) -> impl Future<Output = CreateTopicsResponse> + use<> {
    let node_id = cx.shard.catalog().node_id;
    let check = |topic: NewTopic| (topic.name.clone(), check(&topic, &cx.config, node_id));
    let create = move |draft: &mut CatalogDraft<'_>, name: &String, verdict| {
        create(draft, name, verdict, request.validate_only)
    };
    let outcomes: Vec<_> =
        change_each(&cx, request.topics.into_iter().map(check), create).await.collect();
    async move {
        cx.shard.memory.responses.room().await;
        let described = outcomes.len() <= MAX_TOPICS_DESCRIBED;
        let defaults = described.then(|| cx.shard.catalog().defaults.clone());
        let answer = |(name, outcome)| answer(name, outcome, defaults.as_deref());
        let topics = outcomes.into_iter().map(answer).collect();
        CreateTopicsResponse { throttle_time_ms: 0, topics }
    }
}

/// Makes the checks that need no catalog. Returns the partition count and the settings.
fn check(
    topic: &NewTopic,
    config: &BrokerConfig,
    node_id: i32,
) -> Result<(usize, Overrides), Refusal> {
    let given =
        topic.configs.iter().map(|setting| (setting.name.as_str(), setting.value.as_deref()));
    let overrides =
        check_overrides(given).map_err(|why| Refusal::new(ErrorCode::INVALID_CONFIG, why))?;
    let refuse = |code, why: &str| Err(Refusal::new(code, why));

    if !topic.assignments.is_empty() {
        let mut indexes: Vec<_> =
            topic.assignments.iter().map(|assignment| assignment.partition).collect();
        indexes.sort_unstable();
        return if (topic.partitions, topic.replication_factor) != (-1, -1) {
            let why = "With an assignment, the partition count and replication factor must be -1.";
            refuse(ErrorCode::INVALID_REQUEST, why)
        } else if topic.assignments.iter().any(|assignment| assignment.brokers != [node_id]) {
            Err(Refusal::bad_assignment(node_id))
        } else if !indexes.iter().copied().eq(0..indexes.len() as i32) {
            let why = "Partitions must be numbered from 0 without gaps or repeats.";
            refuse(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why)
        } else {
            Ok((indexes.len(), overrides))
        };
    }
    match (topic.replication_factor, topic.partitions) {
        (..=-2 | 0, _) => refuse(
            ErrorCode::INVALID_REPLICATION_FACTOR,
            "Replication factor must be larger than 0, or -1 to use the default value.",
        ),
        (_, ..=-2 | 0) => refuse(
            ErrorCode::INVALID_PARTITIONS,
            "Number of partitions must be larger than 0, or -1 to use the default value.",
        ),
        (2.., _) if !config.single_copy_accepted => refuse(
            ErrorCode::INVALID_REPLICATION_FACTOR,
            "One broker keeps one copy. Ask for a replication factor of 1, or set \
             sapwood.single.copy.accepted=true on the broker to accept any and still keep one.",
        ),
        (_, -1) => Ok((config.default_partitions as usize, overrides)),
        (_, partitions) => Ok((partitions as usize, overrides)),
    }
}

fn create(
    draft: &mut CatalogDraft<'_>,
    name: &str,
    verdict: Result<(usize, Overrides), Refusal>,
    validate_only: bool,
) -> Result<CreatedInfo, Refusal> {
    // As in Kafka, a bad or taken name is reported before anything else.
    draft.check_new_topic(name, verdict.as_ref().map_or(0, |(count, _)| *count))?;
    let (partitions, overrides) = verdict?;
    check_compaction_lags(&overrides, &draft.snapshot().defaults)
        .map_err(|why| Refusal::new(ErrorCode::INVALID_CONFIG, why))?;
    let id = if validate_only {
        Uuid::ZERO
    } else {
        draft.create_topic(name, partitions, overrides.clone())?
    };
    Ok(CreatedInfo { id, partitions, overrides })
}

/// Without `defaults`, the answer lists no settings.
fn answer(
    name: String,
    outcome: Result<CreatedInfo, Refusal>,
    defaults: Option<&Defaults>,
) -> CreatedTopic {
    let CreatedInfo { id, partitions, overrides } = match outcome {
        Ok(accepted) => accepted,
        Err(Refusal(error, why)) => {
            return CreatedTopic { name, error, error_message: Some(why), ..Default::default() };
        }
    };
    let settings = defaults.into_iter().flat_map(|defaults| {
        table::TOPIC.iter().map(|setting| (setting.name, defaults.lookup(&overrides, setting)))
    });
    let configs = settings.map(|(name, (value, source))| CreatedTopicConfig {
        name: name.into(),
        value: Some(value),
        source: source as i8,
        ..Default::default()
    });
    CreatedTopic {
        name,
        id,
        partitions: partitions as i32,
        replication_factor: 1,
        configs: Some(configs.collect()),
        ..Default::default()
    }
}
