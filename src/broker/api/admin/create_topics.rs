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

/// A topic that has passed the checks. Its id stays zero until it has been created.
struct TopicPlan {
    id: Uuid,
    partitions: usize,
    overrides: Overrides,
}

type Outcome = Result<TopicPlan, Refusal>;

/// Creates the topics. The returned future describes them.
pub async fn create_topics(
    cx: Rc<Context>,
    request: CreateTopicsRequest,
) -> impl Future<Output = CreateTopicsResponse> + use<> {
    wait_for_names(&cx, &request.topics).await;
    let node_id = cx.shard.catalog().node_id;
    let check = |topic: NewTopic| (topic.name.clone(), check(&topic, &cx.config, node_id));
    let create = move |draft: &mut CatalogDraft<'_>, name: &String, checked: Outcome| {
        // As in Kafka, a bad or taken name is reported before anything else.
        draft.check_new_topic(name, checked.as_ref().map_or(0, |plan| plan.partitions))?;
        let mut plan = checked?;
        check_compaction_lags(&plan.overrides, &draft.snapshot().defaults).map_err(bad_setting)?;
        if !request.validate_only {
            plan.id = draft.create_topic(name, plan.partitions, plan.overrides.clone())?;
        }
        Ok(plan)
    };
    let outcomes: Vec<_> =
        change_each(&cx, request.topics.into_iter().map(check), create).await.collect();
    async move {
        cx.shard.memory.responses.room().await;
        let described = outcomes.len() <= MAX_TOPICS_DESCRIBED;
        let defaults = described.then(|| cx.shard.catalog().described_defaults.clone());
        let answer = |(name, outcome)| answer(name, outcome, defaults.as_deref());
        let topics = outcomes.into_iter().map(answer).collect();
        CreateTopicsResponse { throttle_time_ms: 0, topics }
    }
}

/// A deleted topic leaves the metadata at once, and in Kafka its name is free from then on. Here it
/// is free only once the files have gone, so a client that has seen the deletion may have to wait.
async fn wait_for_names(cx: &Context, topics: &[NewTopic]) {
    let names = topics.iter().map(|topic| &topic.name);
    let taken =
        Vec::from_iter(names.filter(|name| cx.shard.catalog().is_name_taken(name)).cloned());
    if !taken.is_empty() {
        // Only the writer can tell, since this shard may be the last to learn of the deletion.
        let wait = move |draft: &mut CatalogDraft<'_>| {
            taken.iter().for_each(|name| draft.wait_for_name(name));
        };
        let _ = cx.change_catalog(wait).await;
    }
}

/// Makes the checks that need no catalog.
fn check(topic: &NewTopic, config: &BrokerConfig, node_id: i32) -> Outcome {
    let settings = topic.configs.iter().map(|setting| (&*setting.name, setting.value.as_deref()));
    let overrides = check_overrides(settings).map_err(bad_setting)?;
    let accept = |partitions| Ok(TopicPlan { id: Uuid::ZERO, partitions, overrides });
    let refuse = |code, why: &str| Err(Refusal::new(code, why));

    if !topic.assignments.is_empty() {
        let mut indexes = Vec::from_iter(topic.assignments.iter().map(|asked| asked.partition));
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
            accept(indexes.len())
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
        (_, -1) => accept(config.default_partitions as usize),
        (_, partitions) => accept(partitions as usize),
    }
}

fn bad_setting(why: impl ToString) -> Refusal {
    Refusal::new(ErrorCode::INVALID_CONFIG, why)
}

/// Without `defaults`, the answer lists no settings.
fn answer(name: String, outcome: Outcome, defaults: Option<&Defaults>) -> CreatedTopic {
    let TopicPlan { id, partitions, overrides } = match outcome {
        Ok(plan) => plan,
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
