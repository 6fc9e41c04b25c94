//! CreateTopics.

use std::rc::Rc;

use super::{Context, Refusal, change_each};
use crate::base::Uuid;
use crate::base::config::{
    BrokerConfig, Defaults, Overrides, check_overrides, check_together, table,
};
use crate::catalog::Draft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::topics::*;

/// Each created topic is answered with all its settings, so the count bounds the response.
const MAX_TOPICS_DESCRIBED: usize = 1000;

struct Accepted {
    id: Uuid,
    partitions: usize,
    overrides: Overrides,
}

/// Creates the topics. The future describes them.
pub async fn start(
    cx: Rc<Context>,
    request: CreateTopicsRequest,
) -> impl Future<Output = CreateTopicsResponse> + use<> {
    let node_id = cx.shard.catalog().node_id;
    let check = |topic: NewTopic| (topic.name.clone(), check(&topic, &cx.config, node_id));
    let create = move |draft: &mut Draft<'_>, name: &String, verdict| {
        create(draft, name, verdict, request.validate_only)
    };
    let outcomes: Vec<_> =
        change_each(&cx, request.topics.into_iter().map(check), create).await.collect();
    async move {
        cx.shard.memory.responses.room().await;
        let described = outcomes.len() <= MAX_TOPICS_DESCRIBED;
        let defaults = described.then(|| cx.shard.catalog().defaults.clone());
        let answer = |(name, outcome)| answer(name, outcome, defaults.as_deref());
        CreateTopicsResponse {
            throttle_time_ms: 0,
            topics: outcomes.into_iter().map(answer).collect(),
        }
    }
}

/// The checks that need no catalog. Gives the partition count and the settings.
fn check(
    topic: &NewTopic,
    config: &BrokerConfig,
    node_id: i32,
) -> Result<(usize, Overrides), Refusal> {
    let given = topic.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
    let overrides =
        check_overrides(given).map_err(|why| Refusal::new(ErrorCode::INVALID_CONFIG, why))?;
    let refuse = |code, why: &str| Err(Refusal::new(code, why));

    if !topic.assignments.is_empty() {
        let mut indexes: Vec<_> = topic.assignments.iter().map(|it| it.partition).collect();
        indexes.sort_unstable();
        return if (topic.partitions, topic.replication_factor) != (-1, -1) {
            let why = "With an assignment, the partition count and replication factor must be -1.";
            refuse(ErrorCode::INVALID_REQUEST, why)
        } else if topic.assignments.iter().any(|it| it.brokers != [node_id]) {
            Err(Refusal::not_alone_on(node_id))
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
    draft: &mut Draft<'_>,
    name: &str,
    verdict: Result<(usize, Overrides), Refusal>,
    validate_only: bool,
) -> Result<Accepted, Refusal> {
    // As in Kafka, a bad or taken name is reported before anything else.
    draft.check_new_topic(name, verdict.as_ref().map_or(0, |it| it.0))?;
    let (partitions, overrides) = verdict?;
    check_together(&overrides, &draft.snapshot().defaults)
        .map_err(|why| Refusal::new(ErrorCode::INVALID_CONFIG, why))?;
    let id = match validate_only {
        true => Uuid::ZERO,
        false => draft.create_topic(name, partitions, overrides.clone())?,
    };
    Ok(Accepted { id, partitions, overrides })
}

fn answer(
    name: String,
    outcome: Result<Accepted, Refusal>,
    defaults: Option<&Defaults>,
) -> CreatedTopic {
    let Accepted { id, partitions, overrides } = match outcome {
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
